"""The fuzzers' properties, on a few seeded inputs. buildtools/fuzz searches at length."""

import pytest

from support.build import BUILD, plugin
from support.sim import Sim


@pytest.mark.parametrize("parser, card, inputs", [
    ("devargs", "cx3", 300),
    ("devargs", "cx5", 300),
    ("flows", "cx3", 10_000),
    ("flows", "cx5", 10_000),
    ("frames", "cx5", 20_000),
    ("commands", "cx5", 20_000),
    ("faults", "cx5", 10_000),
    ("captures", "cx5", 5_000),
    ("messages", "cx5", 1_000),
])
def test_random_input_is_taken_or_refused(parser, card, inputs):
    result = Sim(card, stepped=True).run([BUILD / "test/fuzz/mlxq-fuzz", inputs],
                                         env={"MLXQ_FUZZ": parser, "MLXQ_PLUGIN": plugin()})

    assert result.status == 0, result.stderr[-3000:]
    assert result.stdout.endswith(f"{inputs} inputs\n")
