"""ping and iperf3 between two Linux hosts, through Debian's testpmd and Open vSwitch on mlxq."""

import contextlib
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from support.build import plugin, skip_if_sanitized
from support.console import Console, wait_until
from support.network import InNewNamespace, background, needs_taps, output_of, two_hosts
from support.sim import Sim
from support.target import Target
from support.testpmd import Testpmd

pytestmark = needs_taps

VSWITCHD = Path("/usr/lib/openvswitch-switch-dpdk/ovs-vswitchd-dpdk")
TARGETS = pytest.mark.parametrize(
    "target", [Target("cx3", "direct"), Target("cx5", "direct"), Target("cx5", "verbs")], ids=str)
QUEUES = 4
VOLUME = 8 << 20


def card(target):
    return InNewNamespace(Sim(target.card, wire="tap:left,right", compress=16))


def assert_traffic_passes(left, right, mtu):
    """Both ways, in packets of the full size. Fixed ports make the same flows in each run."""
    for sender, receiver in ((left, right), (right, left)):
        assert sender.pings(receiver, mtu)
        report = sender.iperf(receiver, "--bytes", VOLUME, "--parallel", 16, "--cport", 20000 + mtu,
                              "--window", "32K")
        assert report["end"]["sum_received"]["bytes"] > VOLUME / 2
        assert report["start"]["tcp_mss_default"] > mtu - 100
    assert (left.checksum_errors(), right.checksum_errors()) == (0, 0)


@TARGETS
def test_through_testpmd_across_an_mtu_change(target):
    options = [f"--rxq={QUEUES}", f"--txq={QUEUES}", "--rxd=1024", "--txd=256",
               "--enable-scatter", "--tx-offloads=0x8000"]
    with (Testpmd(card(target), target.eal_args(ports=2), options) as testpmd,
          two_hosts(testpmd.pid) as (left, right)):
        testpmd.command("port config all rss all")
        testpmd.command("start")
        assert_traffic_passes(left, right, 1500)
        assert testpmd.command("stop").count("Forward Stats for RX Port") == 2 * QUEUES
        for command in ("port stop all", "port config mtu 0 9000", "port config mtu 1 9000",
                        "port start all", "start"):
            testpmd.command(command)
        for end in (left, right):
            end.set_mtu(9000)
        assert_traffic_passes(left, right, 9000)
        report = testpmd.quit()
    assert report["objects_left"] == {} and report["error_completions"] == 0


class Switch:
    """Open vSwitch with its own database and run directory, as doc/running.md sets it up."""

    def __init__(self, directory):
        self.directory = directory
        self.environment = {f"OVS_{name}DIR": str(directory)
                            for name in ("RUN", "LOG", "DB", "SYSCONF")}
        self.environment["RUNTIME_DIRECTORY"] = str(directory)

    def run(self, *command):
        return output_of(list(map(str, command)), env={**os.environ, **self.environment})

    def vsctl(self, *words):
        return self.run("ovs-vsctl", "--retry", *words).strip()

    def queues_used(self, port):
        counters = self.run("ovs-ofctl", "-OOpenFlow14", "dump-ports", "br0", port)
        return len(re.findall(r"rx_q\d+_packets=[1-9]", counters))

    @contextlib.contextmanager
    def running(self, sim, **more_settings):
        self.run("ovsdb-tool", "create")
        server = ["ovsdb-server", f"--remote=punix:{self.directory}/db.sock"]
        with background(server, env={**os.environ, **self.environment}, stderr=subprocess.DEVNULL):
            wait_until((self.directory / "db.sock").exists, "the database")
            settings = {
                "dpdk-init": "true", "per-port-memory": "true", "pmd-maxsleep": "100",
                "pmd-cpu-mask": f"{1 << max(os.sched_getaffinity(0)):x}",
                "dpdk-extra": f'-d "{plugin()}" -a 0000:00:00.0 --no-huge --legacy-mem -m 1024 '
                              "--no-telemetry", **more_settings}
            self.vsctl("--no-wait", "init", "--", "set", "Open_vSwitch", ".",
                       *(f"other_config:{key}={json.dumps(value)}"
                         for key, value in settings.items()))
            with Console(sim, [VSWITCHD, "--unixctl=control", f"--log-file={self.directory}/log",
                               "-vconsole:err", "-vconsole:dpdk:info", "-vsyslog:off"],
                         self.environment) as daemon:
                daemon.expect("DPDK Enabled - initialized")
                yield daemon


def devargs_of(target, port):
    """OVS finds the ports of a ConnectX-3 by interface, as they have one PCI address."""
    if target.family == "mlx4":
        return f"net_mlxq{port},iface=sim{port},{target.devargs()}"
    return target.device(function=port)


