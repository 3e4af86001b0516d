"""Builds the observer's two C modules where that is possible. Everything else is in pyproject.toml."""

import sys
import sysconfig
import zlib
from pathlib import Path

from setuptools import Extension, setup


def c_module(name: str) -> Extension:
    source, header = f"tracer/_compiled/{name}.c", "tracer/_compiled/common.h"
    checksum = zlib.crc32(Path(source).read_bytes() + Path(header).read_bytes())
    return Extension(
        f"tracewake.tracer._compiled.{name}",
        [source],
        depends=[header],
        define_macros=[("SOURCE_CHECKSUM", str(checksum))],
        extra_compile_args=["-g0"],
        py_limited_api=True,
        optional=True,  # Without a compiler or Python's headers, the observer uses only Python.
    )


# A free-threaded Python has no stable ABI.
if sys.platform == "linux" and not sysconfig.get_config_var("Py_GIL_DISABLED"):
    abi = {"bdist_wheel": {"py_limited_api": "cp311"}}
    setup(ext_modules=[c_module("calls"), c_module("stops")], options=abi)
else:
    setup()
