"""A whole log is valid whatever its program starts with, and a filtered log of the same program is not."""

import platform
import subprocess

import pytest

from support import FILES, need, write_files
from support.calls import compile_c
from support.stracing import imported, strace

pytestmark = [
    pytest.mark.live,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the programs and calls are x86-64's"),
]

READER = 'int main() { char b; return read(open("private/secret.txt", 0), &b, 1) != 1; }'
HEADERS = "#include <dlfcn.h>\n#include <fcntl.h>\n#include <unistd.h>\n"
ASSEMBLY = r"""asm(".globl _start; _start: mov $2, %eax; lea name(%rip), %rdi; xor %esi, %esi; syscall;"
"mov %eax, %edi; xor %eax, %eax; mov %rsp, %rsi; mov $1, %edx; syscall;"
"mov $EXIT, %eax; xor %edi, %edi; syscall; name: .asciz \"private/secret.txt\"");"""
PROGRAMS = {
    "dynamic": (HEADERS + READER,),
    "static": (HEADERS + READER, "-static"),
    "static with dlopen": (
        HEADERS + READER.replace("char b;", 'char b; dlopen("libm.so.6", 1);'),
        "-static",
        "-w",
    ),
    "assembly": (ASSEMBLY.replace("EXIT", "60"), "-static", "-nostdlib"),
    "assembly with exit_group": (ASSEMBLY.replace("EXIT", "231"), "-static", "-nostdlib"),
    "assembly with a loader": (ASSEMBLY.replace("EXIT", "60"), "-nostdlib"),
}
READ = {("open_read", "private/secret.txt"), ("read", "private/secret.txt")}


def build(folder, name):
    program = write_files(folder / "workspace", FILES) / "work/program"
    program.write_bytes(compile_c(folder, *PROGRAMS[name]))
    program.chmod(0o755)
    return program


def import_run(folder, flags):
    return imported(strace(folder, ["work/program"], flags), cwd=folder / "workspace")


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_whole_log_is_valid_and_a_filtered_one_is_not(tmp_path, name):
    build(tmp_path, name)
    whole = import_run(tmp_path, "-f -y")
    assert (whole.errors, whole.violations) == ("", READ)
    filters = ["-z", "-P private/secret.txt", "-e trace=%process", "-e trace=!open,openat"]
    if name not in ("assembly", "assembly with exit_group"):
        filters += ["-e trace=%file,%process,%desc", "-e trace=%memory,%process"]
    for flags in filters:
        assert "filtered" in import_run(tmp_path, f"-f -y {flags}").errors, flags


def test_a_static_program_that_unmaps_memory_shows_that_calls_on_descriptors_were_left_out(tmp_path):
    source = "#include <stdlib.h>\n" + HEADERS
    source += READER.replace("char b;", "char b; void *volatile big = malloc(1 << 24); free(big);")
    build(tmp_path, "static").write_bytes(compile_c(tmp_path, source, "-static"))
    assert import_run(tmp_path, "-f -y").errors == ""
    assert "no call maps any" in import_run(tmp_path, "-f -y -e trace=!%desc").errors


@pytest.mark.parametrize(
    ("name", "error"), [("assembly", ""), ("assembly with exit_group", "where that program is")]
)
def test_away_from_its_program_only_exit_shows_that_there_is_no_c_library(tmp_path, name, error):
    program = build(tmp_path, name)
    log = strace(tmp_path, ["work/program"])
    program.unlink()
    result = imported(log, cwd=tmp_path / "workspace")
    assert result.review.valid == (not error) and error in result.errors


def test_a_loader_that_misses_a_library(tmp_path):
    library = tmp_path / "libgone.so"
    library.write_bytes(compile_c(tmp_path, "int f() { return 0; }", "-shared"))
    program = write_files(tmp_path / "workspace", FILES) / "work/program"
    program.write_bytes(compile_c(tmp_path, "int f(); int main() { return f(); }", f"-L{tmp_path}", "-lgone"))
    program.chmod(0o755)
    result = import_run(tmp_path, "-f -y")
    assert (result.errors, result.review.exit_code) == ("", 127)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {b"ld.so.preload": b"ld-nix.so.preload"},
        {b" access(": b" faccessat(AT_FDCWD, ", b" arch_prctl(": b" getpid("},
        {b" mmap(": b" mmap2(", b" arch_prctl(": b" set_thread_area(", b" newfstatat(": b" fstatat64("},
    ],
    ids=["x86-64", "NixOS", "aarch64", "32-bit"],
)
def test_the_start_of_a_glibc_before_2_34(tmp_path, changes):
    build(tmp_path, "dynamic")
    log = strace(tmp_path, ["work/program"], "-f -y -e trace=!set_tid_address,set_robust_list,rseq,prlimit64")
    text = log.read_bytes()
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    log.write_bytes(text)
    result = imported(log)
    assert (result.errors, result.violations) == ("", READ)


def test_a_log_from_attaching_names_that_as_the_cause(tmp_path):
    need("strace")
    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as cat,
        subprocess.Popen(["strace", "-f", "-y", "-p", str(cat.pid)], stderr=subprocess.PIPE) as tracer,
    ):
        text = tracer.stderr.readline()
        cat.stdin.close()
        text += tracer.stderr.read()
    (tmp_path / "log").write_bytes(text)
    assert "strace -p" in imported(tmp_path / "log").review.coverage_errors[0]
