"""Runs the cases of test/unit/sim that go through rdma-core."""

import pytest

from model.harness import Model
from support.build import BUILD, MLXQ, is_arm64

PROGRAM = BUILD / "test/unit/sim/sim_verbs_test"
TRAP = [] if is_arm64() else ["--check-doorbells"]
needs_trap = pytest.mark.skipif(not TRAP, reason="doorbells can be trapped only on x86-64")


def run(card, cases, options):
    result = Model([MLXQ], "--stepped", *options, card=card).run(
        [PROGRAM, f"--gtest_filter={cases}"], env={"RDMAV_ALLOW_DISASSOC_DESTROY": "1"})
    assert "[       OK ]" in result.stdout, result.stdout + result.stderr
    return result


@pytest.mark.parametrize("card, options", [("cx3", []), ("cx4", TRAP), ("cx5", [])])
@pytest.mark.parametrize("cases", ["Verbs.*", "Faults.*"])
def test_the_kernel_and_its_faults(card, options, cases):
    result = run(card, cases, options)
    assert result.status == 0, result.stdout + result.stderr
    assert result.report["objects_left"] == {}


@pytest.mark.parametrize("card, case, options, check", [
    ("cx3", "MappedAgain", [], "stale_key"),
    ("cx5", "Discarded", [], "stale_key"),
    ("cx5", "Moved", [], "stale_key"),
    ("cx3", "Mlx4RingInsideAPage", [], "ring_alignment"),
    ("cx5", "NoDoorbell", [], "doorbell_missing"),
    pytest.param("cx5", "DoorbellOnlyAfterAStep", TRAP, "doorbell_missing", marks=needs_trap),
    pytest.param("cx5", "DoorbellBeforeRecord", TRAP, "doorbell_early", marks=needs_trap)])
def test_misuse_fails_a_run_that_would_have_passed(card, case, options, check):
    result = run(card, f"Misuse.{case}", options)
    assert result.status == 99
    assert result.report["violations"][0]["check"] == check
    assert f"the first ({check})" in result.stderr
