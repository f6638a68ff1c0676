"""Code that is not ours, on the firmware model: Linux's mlx5e and net/mlx5. Then mlxq's tools."""

import json
import re

import pytest

from support.build import MLXQ, ROOT, plugin
from support.console import wait_until
from support.guest import Guest, assert_clean, needs_guest

pytestmark = [needs_guest, pytest.mark.xdist_group("witnesses")]

LEFT = ("ip", "netns", "exec", "left")
RIGHT = ("ip", "netns", "exec", "right")

SEND_SEGMENTED_UDP = """
import socket
sender = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
sender.setsockopt(socket.IPPROTO_UDP, 103, 1000)  # UDP_SEGMENT
sender.sendto(bytes(range(250)) * 20, ("192.0.2.2", 9))
"""


@pytest.fixture(scope="module")
def own_guest():
    with Guest(plain=True) as guest:
        yield guest
        assert_clean(guest.finish())


@pytest.fixture
def guest(own_guest):
    yield own_guest
    assert own_guest.take_complaints() == []


def test_net_mlx5_forwards_with_devx_and_no_devargs(guest):
    before = guest.report()["frames"]["received"]
    testpmd = guest.ask("spawn", ["dpdk-testpmd", "--in-memory", "--log-level=*bus.pci:info", "--",
                                  "--tx-first", "--no-mlockall", "--total-num-mbufs=4096"], {})
    wait_until(lambda: guest.report()["frames"]["received"] > before + 10000, "forwarding")
    status, printed = guest.ask("end", testpmd, False)
    assert status == 0 and printed.count("Probe PCI driver: mlx5_pci") == 2, printed
    assert "firmware CREATE_UMEM" in guest.report()["shapes"]  # Only DevX makes one.


def test_the_doctor_finds_nothing_wrong(guest):
    printed = guest.run(MLXQ, "doctor")
    assert "Found no errors and no warnings" in printed
    assert len(re.findall(r"sim\d 02:00:00:00:00:0\d, link up at 100 Gb/s", printed)) == 2


@pytest.mark.parametrize("path", ["direct", "verbs"])
def test_the_selftest_passes(guest, path):
    """buildtools/long-checks runs the cases that take long under emulation."""
    printed = guest.run(MLXQ, "selftest", "sim0", "sim1", "--driver", path, "--hugepages",
                        "--skip=counter-wrap,ring-wrap,threads,rate,latency")
    assert "The selftest passed" in printed


def test_the_demo_pings_and_then_forwards(guest):
    printed = guest.run(ROOT / "app/demo/linux-demo", plugin())
    assert re.search(r"(?s) 3 received.*net_mlxq.*net_mlxq.*RX-packets: [1-9]", printed), printed


class TestMlx5e:
    @pytest.fixture(scope="class", autouse=True)
    def hosts(self, own_guest):
        own_guest.script("""
            for side in left:0 right:1; do
                name=${side%:*} port=${side#*:}
                ip netns add $name
                ip link set sim$port netns $name
                ip -n $name address add 192.0.2.$((port + 1))/24 dev sim$port
                ip -n $name address add 2001:db8::$((port + 1))/64 dev sim$port nodad
                ip -n $name link set sim$port up
            done""")
        wait_until(lambda: own_guest.attempt(*LEFT, "ping", "-c1", "-W1", "192.0.2.2")[0] == 0,
                   "a ping")
        yield
        own_guest.script("ip -n left link set sim0 netns 1; ip -n right link set sim1 netns 1")

    @staticmethod
    def counters(guest, side, interface):
        printed = guest.run(*side, "ethtool", "-S", interface)
        return {name: int(value) for name, value in re.findall(r"(\w+): (\d+)", printed)}

    @pytest.mark.parametrize("address", ["192.0.2.2", "2001:db8::2"])
    def test_ping(self, guest, address):
        assert " 0% packet loss" in guest.run(*LEFT, "ping", "-c5", "-i0.01", "-s4000", address)

    def test_iperf3_uses_the_offloads_and_no_checksum_is_wrong(self, guest):
        server = guest.ask("spawn", [*RIGHT, "iperf3", "--server", "--one-off"], {})
        wait_until(lambda: ":5201" in guest.run(*RIGHT, "ss", "-Hltn"), "the server")
        result = json.loads(guest.run(*LEFT, "iperf3", "--json", "-c192.0.2.2", "-n8M", "-P2"))
        assert guest.ask("end", server, False)[0] == 0
        assert result["end"]["sum_sent"]["bytes"] >= 8 << 20
        left, right = self.counters(guest, LEFT, "sim0"), self.counters(guest, RIGHT, "sim1")
        assert left["tx_tso_packets"] > 0 and right["rx_csum_complete"] > 1000
        assert right["rx_packets_phy"] > 1000 and right["rx_vport_unicast_bytes"] > 4 << 20
        errors = guest.run(*RIGHT, "nstat", "--zeros", "--ignore", "--noupdate", "*CsumErrors")
        assert set(re.findall(r"CsumErrors +(\d+)", errors)) == {"0"}

    def test_tcpdump_sees_the_datagrams_that_the_card_cuts(self, guest):
        tcpdump = "exec tcpdump -Z root -pvvnc5 -i sim1 udp port 9 >&2"
        dump = guest.ask("spawn", [*RIGHT, "sh", "-c", tcpdump], {})
        wait_until(lambda: "listening" in guest.ask("talk", dump, None)[1], "tcpdump")
        guest.run(*LEFT, "/usr/bin/python3", "-IS", "-c", SEND_SEGMENTED_UDP)
        status, printed = guest.ask("end", dump, False)
        assert status == 0 and printed.count("[udp sum ok] UDP, length 1000") == 5, printed

    def test_ethtool_reads_the_cable_and_changes_the_rings(self, guest):
        assert re.search(r"Identifier\s*: 0x11 \(QSFP28\)",
                         guest.run(*LEFT, "ethtool", "-m", "sim0"))
        guest.run(*LEFT, "ethtool", "-G", "sim0", "rx", "256", "tx", "256")
        guest.run(*LEFT, "ethtool", "-L", "sim0", "combined", "1")
        guest.run(*LEFT, "ping", "-c1", "-w30", "192.0.2.2")
