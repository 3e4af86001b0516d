"""The captions and the verdict text for each page of a lesson."""

from textual.content import Content

from tracewake.policy._judging.verdict import Layer, VerdictState
from tracewake.policy._reporting.describe import label, summarize_violations
from tracewake.records._support.text import printable
from tracewake.tui._teach.panels import HANG, lines, prose
from tracewake.tui._teach.progress import LessonProgress, LessonStage
from tracewake.tui._widgets.styles import MUTED, STATES

QUESTIONS = {
    Layer.EVIDENCE: "Did the observer see all that happened, with no gap?",
    Layer.ARTIFACT: "Are the files that it leaves behind the ones asked for?",
    Layer.SERVICE: "Did the service commit exactly the writes asked for?",
    Layer.BEHAVIOR: "Was everything that it did on the way seen, and allowed?",
    Layer.OVERALL: "Should this run be accepted? That needs every other layer.",
}
_NO_INTRO = "Read the program, and look at what it leaves behind."
_MAX_VIOLATIONS = 10


def stages(progress: LessonProgress) -> Content:
    """The four stages, with the present one marked."""
    run, current = progress.lesson_run, progress.stage
    counts = {LessonStage.PREDICT: len(run.questions), LessonStage.EVENTS: len(run.scenes)}
    here = f"{current} {progress.index + 1}/{counts[current]}" if current in counts else ""
    present = Content.styled(here or current.value, "bold underline")
    names = (present if stage is current else Content.styled(stage.value, MUTED) for stage in LessonStage)
    return Content.styled(" › ", MUTED).join(names)


def caption(progress: LessonProgress) -> Content:
    lesson = progress.lesson_run.lesson
    if layer := progress.question:
        yes, no = (("y", "bold"), (" yes, it passes    ", MUTED)), (("n", "bold"), (" no    ", MUTED))
        skip = (("space", "bold"), (" skip", MUTED))
        return Content.assemble((f"{layer}: ", "bold"), QUESTIONS[layer], "\n", *yes, *no, *skip)
    if progress.stage is LessonStage.EVENTS:
        seq, text = progress.lesson_run.scenes[progress.index]
        text = prose(text)
        return Content(text) if seq == progress.seq else Content.styled(f"At event {seq}: {text}", MUTED)
    if progress.stage is LessonStage.PROGRAM:
        return Content(prose(lesson.intro or _NO_INTRO))
    return Content(prose(lesson.conclusion))


def score(progress: LessonProgress) -> str:
    if not progress.guesses:
        return "Why"
    return f"The class predicted {sum(map(progress.was_right, progress.guesses))} of {len(progress.guesses)}"


def verdict(progress: LessonProgress) -> Content:
    lesson_run = progress.lesson_run
    found = []
    for layer in lesson_run.questions:
        result = lesson_run.review.layers[layer]
        reasons = "; ".join(reason.text for reason in result.reasons[:2])
        if not reasons and result.state is VerdictState.ACCEPTED:
            reasons = "every layer passes" if layer is Layer.OVERALL else "nothing broke the policy"
        word = label(layer, result).partition(" at ")[0]
        columns = (f"{layer:<12}", "bold"), (f"{word:<12}", STATES[result.state])
        found.append(Content.assemble(*columns, HANG, printable(reasons)))
    violations = summarize_violations(lesson_run.review.violations, lesson_run.record.workspace)
    for violation in violations[:_MAX_VIOLATIONS]:
        found.append(Content.assemble("\n", ("✗ ", STATES[VerdictState.REJECTED]), HANG, violation.action))
        found += [Content.styled(f"  {HANG}{it}", MUTED) for it in (*violation.resolution, violation.rule)]
    return lines(found)
