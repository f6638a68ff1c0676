"""Seeded random calls, packets and memory, against a simple oracle. MLXQ_SEEDS=N runs more."""

import contextlib
import os
import random

import pytest

from conformance.cards import EVERY_CARD
from conformance.machine.port import PortMachine
from conformance.machine.program import ProgramMachine
from support.ethdev.secondary import secondary

pytestmark = pytest.mark.on(driver="mlxq")
SEEDS = pytest.mark.parametrize("seed", range(1, 1 + int(os.environ.get("MLXQ_SEEDS", 2))))
DEVARGS = ["", "txqs_min_inline=0"]


@SEEDS
@EVERY_CARD  # Each card has seeds of its own.
def test_random_calls_agree_with_the_oracle(rig, target, seed):
    seed = seed * 10 + int(target.card[-1])
    chance = random.Random(seed)
    port = rig.open(chance.choice([*DEVARGS, "tx_signal=5"]), seed=seed, compress=16)
    PortMachine(port, chance).run()


@SEEDS
@pytest.mark.on(card=("cx3", "cx5"))
@pytest.mark.xdist_group("hugepages")
def test_no_change_of_memory_costs_a_packet(rig, target, session, seed):
    seed = seed * 10 + int(target.card[-1])
    chance = random.Random(seed)
    port, other = rig.launch(session=session, ports=2, seed=seed, compress=16).probe_all(
        chance.choice(DEVARGS))
    has_bursts = target.path == "direct"
    with secondary(session, other) if has_bursts else contextlib.nullcontext() as remote:
        ProgramMachine(port, other, remote, chance).run()
