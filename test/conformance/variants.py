"""EAL's arguments for each variant of the burst code."""

from pathlib import Path

import pytest

from support.build import is_arm64

PORTABLE = ("--force-max-simd-bitwidth=64",)
VARIANTS = pytest.mark.parametrize("eal", [(), PORTABLE], ids=["widest", "portable"])


def widest_variant():
    if is_arm64():
        return "neon"
    return "avx2" if "avx2" in Path("/proc/cpuinfo").read_text().split() else "portable"
