"""Our declarations against NVIDIA's cuda.h, and the shipped PTX against its source and assembler."""

import re
import shlex
import subprocess
import sysconfig
from importlib.metadata import files
from pathlib import Path

import pytest
from stand_in import ERRORS, HEADER, declared_functions
from support.process import output_of

import bridge

PTX = Path(bridge.__file__).parent / "_cuda" / "kernels.ptx"
CONSTANTS = {
    "DRIVER_OUT_OF_MEMORY": "CUDA_ERROR_OUT_OF_MEMORY",
    "DRIVER_INVALID_CONTEXT": "CUDA_ERROR_INVALID_CONTEXT",
    "DRIVER_NOT_READY": "CUDA_ERROR_NOT_READY",
    "DRIVER_NOT_PERMITTED": "CUDA_ERROR_NOT_PERMITTED",
    "DRIVER_FIRST_CAPTURE_ERROR": "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",
    "DRIVER_LAST_CAPTURE_ERROR": "CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD",
    "STREAM_LEGACY": "CU_STREAM_LEGACY",
    "STREAM_PER_THREAD": "CU_STREAM_PER_THREAD",
    "STREAM_NON_BLOCKING": "CU_STREAM_NON_BLOCKING",
    "CAPTURE_RELAXED": "CU_STREAM_CAPTURE_MODE_RELAXED",
    "EVENT_UNTIMED": "CU_EVENT_DISABLE_TIMING",
    "PINNED_PORTABLE": "CU_MEMHOSTALLOC_PORTABLE",
    "MANAGED_GLOBAL": "CU_MEM_ATTACH_GLOBAL",
    "POINTER_MEMORY_TYPE": "CU_POINTER_ATTRIBUTE_MEMORY_TYPE",
    "POINTER_IS_MANAGED": "CU_POINTER_ATTRIBUTE_IS_MANAGED",
    "POINTER_DEVICE_ORDINAL": "CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL",
    "MEMORY_ON_HOST": "CU_MEMORYTYPE_HOST",
    "HAS_CONCURRENT_MANAGED_ACCESS": "CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS",
    "HAS_POOLS": "CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED",
    "POOL_RESIDENT": "CU_MEM_ALLOCATION_TYPE_PINNED",
    "POOL_ON_DEVICE": "CU_MEM_LOCATION_TYPE_DEVICE",
    "POOL_RELEASE_THRESHOLD": "CU_MEMPOOL_ATTR_RELEASE_THRESHOLD",
}
POOL_FIELDS = {
    "kind": "allocType",
    "handle_types": "handleTypes",
    "location_kind": "location.type",
    "location": "location.id",
}


def shipped(distribution, name):
    return next(Path(file.locate()) for file in files(distribution) if file.name == name)


def failures(conditions, folder):
    """Those of the C expressions that are false."""
    checks = "".join(f"if (!({text})) puts(SPELLED({text}));\n" for text in conditions)
    (folder / "check.c").write_text(
        f'#include <stdio.h>\n#include <string.h>\n#include "{shipped("nvidia-cuda-runtime", "cuda.h")}"\n'
        f'#include "{HEADER}"\n'
        "#define SPELLED(...) #__VA_ARGS__\n#define EXPANDED(name) SPELLED(name)\n"
        f"int main(void) {{ cu_table table;\n{checks} }}"
    )
    subprocess.run([*shlex.split(sysconfig.get_config_var("CC")), "check.c"], cwd=folder, check=True)
    return subprocess.check_output([folder / "a.out"], text=True).splitlines()


def same_type(field, name):
    return f"__builtin_types_compatible_p(__typeof__(table.{field}), __typeof__(&cu{name}))"


def test_signatures_symbols_and_constants(tmp_path):
    functions = declared_functions()
    assert set(re.findall(r"([A-Z_]+) = \d", HEADER.read_text())) == set(CONSTANTS)
    conditions = [
        f"sizeof table == {len(functions)} * sizeof(void *)",
        *(same_type(name, name) for name, _, _ in functions if name != "MemPoolCreate"),
        "_Generic(&cuMemPoolCreate, cu_result (*)(cu_pool *, const CUmemPoolProps *): 1)",
        "sizeof(cu_pool_properties) == sizeof(CUmemPoolProps)",
        *(
            f"offsetof(cu_pool_properties, {ours}) == offsetof(CUmemPoolProps, {theirs})"
            for ours, theirs in POOL_FIELDS.items()
        ),
        *(f'!strcmp(EXPANDED(cu{name}), "{symbol}")' for name, symbol, _ in functions),
        *(f"{ours} == (size_t){theirs}" for ours, theirs in CONSTANTS.items()),
        *(f"CUDA_ERROR_{name} == {code}" for name, code in ERRORS.items()),
        "CU_STREAM_CAPTURE_STATUS_NONE == 0",
    ]
    wrong = same_type("MemAlloc", "MemFree")
    assert failures([*conditions, wrong], tmp_path) == [wrong]


def test_the_shipped_ptx_is_current():
    # In a process of its own, because NVRTC changes the locale.
    script = str(HEADER.parent / "cuda" / "build_ptx.py")
    code = f"import runpy; print(runpy.run_path({script!r})['compile_ptx']())"
    is_current = PTX.read_text().strip() == output_of(code).strip()
    assert is_current, "Run `make ptx`."


def test_old_drivers_and_devices_can_load_the_ptx():
    assert ".version 7.8\n.target sm_52\n" in PTX.read_text()


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90", "sm_120"])
def test_the_kernels_assemble(tmp_path, architecture):
    command = [shipped("nvidia-cuda-nvcc", "ptxas"), "-Werror", "-arch", architecture, PTX, "-o", "out"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert b"transpose_cast" in (tmp_path / "out").read_bytes()


def test_no_kernel_copies_its_job_to_local_memory():
    assert ".local" not in PTX.read_text()
