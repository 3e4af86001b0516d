"""Write docs/reference/system-calls.md from the tracer's table."""

from collections.abc import Iterable
from pathlib import Path

from tracewake.records._format.model import DetailLevel
from tracewake.records._format.syscalls import HARMLESS
from tracewake.tracer._kernel.architectures import ARCHITECTURES
from tracewake.tracer._syscalls import table
from tracewake.tracer._syscalls.unsupported import RefusedSyscall


def _names(names: Iterable[str]) -> str:
    def marked(name: str) -> str:
        everywhere = all(name in architecture.numbers for architecture in ARCHITECTURES.values())
        conditional = name in table.ROWS and table.ROWS[name].when
        return f"`{name}`{'' if everywhere else '†'}{'‡' if conditional else ''}"

    return ", ".join(map(marked, sorted(names)))


def _by_reason(rows: dict[str, str]) -> str:
    reasons = dict.fromkeys(rows.values())
    return "\n".join(f"| {_names(n for n in rows if rows[n] == reason)} | {reason} |" for reason in reasons)


def page() -> str:
    details = {name: row.detail for name, row in table.ROWS.items() if row.decoded}
    decoded = "\n".join(
        f"| `{detail}` | {_names(n for n, least in details.items() if least is detail)} |"
        for detail in DetailLevel
    )
    others = {name: row.decoder for name, row in table.ROWS.items() if not row.decoded}
    refused = {
        name: decoder.reason for name, decoder in others.items() if isinstance(decoder, RefusedSyscall)
    }
    unsupported = {name: decoder.reason for name, decoder in others.items() if name not in refused}
    watched = _names({name for rows in table.FAST_PATH_ROWS.values() for name in rows} & HARMLESS)
    return f"""# System calls

`make docs` generates this page from `tracer/_syscalls/table.py`. It lists every syscall of x86-64 and aarch64 up to
number {max(ARCHITECTURES["x86_64"].numbers.values())}. A syscall with any other number makes the evidence invalid if it succeeds, and so does any
32-bit or x32 syscall.

† marks a syscall that exists only on x86-64. ‡ marks one that belongs to its class only with certain arguments, and is
harmless with any others.

## Decoded

These syscalls become events, at the given [detail level](../guides/running.md#detail) and above.

| From detail | Calls |
|---|---|
{decoded}

An `ioctl` that only asks about a file, its file system, a process or a namespace produces no event. One that changes a
file's attributes is a `metadata_write`. `records/_format/linux_requests.py` lists both kinds. `execveat` with
`AT_EXECVE_CHECK` runs nothing, so it is treated like `access`. Socket options are not examined.
If the run has a network, `recvfrom` is also read, for [DNS replies](policy.md#host-names).

These uses of a decoded syscall make the evidence invalid if they succeed:

- an `ioctl` on a file or directory that the observer does not know, or `USERFAULTFD_IOC_NEW`;
- an unknown `prctl` option, or `PR_SET_MM`;
- installing a seccomp filter with a listener;
- a `clone` that shares file descriptors but does not create a thread;
- setting the host name outside a UTS namespace of the candidate's own;
- mounting an overlay, or any other file system that [reaches files by itself](observing.md#a-sandbox-of-its-own).

## Refused

These syscalls fail with `ENOSYS`, so programs fall back as they would on an old kernel. The run stays valid.

| Calls | Why |
|---|---|
{_by_reason(refused)}
| `clone`‡ | with `CLONE_UNTRACED`, the child could not be followed |
| {_names(table.ABSENT)} | `clone3` hides its flags from a filter, and the rest exist in no kernel; these give no event |

## Unsupported

These syscalls are allowed to run, but the observer cannot follow their effects. If one succeeds, the evidence is invalid.

| Calls | Why |
|---|---|
{_by_reason(unsupported)}

## Harmless

These syscalls can reach only files and addresses that an earlier syscall has already revealed, so they give no event.
They never stop the candidate, except that [the fast paths](observing.md#fast-paths) need one stop at {watched}.

{_names(HARMLESS)}
"""  # noqa: E501


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs/reference/system-calls.md").write_text(page())
