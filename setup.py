"""Builds one extension for each .pyx file. The rest of the metadata is in pyproject.toml."""

import gc
import multiprocessing
import os
import shlex
import sys
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

# A C static is duplicated in each extension that links it, so each C file goes into exactly one.
C_SOURCES = {
    "bridge.core.storage": ["csrc/storage.c", "csrc/interpreter.c", "csrc/managed.c"],
    "bridge.core.copies": ["csrc/bits.c"],
    "bridge.core.engine": sorted(path.as_posix() for path in Path("csrc/copy").glob("*.c")),
}
HEADERS = [
    "csrc/copy/axes.h",
    *(
        path.as_posix()
        for folder in ("csrc", "csrc/cuda", "bridge/include")
        for path in Path(folder).glob("*.h")
    ),
]
ENGINE_HEADERS = [path.as_posix() for path in Path("csrc/copy").glob("*.h")]
MSVC_FLAGS = ["/std:c11", "/experimental:c11atomics"]
# Generated code is mostly calls into Python. A higher level compiles it twice as slowly, and gains nothing.
# So only the modules of a hand-over, and those with loops of their own, get one.
OPTIMISATION = {
    "-O3": {
        "buffers",
        "convert",
        "dispatch",
        "engine",
        "host",
        "plan",
        "reader",
        "scans",
        "storage",
        "storages",
        "tensor",
    },
    "-O2": {
        "batch",
        "containers",
        "copies",
        "export",
        "kernels",
        "ndarrays",
        "nodes",
        "table",
        "values",
        "wire",
    },
}
UNIX_FLAGS = [
    "-g0",
    "-fvisibility=hidden",
    "-fno-builtin-memset",  # Or GCC clears each new Tensor with `rep stos`, which is slow to start.
    *(["-fno-plt"] if sys.platform == "linux" else []),
    # These flags follow CFLAGS on the command line, so it is repeated to have the last word.
    *shlex.split(os.environ.get("CFLAGS", "")),
]
DIRECTIVES = {
    "language_level": 3,
    "auto_pickle": False,
    "autotestdict": False,
    "binding": False,  # Built-in functions are cheaper to call than Cython's own.
    "embedsignature": True,
    "embedsignature.format": "clinic",
    "freethreading_compatible": True,
}


def extension(source: Path) -> Extension:
    name = ".".join(source.with_suffix("").parts)
    is_engine = name == "bridge.core.engine"
    level = next((flag for flag, stems in OPTIMISATION.items() if source.stem in stems), "-O1")
    return Extension(
        name,
        [source.as_posix(), *C_SOURCES.get(name, [])],
        include_dirs=["csrc", "bridge/include", numpy.get_include()],
        depends=HEADERS + ENGINE_HEADERS if is_engine else HEADERS,
        libraries=["m"] if is_engine and sys.platform != "win32" else [],
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
            ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
        ],
        extra_compile_args=MSVC_FLAGS if sys.platform == "win32" else [level, *UNIX_FLAGS],
    )


# A third of Cython's time would go into collecting garbage.
gc.set_threshold(500_000)
# The engine takes longest by far, so it starts first.
sources = sorted(Path("bridge").rglob("*.pyx"), key=lambda source: (source.stem != "engine", source))
setup(
    ext_modules=cythonize(
        [extension(source) for source in sources],
        build_dir="build/cython",
        compiler_directives=DIRECTIVES,
        cache="CYTHON_CACHE_DIR" in os.environ,
        nthreads=os.cpu_count() if multiprocessing.get_start_method() == "fork" else 0,
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
