"""The same seeded random calls and traffic, on mlxq and on the card's stock driver.

Results, frames, queues, metadata and counters must agree, except as beside_stock/differences.py
says. MLXQ_SEEDS=N runs more seeds.
"""

import dataclasses
import os
import random
import re

import pytest

from conformance.beside_stock.differences import DIFFERENCES, explanation
from conformance.beside_stock.pair import Pair
from conformance.beside_stock.program import BondedProgram, Program, bonded
from support.build import ROOT, dpdk_version, is_arm64
from support.ethdev.rig import Rig

on = pytest.mark.on
pytestmark = [on(path="direct", kernel="preload"), pytest.mark.skipif(
    not dpdk_version().startswith("22.11"), reason="the list is of DPDK 22.11's stock drivers")]
TWO_CARDS = on(card=("cx3", "cx5"))


def seeds(fewest):
    return pytest.mark.parametrize("seed", range(int(os.environ.get("MLXQ_SEEDS", fewest))))


@pytest.fixture
def explained():
    """The differences that a test has met."""
    return set()


@pytest.fixture
def make_pair(rig, target, shells, explained):
    def judge(pair, mismatch):
        found = explanation(pair, mismatch)
        assert found, f"{mismatch}\nwith {pair.settings}"
        explained.add(found)

    def make(*wrap):
        # net/mlx5's NEON burst miscounts bytes, and delivers mbufs for error completions.
        scalar = "rx_vec_en=0" if is_arm64() and target.family == "mlx5" else ""
        ports = stock.open(scalar), rig.open()
        for each in (stock, rig):
            each.pool("rx", size=4095)
            each.reusable = False  # The interface keeps its pause settings.
        return Pair(*ports, judge, *wrap)

    stock = Rig(dataclasses.replace(target, path="stock"), shells)
    yield make
    stock.abandon()


@TWO_CARDS
@seeds(6)
def test_random_calls_give_the_same_results(make_pair, seed):
    pair = make_pair()
    Program(pair, random.Random(seed)).run()
    assert pair.frames_compared > 0


@TWO_CARDS
@seeds(2)
def test_so_do_those_that_come_through_the_bonding_driver(make_pair, seed):
    pair = make_pair(bonded)
    BondedProgram(pair, random.Random(seed)).run()
    assert pair.frames_compared > 0
    pair.ours.dev_stop()
    pair.ours.dev_close()  # This lets its member go.


@TWO_CARDS
@pytest.mark.skipif(is_arm64(), reason="some are of net/mlx5's vector burst, which is off here")
def test_each_listed_difference_still_shows(make_pair, target, explained):
    program = Program(make_pair(), random.Random(0))
    for each in DIFFERENCES:
        explained.clear()
        if target.card in each.cards:
            each.example(program)
            assert each in explained, each.text
            program.stop()


@on(card="cx5")
def test_the_manual_has_that_list(target):
    section = (ROOT / "doc/features.md").read_text().partition("## Moving from")[2]
    listed = [" ".join(each.split()) for each in re.findall(r"^- (.*(?:\n  .*)*)", section, re.M)]
    assert listed == [each.text for each in DIFFERENCES]
