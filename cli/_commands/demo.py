import click

from tracewake.cli._terminal import on_a_terminal


@click.command("demo")
def command() -> None:
    """Trace a program that writes a file and deletes it, and replay that.

    With no terminal the review is printed. Where tracing is impossible, a shipped record is used.
    """
    from tracewake.cli._report import print_review
    from tracewake.controls._live import demo_record
    from tracewake.policy import review
    from tracewake.records import open_record

    path, warning = demo_record()
    if warning:
        click.echo(f"tracewake: {warning}", err=True)
    if on_a_terminal():
        from tracewake.tui._app import show
        from tracewake.tui._teach.demo import DemoScreen

        show(DemoScreen(open_record(path), warning))
    record = open_record(path)
    print_review(record, review(record), as_json=False)
