"""What `tracewake triage --json` prints."""

from typing import Any

import msgspec

from tracewake.exchange._triage.ranking import CauseGroup, rank
from tracewake.exchange._triage.rates import RateKey, RunCounts, rates_by
from tracewake.exchange._triage.run_list import RunList
from tracewake.records._record.review_mark import ReviewMark

_RUN_FIELDS = (
    "run verdict reason valid passed task model score harness_error rerun_faithful mark record".split()
)


def triage_json(run_list: RunList) -> dict[str, Any]:
    runs = run_list.runs
    groups = rank(runs)

    def rates(key: RateKey) -> list[dict[str, Any]]:
        return [{key: name} | counts.to_json() for name, counts in rates_by(key, runs)]

    return {
        "source": run_list.source,
        "totals": RunCounts.of(runs).to_json(),
        "groups": list(map(_group_json, groups)),
        "runs": [
            {name: getattr(run, name) for name in _RUN_FIELDS}
            | {"level": group.level, "group": number, "causes": msgspec.to_builtins(run.causes or ())}
            for number, group in enumerate(groups)
            for run in group.runs
        ],
        "by_model": rates("model"),
        "by_task": rates("task"),
    }


def _group_json(group: CauseGroup) -> dict[str, Any]:
    return {
        **{name: getattr(group, name) for name in ("level", "passed", "kind", "subject", "summary")},
        "count": len(group.members),
        **{mark.value: group.count_marked(mark) for mark in ReviewMark},
        "runs": [run.run for run in group.runs],
    }
