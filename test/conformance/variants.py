"""EAL's arguments for each variant of the burst code."""

import pytest

PORTABLE = ("--force-max-simd-bitwidth=64",)
VARIANTS = pytest.mark.parametrize("eal", [(), PORTABLE], ids=["widest", "portable"])
