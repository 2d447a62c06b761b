"""Which vector paths this processor runs, found without asking the product."""

from pathlib import Path

_AVX2 = {"avx2", "fma", "f16c"}
NEEDS = {
    "avx512": _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"},
    "avx2": _AVX2,
    "portable": set(),
}


def runnable_paths():
    cpuinfo = Path("/proc/cpuinfo")
    features = set(cpuinfo.read_text().split()) if cpuinfo.exists() else set()
    return [path for path, needs in NEEDS.items() if needs <= features]
