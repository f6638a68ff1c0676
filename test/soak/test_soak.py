"""A short run of the soak. The program does the checking; buildtools/soak runs it at length."""

import re

import pytest

from support.build import BUILD, plugin
from support.sim import Sim
from support.target import MLXQ_TARGETS

FRAMES = 200_000


# A cx6 would repeat the run of the cx5.
@pytest.mark.parametrize("soaked", [each for each in MLXQ_TARGETS if each.card != "cx6"], ids=str)
def test_every_frame_is_delivered_or_counted_under_random_faults(soaked):
    result = Sim(soaked.card, stepped=True, seed=1, compress=32).run(
        [BUILD / "test/soak/mlxq-soak", plugin(), soaked.path, FRAMES, 1])

    assert result.status == 0, result.stderr[-3000:]
    assert result.report["objects_left"] == {}
    assert result.report["error_completions"] > 0
    assert sum(map(int, re.findall(r"(\d+) delivered", result.stdout))) > FRAMES / 2
