"""Secondary processes. These tests need hugepages."""

import errno
import re
import signal
import subprocess

import pytest
from scapy.utils import rdpcap

from conformance.checks import assert_carries_traffic, assert_recovers, refused
from support.build import TIMEOUT, plugin, skip_if_sanitized
from support.console import wait_until
from support.ethdev.constants import Rss
from support.ethdev.flow import DROP, FlowRefused, item, rule
from support.ethdev.frames import OWN, STRANGER, flows, frame, numbered
from support.ethdev.port import contents, packet
from support.ethdev.secondary import secondary
from support.sim import Sim
from support.testpmd import Testpmd

on = pytest.mark.on
pytestmark = [pytest.mark.xdist_group("hugepages"), on(card=("cx3", "cx4", "cx5"))]


@on(path=("direct", "stock"))
@pytest.mark.linux
def test_a_secondary_runs_bursts_and_the_primary_goes_on_after_it(rig, session):
    primary = rig.open(session=session).start()
    with secondary(session, primary) as port:
        for _ in range(10):
            assert_carries_traffic(port)
        assert port.stats().ipackets == primary.stats().opackets == 250
    assert_carries_traffic(primary)


@on(path="direct")
@pytest.mark.parametrize("old_kernel", [False, True])
def test_each_process_has_its_own_queues(rig, session, old_kernel):
    rig.launch(session=session).fault(*["old-kernel"] * old_kernel)
    primary = rig.open().start(rx_queues=2, tx_queues=2, rss=Rss.ALL)
    frames = flows("udp4", 32)
    with secondary(session, primary) as port:
        primary.offer(frames)
        shares = contents(primary.drain(queues=[0])), contents(port.drain(queues=[1]))
        assert all(shares) and sorted(shares[0] + shares[1]) == sorted(frames)
        assert primary.send(shares[0], 0) + port.send(shares[1], 1) == shares[0] + shares[1]


@on(path="direct")
def test_a_secondary_may_join_before_the_start_and_stay_across_restarts(rig, session):
    primary = rig.open(session=session).prepare()
    with secondary(session, primary) as port:
        assert port.rx_burst() == [] and port.tx_burst(numbered(4)) == 0
        for size in (256, 64):
            primary.start(rx_size=size, tx_size=size)
            assert_carries_traffic(port)
            primary.dev_stop()
            assert port.rx_burst() == [] and port.tx_burst(numbered(4)) == 0


@on(path="direct")
def test_a_secondary_sends_from_memory_that_the_primary_has_yet_to_register(rig, session):
    primary = rig.open(session=session).start()
    frames = numbered(8, (1000,))
    with secondary(session, primary) as port:
        pool = rig.pool("late", size=8192, cache=0)
        assert port.send([packet(data, pool=pool) for data in frames]) == frames


@on(path="direct")
def test_a_secondary_needs_no_primary_for_memory_that_is_registered(rig, session):
    primary = rig.open(session=session).start()
    frames = numbered(51, (1000,))
    with secondary(session, primary) as port:
        pools = [rig.pool(f"pool{index}", size=4, cache=0, shell=port.shell if index % 2 else None)
                 for index in range(20)]
        area = port.shell.allocate(64 << 20, -1)
        from_heap = [packet({"data": data, "external": area + (index << 21)})
                     for index, data in enumerate(frames[20:])]
        assert port.send(from_heap[:1]) == frames[20:21]
        port.take_back_sent_mbufs()
        with rig.paused():
            from_pools = [packet(data, pool=pool) for data, pool in zip(frames, pools)]
            assert port.tx_burst(from_pools + from_heap) == len(frames)
        assert port.sent() == frames
        port.take_back_sent_mbufs()


@on(path="direct")
def test_a_secondary_that_frees_a_pool_or_pages_takes_their_lkeys_away(rig, session):
    primary = rig.open(session=session).start()
    frames = numbered(8, (1000,))
    counts = set()
    with secondary(session, primary) as port:
        for _ in range(3):
            area = port.shell.allocate(16 << 20, -1)
            assert port.send([packet({"data": data, "external": area + (index << 21)})
                              for index, data in enumerate(frames)]) == frames
            port.take_back_sent_mbufs()
            port.shell.rte_free(area)
            before = rig.mrs()
            pool = rig.pool("own", size=16, cache=0, shell=port.shell)
            assert rig.mrs() == before + 1
            rig.free_pool(pool)
            counts |= {before, rig.mrs()}
    assert len(counts) == 1


@on(path="direct")
@pytest.mark.parametrize("fault", ["rx-error", "tx-error"])
def test_a_queue_that_fails_in_a_secondary_recovers(rig, session, fault):
    primary = rig.open(session=session).start()
    with secondary(session, primary) as port:
        rig.fault(fault)
        port.receive(numbered(8))
        port.tx_burst(numbered(8))
        port.sent()
        assert_recovers(port)


