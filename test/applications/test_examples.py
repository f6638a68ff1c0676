"""The programs of app/examples."""

import os
import re
import shutil

import pytest

from model.harness import read_capture, write_capture
from support.build import BUILD, MLXQ, ROOT, skip_if_sanitized
from support.console import Console, wait_until
from support.ethdev.frames import flows
from support.network import output_of
from support.sim import Sim
from support.target import MLXQ_TARGETS, Target

FORWARDER = BUILD / "app/examples/forwarder"
REFLECTOR_TEST = BUILD / "app/examples/reflector_test"
CX5 = Target("cx5", "direct")


@pytest.mark.parametrize("card, ports", [("cx3", 2), ("cx5", 1), ("cx5", 2)])
def test_the_forwarder_spreads_flows_over_its_cores_and_loses_none(card, ports, tmp_path):
    frames = flows("udp4", 100) + flows("tcp6", 100)
    out = tmp_path / "out.pcap"
    sim = Sim(card, ports=ports, wire=f"pcap:{write_capture(tmp_path / 'in.pcap', frames)},{out}")
    eal = Target(card, "direct").eal_args(ports=ports, lcores=2)
    with Console(sim, [FORWARDER, *eal]) as forwarder:
        forwarder.expect("replay finished")
        size = (tmp_path / "in.pcap").stat().st_size
        wait_until(lambda: out.stat().st_size >= size, "the forwarded frames")
        forwarder.interrupt()
        report = forwarder.finish()
    counts = [int(count) for count in re.findall(r"(\d+) forwarded, 0 dropped", forwarder.output)]
    assert len(counts) == 2 and min(counts) > 50 and sum(counts) == len(frames)
    assert sorted(read_capture(out)) == sorted(frames)
    assert report["ports"][-1]["frames"]["sent"] == len(frames) and report["objects_left"] == {}


@pytest.mark.parametrize("target", [each for each in MLXQ_TARGETS if each.card in ("cx3", "cx5")],
                         ids=str)
def test_the_example_test_passes(target):
    result = Sim(target.card, stepped=True).run([REFLECTOR_TEST, *target.eal_args(lcores=1)])
    assert result.status == 0, result.stdout + result.stderr
    assert "6400 frames in 200 turns, with 200 doorbells\nPASSED" in result.stdout


@pytest.mark.parametrize("sim, complaint", [
    (Sim(stepped=True, faults=("tx-stall,after=3000",)), "each frame comes back in the turn"),
    (Sim(stepped=True, faults=("corrupt,after=3000",)), "only the addresses change"),
    (Sim(), "it runs under mlxq sim --stepped"),
], ids=["stall", "corruption", "not_stepped"])
def test_the_example_test_can_fail(sim, complaint):
    result = sim.run([REFLECTOR_TEST, *CX5.eal_args(lcores=1)])
    assert result.status == 1 and f"FAILED: {complaint}" in result.stdout


def test_a_copy_builds_on_its_own_with_pkg_config(tmp_path):
    """The .pc files are those that get installed. Only their header is not in its place yet."""
    skip_if_sanitized("the copy is built without the model's sanitizer")
    copy = shutil.copytree(ROOT / "app/examples", tmp_path / "my examples")
    printed = output_of(["make", "-C", copy, "check", "CXXFLAGS=-O0", f"MLXQ={MLXQ}"], env={
        **os.environ, "PKG_CONFIG_PATH": str(BUILD / "meson-private"),
        "CPATH": str(ROOT / "lib/sim/include")})
    assert "PASSED" in printed
