"""DPDK's own programs, unmodified, on the free-running model."""

import contextlib
import re

import pytest
from scapy.layers.inet import ICMP
from scapy.layers.l2 import ARP, Ether
from scapy.utils import RawPcapReader, RawPcapWriter

from conformance.cards import EVERY_CARD
from conformance.tunnel_cases import checksum_case, tso_case
from support import telemetry
from support.build import BUILD, TIMEOUT, dpdk_version, is_arm64, skip_if_sanitized
from support.console import Console, wait_until
from support.ethdev.frames import (BROADCAST, OWN, PEER, build, ether, flows, ip, mixed, padded,
                                   tcp, udp)
from support.sim import Sim
from support.testpmd import Testpmd

on = pytest.mark.on
TWO_CARDS = on(card=("cx3", "cx5"))

ETHERNET = 1
NEXT_HOP = "02:00:00:00:00:00"  # Where each of these programs sends what leaves port 0.
# Whether each receives, and whether it sends, when it is offered UDP.
MODES = {"io": (True, True), "mac": (True, True), "macswap": (True, True), "csum": (True, True),
         "txonly": (False, True), "rxonly": (True, False), "flowgen": (True, True),
         "icmpecho": (True, False)}


class Replay:
    """A card that is fed these frames, and what it sent."""

    def __init__(self, target, directory, frames):
        with RawPcapWriter(str(directory / "in.pcap"), linktype=ETHERNET) as capture:
            for data in frames:
                capture.write(data)
        self._out = directory / "out.pcap"
        self.sim = Sim(target.card, wire=f"pcap:{directory / 'in.pcap'},{self._out}")

    def sent(self):
        with contextlib.closing(RawPcapReader(str(self._out))) as capture:
            return [data for data, _ in capture]


def readdressed(data):
    return bytes(Ether(dst=NEXT_HOP, src=OWN))[:12] + data[12:]


def through_testpmd(target, directory, frames, *commands):
    replay = Replay(target, directory, frames)
    with Testpmd(replay.sim, target.eal_args()) as testpmd:
        for command in (*commands, "start"):
            testpmd.command(command)
        testpmd.wait_for("TX-packets", len(frames))
        assert testpmd.quit()["objects_left"] == {}
    return replay.sent()


def through_example(name, target, directory, frames, *options):
    program = BUILD / "test/programs" / name
    if not program.exists():
        pytest.skip(f"{name} was not built: install dpdk-doc and set the build up again")
    replay = Replay(target, directory, frames)
    eal_args = [word for word in target.eal_args(lcores=1) if word != "--no-telemetry"]
    with Console(replay.sim, [program, *eal_args, "--", "-p", "1", *options],
                 {"RUNTIME_DIRECTORY": str(directory)}) as example:
        example.expect("entering main loop")
        wait_until(lambda: telemetry.ask(directory, "/ethdev/stats,0")["opackets"] >= len(frames),
                   "the frames to be sent")
        example.interrupt()
        assert example.finish()["objects_left"] == {}
    return replay.sent()


def test_testpmd_runs_every_mode(target):
    queues = ["--rxq=2", "--txq=2"]
    with Testpmd(Sim(target.card, wire="gen"), target.eal_args(), queues) as testpmd:
        for mode, directions in MODES.items():
            for command in (f"set fwd {mode}", "clear port stats all", "start"):
                testpmd.command(command)
            for counter, expected in zip(("RX-packets", "TX-packets"), directions):
                testpmd.wait_for(counter, 2000 * expected)
            testpmd.command("stop")
            stats = testpmd.stats()
            assert (stats["RX-packets"] > 0, stats["TX-packets"] > 0) == directions, mode
            assert stats["RX-errors"] == stats["TX-errors"] == 0, mode
        assert testpmd.quit()["objects_left"] == {}


@on(driver="mlxq")
@EVERY_CARD
def test_testpmd_forwards_a_capture_byte_for_byte(target, tmp_path):
    assert through_testpmd(target, tmp_path, mixed(90) * 10) == mixed(90) * 10


@on(card="cx3", path=("direct", "stock"))
@pytest.mark.parametrize("options, streams, warning", [
    (["--rxq=3", "--txq=3"], 2, "RSS uses 2 of the 3"),
    (["--rxq=4", "--txq=4", "--rss-udp"], 4, "cannot hash just the RSS types"),
], ids=["three_queues", "rss_udp"])
def test_testpmd_starts_with_rss_that_a_connectx3_lacks(target, options, streams, warning):
    # A later testpmd adds IP to --rss-udp, and the card can hash just that.
    warns = "--rss-udp" not in options or dpdk_version().startswith("22.11")
    with Testpmd(Sim(target.card, wire="gen"), target.eal_args(), options) as testpmd:
        assert target.is_stock or (warning in testpmd.output) == warns
        testpmd.command("start")
        testpmd.wait_for("RX-packets", 5000)
        assert testpmd.command("stop").count("Forward Stats for RX Port") == streams
        testpmd.quit()


