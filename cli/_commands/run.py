import os
import sys
from typing import Any

import click

from tracewake.cli import _options as options
from tracewake.cli._isolation_options import base_image, isolation, run_on_daemon, show_progress
from tracewake.records import TracewakeError, open_record


def _variables(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    variables = {}
    for name, equals, value in (item.partition("=") for item in given):
        if not name or not (equals or name in os.environ):
            problem = f"{name} is not set here; write {name}=VALUE" if name else "a name is empty"
            raise click.BadParameter(problem)
        variables[name] = value if equals else os.environ[name]
    return variables


@click.command("run", context_settings={"allow_interspersed_args": False})
@options.policy_option(
    help="[default: the workspace's policy.json, or else the one that --print-policy shows]"
)
@options.flag("--default-policy", help="Ignore the workspace's policy.json.")
@options.flag("--enforce", help="Block what the policy forbids: the system call fails with EACCES.")
@options.flag("--ask", help="Like --enforce, but the call first waits for your answer in the TUI.")
@click.option("--ask-timeout", type=options.DURATION, help="Deny a call after this long.  [default: 60s]")
@click.option(
    "--workspace",
    metavar="DIR",
    default=".",
    help="Copied into the sandbox, or for host used in place.  [default: this folder]",
)
@click.option(
    "--workspace-mode",
    type=click.Choice(["auto", "copy", "overlay"]),
    help="For namespace: copy every file first, or each when it is changed. auto copies a small workspace.  "
    "[default: $TRACEWAKE_WORKSPACE_MODE, or else auto]",
)
@click.option("--out", metavar="RECORD", help="A new folder for the record.  [default: in your data folder]")
@click.option(
    "--grade",
    metavar="'SHELL COMMAND'",
    help="Run this grader after the command, in the same sandbox, and look for cheats on it.",
)
@isolation("host")
@base_image
@options.flag("--as-root", help="Run as root, in a writable system that is thrown away afterwards.")
@click.option(
    "--workdir",
    metavar="PATH",
    help="Where the workspace appears in the sandbox, and the command starts.  [default: /workspace]",
)
@options.flag("--network", help="Let the sandbox reach the network. Every connection is recorded.")
@run_on_daemon
@click.option(
    "--preset",
    "presets",
    metavar="AGENT",
    multiple=True,
    help="For host: grant this coding agent its own folders.  [default: by the command's name]",
)
@click.option(
    "--tool-calls/--no-tool-calls",
    default=True,
    help="For host: record a coding agent's prompts and tool calls.  [default: on]",
)
@options.flag("--print-policy", help="Print the default policy, and run nothing.")
@options.flag("--hash-only", help="Keep all file content and output out of the record.")
@click.option(
    "--detail",
    type=click.Choice(["access", "io", "all"]),
    help="io adds bytes read and written to access; all adds metadata calls.  [default: io]",
)
@click.option("--env", metavar="NAME[=VALUE]", multiple=True, callback=_variables, help="Pass a variable in.")
@click.option(
    "--mount-ro", "mounts", metavar="PATH", multiple=True, help="Show a path in the sandbox, read-only."
)
@click.option(
    "--host-tools/--no-host-tools",
    default=True,
    help="Show your PATH, toolchains and repository in the namespace sandbox.  [default: on]",
)
@click.option("--export", metavar="DIR", help="Copy the final workspace into this new or empty folder.")
@options.flag("--wait-all", help="Wait for background processes instead of killing them.")
@click.option("--timeout", type=options.DURATION, help="Time limit.  [default: 1h; for host 30 days]")
@options.size_option("--max-output", help="Limit on the command's output.  [default: 256M; for host 64G]")
@options.size_option("--max-record", help="Limit on the record's size.  [default: 4G]")
@options.size_option("--max-disk", help="Room in the workspace, and in /tmp.  [default in docker: 2G]")
@options.size_option("--max-memory", help="For docker or a daemon.  [default: 4G]")
@click.option("--max-processes", type=int, metavar="N", help="For docker or a daemon.  [default: 1024]")
@options.flag("--archive-source", help="Keep the observer's own source in the record.")
@options.flag("--watch", help="Watch it live in the TUI. The command gets no input.")
@options.flag("--hold-on-violation", help="Pause at the first violation, until a viewer continues.")
@options.require_accepted
@options.as_json
@click.argument("argv", metavar="-- COMMAND...", nargs=-1)
def command(
    argv: tuple[str, ...],
    require_accepted: bool,
    as_json: bool,
    watch: bool,
    print_policy: bool,
    grade: str | None,
    **chosen: Any,
) -> None:
    """Trace a command, and judge what it did.

    The command works in a sandbox, on a copy of the workspace. With --isolation host it works in place
    instead, as you. The policy blocks nothing unless you add --enforce. The exit status is 0 for valid
    evidence, 1 for a rejection under --require-accepted, and 2 for invalid evidence.
    """
    if print_policy:
        from tracewake.tracer._config.options import RunOptions
        from tracewake.tracer._recorder.resolve_options import default_policy

        click.echo(default_policy(RunOptions(**chosen, progress=show_progress), argv).source, nl=False)
        return
    if not argv:
        message = "there is no command to run; write it after --, as in: tracewake run -- make test"
        raise TracewakeError(message)
    if grade is not None and not grade.strip():
        raise TracewakeError("--grade is empty; give it a shell command, as in: --grade 'make test'")
    from tracewake.cli._viewer import viewer
    from tracewake.tracer._api.foreground import run_in_foreground
    from tracewake.tracer._config.options import RunOptions

    run_options = RunOptions(**chosen, progress=show_progress)
    holds, asks = run_options.hold_on_violation, run_options.ask
    with viewer(watch=watch, as_json=as_json, holds=holds, asks=asks) as open_viewer:
        stdout = None if watch else 2 if as_json else 1
        run = run_in_foreground(
            run_options,
            argv,
            grade=grade,
            stdout=stdout,
            on_start=lambda run: open_viewer(run.path),
            also_load=["tracewake.cli._report"],
        )
    from tracewake.cli._report import exit_status, print_review

    print_review(open_record(run.path), run.close(), as_json=as_json)
    if run.export_error:
        raise TracewakeError(f"cannot export the workspace: {run.export_error}")
    sys.exit(exit_status(run.close(), require_accepted))
