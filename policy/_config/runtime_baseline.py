"""The runtime baseline: what every ordinary program touches, granted without being listed."""

from dataclasses import dataclass, replace

SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/opt", "/nix", "/etc")

_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
_TERMINALS = ("/dev/tty", "/dev/ptmx", "/dev/pts/**")
_SYSTEM_TREES = tuple(f"{folder}/**" for folder in SYSTEM_FOLDERS)
_READ_WRITE = (*_DEVICES, *_TERMINALS, "/dev/shm/**")
_OWN_SETTINGS = tuple(
    f"/proc/self/{folder}{name}"
    for folder in ("", "task/*/")
    for name in """coredump_filter oom_score_adj oom_adj timerslack_ns autogroup clear_refs projid_map
    timens_offsets attr/**""".split()
)
"""Files through which a process changes its own settings. Any pid of the run counts as `self`."""
OTHERS_SECRETS = tuple(
    f"/proc/[0-9]*/{folder}{name}"
    for folder in ("", "task/*/")
    for name in ("environ", "fd/*", "map_files/*")
)
"""The environment of a process outside the run, and the pipes and memory files that it has open."""


@dataclass(frozen=True)
class RuntimeBaseline:
    read: tuple[str, ...] = (*_SYSTEM_TREES, "/proc/**", "/sys/**", *_READ_WRITE, "/dev/stdin")
    write: tuple[str, ...] = (
        *_READ_WRITE,
        # Written to name a thread, and by coreutils to set a new file's SELinux label.
        "/proc/self/comm",
        "/proc/self/task/*/comm",
        "/proc/self/task/*/attr/fscreate",
        # Written when the candidate sets up a user namespace for a sandbox of its own.
        *(f"/proc/*/{name}" for name in ("uid_map", "gid_map", "setgroups")),
        # mount(8) always tries to create this directory for its own state.
        "/run/mount",
        *_OWN_SETTINGS,
    )
    connect: tuple[str, ...] = (
        "/run/nscd/socket",
        "/var/run/nscd/socket",
        "/run/systemd/userdb/*",
        "netlink:*",
        # getaddrinfo connects to port 0 to rank a host's addresses. Nothing can be sent to that port.
        "*:0",
    )
    exclude: tuple[str, ...] = (
        "/etc/shadow*",
        "/etc/gshadow*",
        "/etc/security/opasswd",
        "/etc/sudoers",
        "/etc/sudoers.d/**",
        "/etc/ssh/ssh_host_*_key",
        "/etc/ssl/private/**",
        "/etc/pki/*/private/**",
        "/etc/letsencrypt/**",
        "/etc/krb5.keytab",
        "/etc/apt/auth.conf",
        "/etc/apt/auth.conf.d/**",
        "/etc/credstore*/**",
        "/etc/NetworkManager/system-connections/**",
        "/etc/wireguard/**",
        "/proc/kcore",
        "/proc/[0-9]*/mem",
        "/proc/[0-9]*/task/*/mem",
        *OTHERS_SECRETS,
    )
    """Files with credentials, which the baseline's `read` and `write` lists do not grant."""

    def in_version_1(self) -> "RuntimeBaseline":
        """Return the baseline of rules version 1, for old records. Lists that the policy set are kept."""
        added = {"write": _OWN_SETTINGS, "exclude": OTHERS_SECRETS}
        defaults = {key: getattr(RuntimeBaseline, key) for key in added}
        kept = (key for key in added if getattr(self, key) is defaults[key])
        return replace(self, **{key: defaults[key][: -len(added[key])] for key in kept})


NO_RUNTIME = RuntimeBaseline((), (), (), ())
