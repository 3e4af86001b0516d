"""Builds the observer's two C modules where that is possible. Everything else is in pyproject.toml."""

import sys
import sysconfig

from setuptools import Extension, setup

# A free-threaded Python has no stable ABI.
if sys.platform == "linux" and not sysconfig.get_config_var("Py_GIL_DISABLED"):
    modules = [
        Extension(
            f"tracewake.{path.replace('/', '.')}",
            [f"{path}.c"],
            depends=["tracer/_kernel/syscall_info.h"],
            extra_compile_args=["-g0"],
            py_limited_api=True,
            optional=True,  # Without a compiler or Python's headers, the observer uses only Python.
        )
        for path in ("tracer/_kernel/compiled_calls", "tracer/_observer/compiled_stops")
    ]
    setup(ext_modules=modules, options={"bdist_wheel": {"py_limited_api": "cp311"}})
else:
    setup()
