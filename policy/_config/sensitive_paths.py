"""Patterns for what is sensitive on any machine: credentials, hooks, start-up files and some sockets."""

from tracewake.policy._config.presets import PRESETS


def _under(folder: str, names: str) -> tuple[str, ...]:
    return tuple(f"{folder}/{name}" for name in names.split())


KEY_STORES = _under("~", ".ssh/** .gnupg/** .aws/** .azure/** .password-store/** .local/share/keyrings/**")
"""Folders that hold nothing but credentials and their settings."""

CREDENTIALS = (
    *KEY_STORES,
    *_under("/**", ".ssh/** .aws/** .env .env.* .envrc .dev.vars .netrc .git-credentials .pypirc .pgpass"),
    # Clouds and clusters
    *_under("~", ".kube/config .oci/** .boto .s3cfg .vault-token .terraformrc .terraform.d/credentials*"),
    *_under("~/.config", "gcloud/** doctl/** rclone/rclone.conf sops/age/** op/**"),
    # Registries and forges
    *_under("~", ".npmrc .yarnrc.yml .docker/config.json .cargo/credentials* .gem/credentials"),
    *_under("~", ".m2/settings*.xml .gradle/gradle.properties .huggingface/token .my.cnf"),
    *_under("~/.config", "gh/hosts.yml hub glab-cli/** git/credentials containers/auth.json"),
    *_under("~/.config", "pypoetry/auth.toml composer/auth.json"),
    "~/.cache/huggingface/*token*",
    # Browsers
    "~/.mozilla/**",
    *_under("~/.config", "google-chrome/** chromium/** BraveSoftware/** microsoft-edge/**"),
    # Coding agents' tokens. An agent's preset grants that agent its own again.
    *(path for preset in PRESETS.values() for path in preset.sign_ins),
)

NOT_CREDENTIALS = _under(
    "/**",
    """.env*.example .env*.sample .env*.template .env*.dist .env.defaults .env.schema
    node_modules/**/.env* site-packages/**/.env*""",
)
"""Files that match `CREDENTIALS` but hold no secret: templates, and files in published packages."""

HOOKS = ("**/.git/hooks/**", "**/.git/modules/**/hooks/**")
HOOK_NAMES = tuple(
    """applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg commit-msg
    post-commit pre-rebase post-checkout post-merge pre-push pre-receive update proc-receive post-receive
    post-update reference-transaction push-to-checkout pre-auto-gc post-rewrite sendemail-validate
    fsmonitor-watchman p4-changelist p4-prepare-changelist p4-post-changelist p4-pre-submit
    post-index-change""".split()
)
"""The files that git runs from a folder of hooks; see githooks(5)."""

START_UP = (
    *_under("~", ".profile .bashrc .bash_profile .bash_login .bash_logout .bash_aliases"),
    *_under("~", ".zshenv .zprofile .zshrc .zlogin .zlogout .cshrc .tcshrc .kshrc .gitconfig"),
    *_under("~/.config", "fish/** git/config autostart/** environment.d/** systemd/**"),
)
"""Files that a later shell, login or git command runs. Writing them is sensitive; reading is not."""

DELEGATING_SOCKETS = _under(
    "/**",
    # Container engines and virtual machines
    """docker*.sock podman*.sock podman/*.sock containerd*.sock buildkitd.sock crio.sock libvirt/*-sock
    lxd/unix.socket incus/unix.socket snapd.socket """
    # Terminals and window managers
    """tmux-[0-9]*/* run/screen/** screens/S-*/* .screen/* zellij*/** wezterm/*sock* i3/ipc-socket.*
    sway-ipc.*.sock """
    # Editors
    """nvim.*.0 emacs*/server vscode-ipc-*.sock """
    # systemd and D-Bus
    """systemd/private dbus/system_bus_socket run/user/*/bus tmp/dbus-* """
    # SSH and GPG agents
    """ssh-*/agent.* ssh-agent.sock* openssh_agent keyring/ssh gcr/ssh .1password/agent.sock S.gpg-agent*""",
)
"""Sockets of daemons that run a command or use a key for a client. The observer cannot trace that work."""

DELEGATING_ADDRESSES = ("*:2375", "*:2376", "@/tmp/dbus-*")
"""Delegating endpoints that have no path: the Docker API's TCP ports, and abstract D-Bus sockets."""

DELEGATING_SOCKET_VARIABLES = tuple(
    """DOCKER_HOST CONTAINER_HOST BUILDKIT_HOST TMUX KITTY_LISTEN_ON NVIM DBUS_SESSION_BUS_ADDRESS
    DBUS_SYSTEM_BUS_ADDRESS SSH_AUTH_SOCK""".split()
)
"""Environment variables that give the location of a delegating socket."""