@on(driver="mlxq")
def test_a_secondary_gets_the_same_answers_or_an_error(rig, session):
    primary = rig.open(session=session).start(rss=Rss.ALL)
    assert_carries_traffic(primary)
    with secondary(session, primary) as port:
        for name in ("dev_info_get", "stats_get", "macaddr_get", "dev_get_mtu", "promiscuous_get"):
            assert getattr(port, name)() == getattr(primary, name)(), name
        for name, *arguments in (
                ["xstats"], ["link_get_nowait"], ["dev_flow_ctrl_get"], ["firmware_version", 64],
                ["supported_packet_types"], ["rx_queue_info_get", 0], ["tx_queue_info_get", 0],
                ["rx_burst_mode_get", 0]):
            assert getattr(port, name)(*arguments) == getattr(primary, name)(*arguments), name
        for name, *arguments in (["rss_hash_conf"], ["reta_query", 512]):
            with refused(errno.ENOTSUP):
                getattr(port, name)(*arguments)
        for name, *arguments in (
                ["promiscuous_enable"], ["dev_mac_addr_add", STRANGER, 0], ["dev_set_mtu", 1400],
                ["dev_rx_queue_stop", 0], ["dev_rss_hash_update", {"rss_hf": Rss.IP}],
                ["dev_stop"]):
            with refused(errno.EPERM, errno.ENOTSUP):
                getattr(port, name)(*arguments)
        with pytest.raises(FlowRefused):
            port.create(rule([item("ETH", dst=OWN)], DROP))
    assert primary.receive([frame(dst=STRANGER)]) == []
    assert_carries_traffic(primary)


@on(path="verbs")
@pytest.mark.linux
def test_a_secondary_cannot_burst_on_verbs_and_is_told_so(rig, session):
    primary = rig.open(session=session).start()
    with secondary(session, primary) as port:
        assert port.receive(numbered(4)) == [] and port.tx_burst(numbered(4)) == 0
        assert "cannot send or receive with path=verbs" in port.shell.log()
    assert contents(primary.drain()) == numbered(4)


@on(path="direct", card=("cx3", "cx5"))
def test_proc_info_and_dumpcap_work_on_a_running_port(target, session, tmp_path):
    skip_if_sanitized("its own LD_PRELOAD would come before the sanitizer's")
    device = [*target.driver_args(), "-a", target.device()]

    def run(*command, **env):
        done = subprocess.run(command, env={**session.secondary_env(), **env}, text=True,
                              capture_output=True, timeout=TIMEOUT)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    # Debian's testpmd and dumpcap would otherwise number their mempool drivers differently.
    with Testpmd(Sim(target.card, wire="gen"), session.eal_args(lcores=2) + device,
                 env={"LD_PRELOAD": "librte_mempool_dpaa.so"}, wrap=session.primary) as testpmd:
        testpmd.command("start")
        testpmd.wait_for("RX-packets", 1000)
        shown = run("dpdk-proc-info", *device, "--", "--show-port")
        assert "net_mlxq" in shown
        counted = run("dpdk-proc-info", *device, "--", "--xstats")
        assert int(re.search(r"rx_good_packets: (\d+)", counted)[1]) >= 1000
        # dpdk-dumpcap takes no EAL arguments.
        out, env = tmp_path / "out.pcapng", session.secondary_env()
        env["LD_PRELOAD"] += f":{plugin()}"
        with subprocess.Popen(["timeout", "--foreground", str(TIMEOUT), "dpdk-dumpcap", "-q", "-w",
                               out], env=env) as dumpcap:
            wait_until(lambda: out.exists() and out.stat().st_size > 10_000, "a capture")
            # DPDK frees the capture's pool without waiting for a burst that still copies into it.
            testpmd.command("stop")
            dumpcap.send_signal(signal.SIGINT)
        assert dumpcap.returncode == 0
        testpmd.command("start")
        captured = rdpcap(str(out), count=20)
        assert len(captured) >= 20 and all("IP" in each for each in captured)
        testpmd.wait_for("TX-packets", testpmd.stats()["TX-packets"] + 1000)
        assert testpmd.quit()["objects_left"] == {}


@on(path="direct", card="cx5")
def test_a_secondary_loses_the_port_that_the_primary_closes(rig, session):
    primary = rig.open(session=session).start()
    with secondary(session, primary) as port:
        assert_carries_traffic(port)
        primary.dev_stop()
        primary.dev_close()
        assert port.shell.ports() == []
        assert port.rx_burst() == []


@on(path="direct", card="cx5")
def test_two_threads_of_a_secondary_may_need_the_primary_at_once(rig, session):
    with secondary(session, rig.open(session=session).start()) as port:
        port.shell.repeat([["create_pool", "brief", {"size": 63}], ["free_pool", "brief"]])
        for data in numbered(20):
            area = port.shell.allocate(8 << 20, -1)
            assert port.send([packet({"data": data, "external": area + (4 << 20)})]) == [data]
            port.take_back_sent_mbufs()
            port.shell.rte_free(area)
        port.shell.stop_repeating()
