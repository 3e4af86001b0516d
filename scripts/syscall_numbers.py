"""Print the table in tracer/_kernel/numbers.txt from the kernel's headers.

Usage: python scripts/syscall_numbers.py X86_64_INCLUDE_FOLDER AARCH64_INCLUDE_FOLDER
"""

import re
import subprocess
import sys


def numbers(include: str) -> dict[str, int]:
    """Returns the number of each syscall that the headers in `include` define."""
    command = [
        "cc",
        "-E",
        "-dM",
        "-nostdinc",
        "-I",
        include,
        "-include",
        "asm/unistd.h",
        "-x",
        "c",
        "/dev/null",
    ]
    macros = dict(re.findall(r"#define (__NR\w+) (\w+)", subprocess.check_output(command, text=True)))
    return {
        name.removeprefix("__NR_"): int(macros.get(value, value))
        for name, value in macros.items()
        if name.startswith("__NR_") and name not in ("__NR_syscalls", "__NR_arch_specific_syscall")
    }


if __name__ == "__main__":
    columns = [numbers(folder) for folder in sys.argv[1:3]]
    print(f"{'name':<28}{'x86_64':>7}{'aarch64':>8}")
    for name in sorted(columns[0] | columns[1], key=lambda name: columns[0].get(name, 9999)):
        print(f"{name:<28}{columns[0].get(name, '-'):>7}{columns[1].get(name, '-'):>8}")