@pytest.mark.skipif(not VSWITCHD.exists(), reason="needs openvswitch-switch-dpdk")
@TARGETS
def test_through_open_vswitch_across_an_mtu_change(target, short_path):
    skip_if_sanitized("Open vSwitch exits without freeing what it has")
    switch = Switch(short_path)
    ports = ("p0", "p1")
    with switch.running(card(target)) as daemon, two_hosts(daemon.pid) as (left, right):
        switch.vsctl("add-br", "br0", "--", "set", "Bridge", "br0", "datapath_type=netdev")
        for number, port in enumerate(ports):
            switch.vsctl("add-port", "br0", port, "--", "set", "Interface", port, "type=dpdk",
                         f"options:dpdk-devargs={devargs_of(target, number)}",
                         f"options:n_rxq={QUEUES}", "options:n_rxq_desc=512",
                         "options:n_txq_desc=512")
            assert switch.vsctl("get", "Interface", port, "error") == "[]"
            assert switch.vsctl("get", "Interface", port, "status:driver_name") == "net_mlxq"
        assert_traffic_passes(left, right, 1500)
        assert [switch.queues_used(port) for port in ports] == [QUEUES, QUEUES]

        for end in (left, right):
            end.set_mtu(9000)
        assert not left.pings(right, 9000, seconds=1)
        for port in ports:
            switch.vsctl("set", "Interface", port, "mtu_request=9000")
        assert_traffic_passes(left, right, 9000)

        switch.vsctl("set", "Interface", "p0", "options:n_rxq=2", "options:rx-flow-ctrl=true")
        switch.run("ovs-ofctl", "mod-port", "br0", "p1", "down")
        switch.run("ovs-ofctl", "mod-port", "br0", "p1", "up")
        assert left.pings(right, 9000)

        switch.vsctl("del-br", "br0")
        switch.run("ovs-appctl", f"--target={short_path}/control", "exit")
        report = daemon.finish()
    assert report["objects_left"] == {} and report["error_completions"] == 0
    log = (short_path / "log").read_text()
    complaints = re.findall(r"\|(?:netdev_)?dpdk[^|]*\|(?:WARN|ERR)\|(.*?)(?: on port \d)?$", log,
                            re.MULTILINE)
    assert set(complaints) == (
        {"Rx checksum offload is not supported"} if target.path == "verbs" else set())


@pytest.mark.skipif(not VSWITCHD.exists(), reason="needs openvswitch-switch-dpdk")
def test_open_vswitch_shows_its_flows_as_partly_offloaded(short_path):
    skip_if_sanitized("Open vSwitch exits without freeing what it has")
    target = Target("cx5", "direct")
    switch = Switch(short_path)

    def appctl(*words):
        return switch.run("ovs-appctl", f"--target={short_path}/control", *words)

    def flows(kind):
        return appctl("dpctl/dump-flows", "-m", f"type={kind}")

    with (switch.running(card(target), **{"hw-offload": "true", "max-idle": "600000"}) as daemon,
          two_hosts(daemon.pid) as (left, right)):
        switch.vsctl("add-br", "br0", "--", "set", "Bridge", "br0", "datapath_type=netdev")
        for number in (0, 1):
            switch.vsctl("add-port", "br0", f"p{number}", "--", "set", "Interface", f"p{number}",
                         "type=dpdk", f"options:dpdk-devargs={devargs_of(target, number)}",
                         "options:n_rxq=2", "options:n_rxq_desc=512", "options:n_txq_desc=512")
        # These make the datapath's flows look at the TTL, TCP's flags and ICMP's type.
        for match in ("ip,nw_ttl=1", "tcp,tcp_flags=+syn+fin", "icmp,icmp_type=13"):
            switch.run("ovs-ofctl", "add-flow", "br0", f"priority=9,{match},actions=drop")
        assert left.pings(right, 1500)
        left.iperf(right, "--bytes", 1 << 20)
        # Open vSwitch does not try to offload a flow on ARP's own fields.
        wait_until(lambda: not re.search(r"ipv[46]\(", flows("non-offloaded")),
                   "every IP flow to be offloaded")
        offloaded = flows("partially-offloaded")
        for field in ("ttl=64,", "frag=no", "tcp_flags(-fin+syn)", "icmp(type=8/0xfc"):
            assert field in offloaded
        assert left.pings(right, 1500)
        # The offloaded rules spread over a queue that now goes.
        switch.vsctl("set", "Interface", "p0", "options:n_rxq=1")
        assert switch.vsctl("get", "Interface", "p0", "error") == "[]"
        assert left.pings(right, 1500)
        assert re.search(r"phwol hits: [1-9]", appctl("dpif-netdev/pmd-stats-show"))
        switch.vsctl("del-br", "br0")
        appctl("exit")
        report = daemon.finish()
    assert report["objects_left"] == {} and report["error_completions"] == 0