@TWO_CARDS
def test_testpmds_csum_mode_has_the_card_fill_in_checksums(target, tmp_path):
    def make(**wrong):
        return [build(ether() / ip(version, **(wrong if version == 4 else {})) / layer(**wrong))
                for version in (4, 6) for layer in (udp, tcp)]

    offloads = [f"csum set {layer} hw 0" for layer in ("ip", "udp", "tcp")]
    sent = through_testpmd(target, tmp_path, make(chksum=1), "port stop 0", *offloads,
                           "port start 0", "set fwd csum")
    assert [data[12:] for data in sent] == [data[12:] for data in make()]


@TWO_CARDS
@on(path="direct")
def test_testpmds_icmpecho_mode_answers(target, tmp_path):
    who_has = padded(bytes(ether(BROADCAST) / ARP(hwsrc=PEER, psrc="10.1.0.1", pdst="10.2.0.2")))
    ping = build(ether() / ip() / ICMP(seq=7))
    is_at, pong = map(Ether, through_testpmd(target, tmp_path, [who_has, ping], "set fwd icmpecho"))
    assert (is_at.dst, is_at[ARP].op, is_at[ARP].hwsrc) == (PEER, 2, OWN)
    assert (pong.dst, pong[ICMP].type, pong[ICMP].seq) == (PEER, 0, 7)


@TWO_CARDS
def test_l2fwd_forwards(target, short_path):
    frames = mixed(90)
    assert through_example("l2fwd", target, short_path, frames) == list(map(readdressed, frames))


@TWO_CARDS
@on(path=("direct", "stock"))
def test_l3fwd_routes(target, short_path):
    def make(ttl):
        ipv4 = [build(ether() / ip(4, flow, ttl=ttl) / udp()) for flow in range(20)]
        return ipv4 + flows("tcp6", 20)

    sent = through_example("l3fwd", target, short_path, make(ttl=64), "--config=(0,0,0)")
    assert sent == list(map(readdressed, make(ttl=63)))


def flow_perf(target, rules, *wrapper):
    result = Sim(target.card).run([
        *wrapper, "dpdk-test-flow-perf", *target.eal_args(megabytes=512), "--",
        "--ingress", "--ether", "--ipv4", "--queue", "--deletion-rate", "--rxq=2", "--txq=2",
        "--total-mbuf-count=4096", f"--rules-count={rules}", f"--rules-batch={rules}"],
        timeout=5 * TIMEOUT)  # For valgrind.
    assert result.status == 0, result.stdout + result.stderr
    assert re.search(f"deleting {rules} rules", result.stdout), result.stdout
    return result


@on(card="cx5")
def test_flow_perf_inserts_and_deletes_rules(target):
    assert "flow" not in flow_perf(target, 2000).report["objects_left"]


@on(card="cx5", path="direct")
@pytest.mark.skipif(is_arm64(), reason="valgrind cannot run under emulation")
def test_a_rule_among_10000_takes_about_the_instructions_of_one_among_1000(target, tmp_path):
    skip_if_sanitized()

    def instructions_each(rules):
        result = flow_perf(target, rules, "valgrind", "--tool=callgrind",
                           "--toggle-collect=rte_flow_create",
                           f"--callgrind-out-file={tmp_path / 'callgrind.out'}")
        return int(re.search(r"Collected : (\d+)", result.stderr)[1]) / rules

    assert 0 < instructions_each(10_000) < 1.25 * instructions_each(1000)


@on(card="cx5", path="direct")
@pytest.mark.parametrize("settings", [
    [], ["csum set outer-ip hw 0"], ["csum set outer-ip hw 0", "tunnel_tso set 500 0"]],
    ids=["inner", "outer_too", "tso"])
def test_testpmds_checksum_engine_offloads_inside_tunnels(target, tmp_path, settings):
    names = ("gre", "nvgre", "geneve", "vxlan_gpe", "ip_in_ip", "gtp")
    cases = [tso_case(name, 4, inner, 1201) if len(settings) == 2
             else checksum_case(name, 4, inner, tcp) for name in names for inner in (4, 6)
             if (name, inner) != ("ip_in_ip", 6)]  # testpmd does not parse IPv6 in IP.
    replay = Replay(target, tmp_path, [request["segments"][0]["data"] for request, _ in cases])
    expected = [readdressed(data) for _, frames in cases for data in frames]
    with Testpmd(replay.sim, target.eal_args(), ["--disable-device-start"]) as testpmd:
        for command in ("set fwd csum", "csum parse-tunnel on 0", "csum set ip hw 0",
                        "csum set tcp hw 0", *settings, "port start all", "start"):
            testpmd.command(command)
        testpmd.wait_for("TX-packets", len(expected))
        testpmd.quit()
    assert replay.sent() == expected
