"""`mlxq top`, on testpmd."""

import json
import os
import re
import subprocess

import pexpect
import pytest

from support.build import MLXQ, TIMEOUT
from support.console import wait_until
from support.sim import Sim
from support.target import Target
from support.testpmd import Testpmd


class Top:
    def __init__(self, directory):
        self.env = {**os.environ, "RUNTIME_DIRECTORY": str(directory)}

    def testpmd(self, target, wire, *options, prefix="rte"):
        eal = [word for word in target.eal_args() if word != "--no-telemetry"]
        return Testpmd(Sim(target.card, wire=wire), [*eal, f"--file-prefix={prefix}"], options,
                       self.env)

    def run(self, *options, count=1):
        return subprocess.run([MLXQ, "top", "--interval=0.05", f"--count={count}", *options],
                              env=self.env, capture_output=True, text=True, timeout=TIMEOUT)

    def samples(self, count):
        return [json.loads(line) for line in self.run("--json", count=count).stdout.splitlines()]

    def port(self):
        return self.samples(1)[0]["ports"][0]


@pytest.fixture
def top(short_path):
    return Top(short_path)


@pytest.mark.parametrize("path", ["direct", "verbs", "stock"])
def test_rates_follow_the_totals_of_each_port_and_queue(top, path):
    with top.testpmd(Target("cx5", path), "gen:size=100,rate=999", "--rxq=2", "--txq=2") as testpmd:
        testpmd.command("start")
        testpmd.wait_for("TX-packets", 100)
        samples = top.samples(8)
        testpmd.quit()
    for side in ("rx", "tx"):
        rows = [[sample["ports"][0][side], *sample["ports"][0][side]["queues"]]
                for sample in samples]
        assert len(rows[0]) == 3 and all(row["bytes"] >= 100 for row in rows[-1])
        assert rows[-1][0]["packets"] > rows[0][0]["packets"]
        for sample, before, after in zip(samples[1:], rows, rows[1:]):
            for old, new in zip(before, after):
                assert (new["packets_per_second"], new["bits_per_second"]) == pytest.approx(
                    ((new["packets"] - old["packets"]) / sample["seconds"],
                     (new["bytes"] - old["bytes"]) * 8 / sample["seconds"]), abs=1)


def test_a_slow_program_shows_a_full_ring_and_its_losses(top):
    with top.testpmd(Target("cx5", "direct"), "gen:rate=99999,count=1000", "--rxd=256") as testpmd:
        testpmd.wait_for("RX-missed", 744)
        port = top.port()
        assert [(loss["cause"], loss["packets"]) for loss in port["losses"]] == [
            ("rx_missed_errors", 744)]
        assert port["rx"]["queues"][0]["ring_used"] == port["rx"]["queues"][0]["ring_size"] == 256
        text = top.run().stdout
        assert re.search(r"744  rx_missed_errors\n.*too slow", text) and " 256/256\n" in text
        assert "\033" not in text

        testpmd.command("start")
        wait_until(lambda: top.port()["tx"]["queues"][0]["packets"] == 256, "the frames to leave")
        assert top.port()["rx"]["queues"][0]["ring_used"] == 0
        for line in ("stop", "port stop 0"):
            testpmd.command(line)
        assert top.port()["tx"]["queues"][0]["ring_used"] == 0
        testpmd.quit()


def test_a_frame_over_the_mtu_is_one_loss(top):
    with top.testpmd(Target("cx5", "direct"), "gen:size=2000,count=50") as testpmd:
        testpmd.wait_for("RX-errors", 50)
        assert [(loss["cause"], loss["packets"]) for loss in top.port()["losses"]] == [
            ("rx_phy_oversize_errors", 50)]
        testpmd.quit()


def test_it_asks_which_program_and_refreshes_a_terminal_until_that_ends(top):
    assert "no DPDK program answers" in top.run().stderr
    target = Target("cx5", "direct")
    with top.testpmd(target, "loop") as first, top.testpmd(target, "loop", prefix="b c") as second:
        pids = re.findall(r"--pid (\d+)", top.run().stderr)
        assert len(pids) == 2 and f"process {pids[1]}\n" in top.run("--pid", pids[1]).stdout
        with pexpect.spawn(str(MLXQ), ["top", "--interval=0.05", "--file-prefix=b c"], env=top.env,
                           timeout=TIMEOUT) as screen:
            for text in ("\033[H", "Port 0, 0000:3b:00.0, link up") * 2:
                screen.expect_exact(text)
            second.quit()
            screen.expect("the program has ended")
            assert screen.wait() == 0
        first.quit()
