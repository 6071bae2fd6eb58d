"""Compiles kernels.cu to the PTX that the package ships. It needs neither a GPU nor a CUDA toolkit.

A driver loads no PTX from a newer compiler than its own, so this uses the NVRTC of CUDA 11.8. That release is
pinned in the requirements, which also makes the output the same everywhere.
"""

import ctypes
from importlib.metadata import files
from pathlib import Path

FOLDER = Path(__file__).parent
SHIPPED = FOLDER.parents[1] / "bridge" / "_cuda" / "kernels.ptx"
OPTIONS = [b"--gpu-architecture=compute_52", b"--fmad=false", b"--ftz=false"]


def load_compiler() -> ctypes.CDLL:
    libraries = {file.name: str(file.locate()) for file in files("nvidia-cuda-nvrtc-cu11") or ()}
    ctypes.CDLL(libraries["libnvrtc-builtins.so.11.8"])  # The compiler looks for it by name.
    return ctypes.CDLL(libraries["libnvrtc.so.11.2"])


def output_of(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, kind: str) -> str:
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{kind}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{kind}")(program, text)
    return text.value.decode()


def compile_ptx() -> str:
    nvrtc, program = load_compiler(), ctypes.c_void_p()
    source, header = ((FOLDER / name).read_bytes() for name in ("kernels.cu", "job.h"))
    headers, names = (ctypes.byref(ctypes.c_char_p(text)) for text in (header, b"job.h"))
    status = nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"kernels.cu", 1, headers, names)
    options = (ctypes.c_char_p * len(OPTIONS))(*OPTIONS)
    status = status or nvrtc.nvrtcCompileProgram(program, len(OPTIONS), options)
    if (log := output_of(nvrtc, program, "ProgramLog")) or status:
        raise RuntimeError(f"kernels.cu does not compile cleanly (status {status}).\n{log}")
    return output_of(nvrtc, program, "PTX")


if __name__ == "__main__":
    SHIPPED.write_text(compile_ptx())
