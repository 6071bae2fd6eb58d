"""The kernels' own source, compiled for the host. The stand-in runs it in the place of the PTX."""

import ctypes
import functools
import shlex
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import numpy

FOLDER = Path(__file__).parent


@functools.cache
def library():
    compiler = shlex.split(sysconfig.get_config_var("CC"))
    flags = ["-O2", "-shared", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing", "-Wall", "-Werror"]
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "kernels.so")
        sources = ["-I", FOLDER.parents[1] / "csrc", FOLDER / "kernels_on_host.c"]
        subprocess.run([*compiler, *flags, *sources, "-o", built], check=True)
        compiled = ctypes.CDLL(built)
    compiled.launch.restype = ctypes.c_char_p
    compiled.launch.argtypes = [
        *[ctypes.c_void_p] * 2,
        *[ctypes.c_uint] * 3,
        ctypes.c_void_p,
        ctypes.c_size_t,
    ]
    return compiled


def job_bytes():
    return ctypes.c_size_t.in_dll(library(), "job_bytes").value


def launch(name, job, grid, threads, blocks):
    """`blocks` is all the memory that the kernel may touch."""
    regions = numpy.array([(b.address, len(b.bytes), b.bytes.ctypes.data) for b in blocks], "u8")
    fault = library().launch(getattr(library(), name), job, *grid, threads, regions.ctypes.data, len(regions))
    assert fault is None, f"{name}: {fault.decode()}"
