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
    return f"""# System calls

`make docs` generates this page from `tracer/_syscalls/table.py`. It lists every call of x86-64 and aarch64 up to
number {max(ARCHITECTURES["x86_64"].numbers.values())}. A call with any other number makes the evidence invalid if it succeeds, and so does any
32-bit or x32 call.

† only on x86-64. ‡ only with certain arguments; with others it is harmless.

## Decoded

| From detail | Calls |
|---|---|
{decoded}

An `ioctl` that only asks about a file, its file system, a process or a namespace gives no event, and one that changes a
file's attributes is a `metadata_write`; `records/_format/linux_requests.py` lists both. `execveat` with `AT_EXECVE_CHECK` runs nothing, and
counts as `access` does. Socket options are not looked at.

An `ioctl` that the observer does not know makes the evidence invalid if it succeeds on a file or folder. So do an
unknown `prctl` option, `USERFAULTFD_IOC_NEW`, a
seccomp filter with a listener, a `clone` that shares descriptors and is no thread, `PR_SET_MM`, a new host name
outside a UTS namespace of the candidate's, and a mount of an overlay
or any other file system that [reaches files by itself](observing.md#a-sandbox-of-its-own).

## Refused

These fail with `ENOSYS`, which programs take for an old kernel. The run stays valid.

| Calls | Why |
|---|---|
{_by_reason(refused)}
| `clone`‡ | with `CLONE_UNTRACED`, the child could not be followed |
| {_names(table.ABSENT)} | `clone3` hides its flags from a filter, and the rest exist in no kernel; these give no event |

## Unsupported

These run, and if one succeeds the evidence is invalid.

| Calls | Why |
|---|---|
{_by_reason(unsupported)}

## Harmless

These reach no file and no address that an earlier call has not already shown, and never stop the candidate.

{_names(HARMLESS)}
"""  # noqa: E501


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs/reference/system-calls.md").write_text(page())
