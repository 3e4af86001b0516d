"""Turns the records of a plain folder into a study."""

from collections.abc import Sequence

from tracewake.exchange._export.study import Study, StudyCase, StudyCondition


def study_of_folder(records: Sequence[str], title: str) -> Study:
    """Build a study from the records' relative paths. Each subfolder is a condition."""
    top = "(top level)" if any("/" in name for name in records) else title
    cases = tuple(
        StudyCase(name=name, condition=name.rpartition("/")[0] or top, record=name) for name in records
    )
    conditions = tuple(map(StudyCondition, dict.fromkeys(case.condition for case in cases)))
    return Study(title=title, conditions=conditions, cases=cases)
