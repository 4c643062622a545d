"""The variables with which libraries are told to use older kernels, or another layout of memory."""

from collections.abc import Mapping
from pathlib import Path

from ledgerd.runner.vary.bench import TUNABLES, NotApplicable, NotTested, Setting

# What every x86-64 of the last fifteen years can run. NumPy ignores a name that it does not know.
_OLDER = {
    "OPENBLAS_CORETYPE": "Nehalem",
    "NPY_ENABLE_CPU_FEATURES": "SSE2",
    "ATEN_CPU_CAPABILITY": "default",
    "ONEDNN_MAX_CPU_ISA": "SSE41",
    "MKL_ENABLE_INSTRUCTIONS": "SSE4_2",
}
_RIVALS = {"NPY_ENABLE_CPU_FEATURES": "NPY_DISABLE_CPU_FEATURES"}
_HWCAPS = "glibc.cpu.hwcaps=-AVX,-AVX2,-FMA,-FMA4,-AVX512F,-AVX512VL"
# A block from a thread's cache is not filled.
_FILL = "glibc.malloc.tcache_count=0:glibc.malloc.perturb={}"
# Mapped blocks come at falling addresses, and those of the heap at rising ones. With more of them,
# the heap would never grow, and each block of a busy program would cost two system calls.
_MAPPED = "glibc.malloc.mxfast=0:glibc.malloc.mmap_threshold=0:glibc.malloc.mmap_max=256"


def older_kernels(setting: Setting) -> dict[str, str]:
    """Return the variables, but for those that the procedure has fixed itself."""
    if "avx2" not in Path("/proc/cpuinfo").read_text().split():
        raise NotTested("older kernels are known only for an x86-64 CPU that has AVX2")
    declared, given = setting.plan.procedure.env, setting.env
    env = {k: v for k, v in _OLDER.items() if k not in declared and _RIVALS.get(k) not in given}
    return env if "hwcaps" in declared.get(TUNABLES, "") else env | _tuned(given, _HWCAPS)


def heap(setting: Setting, fill: int, is_moved: bool = False) -> dict[str, str]:
    """Return the variables under which new memory holds the complement of `fill`."""
    declared = setting.plan.procedure.env
    if "MALLOC_PERTURB_" in declared or "malloc" in declared.get(TUNABLES, ""):
        raise NotApplicable("the procedure tunes the allocator")
    return _tuned(setting.env, ":".join([_FILL.format(fill), *[_MAPPED] * is_moved]))


def _tuned(env: Mapping[str, str], more: str) -> dict[str, str]:
    return {TUNABLES: ":".join(filter(None, (env.get(TUNABLES), more)))}
