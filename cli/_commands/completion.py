import click


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(ctx: click.Context, shell: str) -> None:
    """Print a shell's script for completing commands, records, controls and lessons.

    \b
    bash, in ~/.bashrc:  eval "$(tracewake completion bash)"
    zsh, after compinit: eval "$(tracewake completion zsh)"
    fish, once:          tracewake completion fish > ~/.config/fish/completions/tracewake.fish
    """
    from click.shell_completion import shell_complete

    shell_complete(ctx.find_root().command, {}, "tracewake", "_TRACEWAKE_COMPLETE", f"{shell}_source")
