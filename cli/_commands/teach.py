import click

from tracewake.cli._terminal import on_a_terminal


@click.command("teach")
@click.argument("name", metavar="[CONTROL | FILE]", required=False)
def command(name: str | None) -> None:
    """Play lessons: predict each layer, then see the events that decide it.

    With no argument it lists the lessons. FILE is a lesson of your own. With no terminal, the list
    or the lesson is printed as text.
    """
    from tracewake.controls._lessons import find_lesson, shipped_lessons
    from tracewake.controls._live import trace_control
    from tracewake.tui._app import show
    from tracewake.tui._teach.handout import contents, handout
    from tracewake.tui._teach.lesson_events import LessonEvents
    from tracewake.tui._teach.lessons import ListScreen
    from tracewake.tui._teach.screen import LessonScreen

    lessons = list(shipped_lessons().values())
    lesson_run = None if name is None else LessonEvents(find_lesson(name, trace_control))
    if on_a_terminal():
        show(LessonScreen(lesson_run, trace_control) if lesson_run else ListScreen(lessons, trace_control))
    else:
        click.echo(handout(lesson_run) if lesson_run else contents(lessons))
