"""The strace importer decodes the same syscalls as the tracer."""

from tracewake.exchange._import.strace.syscalls import table as importer
from tracewake.records._format.syscalls import HARMLESS
from tracewake.tracer._syscalls import table as tracer

NOT_FOLLOWED = {"mount", "umount2", "pivot_root", "chroot", "fchroot", "move_mount", "mount_setattr"}
NOT_FOLLOWED |= {"sethostname", "setdomainname"}
"""The tracer asks the kernel what these changed. The importer cannot, so each is a gap."""


def test_the_importer_ignores_no_syscall_that_the_tracer_handles():
    assert importer.IGNORED.isdisjoint([*tracer.ROWS, *tracer.ABSENT])


def test_each_call_that_the_tracer_decodes_is_decoded():
    decoded = {name for name, row in tracer.ROWS.items() if row.decoded}
    assert decoded - importer.ROWS.keys() <= NOT_FOLLOWED
    assert importer.ROWS.keys() <= {*tracer.ROWS, *HARMLESS, "clone3"}
