"""Devices that fail, go away or offer little, and hosts that withhold things."""

import errno
import time
from pathlib import Path

import pytest

from conformance.checks import assert_carries_traffic
from support.console import wait_until
from support.ethdev.constants import RxOffload, TxOffload
from support.ethdev.frames import numbered
from support.ethdev.shell import Refused

on = pytest.mark.on
pytestmark = on(driver="mlxq")


def nanoseconds_on_a_processor(rig):
    tasks = Path(f"/proc/{rig.shell.getpid()}/task")
    return sum(int(path.read_text().split()[0]) for path in tasks.glob("*/schedstat"))


def assert_idle(rig):
    """A thread that spins gets some of a processor however busy the machine is."""
    before = nanoseconds_on_a_processor(rig)
    if before == 0:
        pytest.skip("this kernel keeps no schedstat")
    time.sleep(0.1)
    assert nanoseconds_on_a_processor(rig) - before < 10_000_000


def strike(rig, *faults):
    for fault in faults:
        rig.fault(fault)
        rig.shell.step()


def removals(rig, count):
    seen = []

    def all_seen():
        seen.extend(port for port, kind in rig.events() if kind == "removal")
        return len(seen) >= count

    wait_until(all_seen, "the removal events")
    assert_idle(rig)
    all_seen()
    return sorted(seen)


@pytest.mark.parametrize("faults", [["remove"], ["fatal", "remove"]], ids="+".join)
@pytest.mark.parametrize("state", ["running", "stopped"])
@pytest.mark.threaded
@on(card=("cx3", "cx5"))
def test_removal_gives_each_port_one_event_and_an_idle_processor(rig, faults, state):
    ports = rig.launch(ports=2).probe_all()
    for port in ports:
        port.start(interrupts=["rmv", "lsc"]).tx_burst(numbered(5))
        assert not port.dev_is_removed()
        if state == "stopped":
            port.dev_stop()
    strike(rig, *faults)
    assert removals(rig, 2) == [port.id for port in ports]
    assert all(port.dev_is_removed() for port in ports)


@pytest.mark.parametrize("fault", ["remove", "fatal"])
def test_a_removed_device_is_detached_and_probed_again(port, rig, fault):
    port.start(interrupts=["rmv"]).offer(numbered(20))
    port.tx_burst(numbered(20))
    strike(rig, fault)
    wait_until(port.dev_is_removed, "the removal")
    for _ in range(3):
        port.rx_burst()
        port.tx_burst(numbered(100))
    for call in (port.stats, port.xstats, port.link_get_nowait, port.promiscuous_enable):
        try:
            call()
        except Refused as refusal:
            assert refusal.errno in (errno.EIO, errno.ENODEV)
    rig.close_all()
    assert rig.shell.in_use("main") == 0 and rig.report()["objects_left"] == {}
    rig.clear()
    assert_carries_traffic(rig.open().start())


@pytest.mark.on(driver="mlxq")
def test_a_kernel_that_fixes_the_doorbells_at_open_forwards(rig):
    rig.fault("old-kernel")
    port = rig.open().start(tx_queues=20)
    frames = numbered(4)
    for queue in range(20):
        assert port.send(frames, queue) == frames


def test_a_card_with_no_optional_capability_forwards(rig):
    rig.fault("no-capabilities")
    port = rig.open("rxq_pkt_pad_en=1")
    info = port.info()
    assert not info.rx_offload_capa & (RxOffload.CHECKSUM | RxOffload.TIMESTAMP)
    assert not info.tx_offload_capa & (TxOffload.CHECKSUM | TxOffload.TCP_TSO)
    port.start(rx=info.rx_offload_capa, tx=info.tx_offload_capa, rss=0)
    assert port.stream(numbered(3, (60, 1514)), 2000) == 2000


@pytest.mark.threaded
def test_a_link_event_that_comes_before_the_carrier_still_ends_up(port, rig):
    port.start(interrupts=["lsc"])
    strike(rig, "link-down")
    wait_until(rig.events, "the link to go down")
    strike(rig, "no-carrier")
    rig.shell.clear("link-down")
    rig.shell.step()
    time.sleep(0.02)
    rig.clear()
    rig.shell.step()
    wait_until(lambda: port.link_get_nowait()["link_status"], "the link to come up")
    assert wait_until(rig.events, "its event")
    assert_carries_traffic(port)


def test_link_flaps_lose_only_the_frames_that_met_them(port, rig):
    port.start(interrupts=["lsc"])
    rig.fault("link-down,after=300,every=300,ms=1")
    forwarded = port.stream(numbered(3), 20_000)
    drops = rig.drops()
    assert set(drops) <= {"link_down", "tx_link_down"}
    assert 20_000 - forwarded == sum(drops.values()) > 0
