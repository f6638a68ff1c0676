"""Fails each command to the kernel, and each allocation, in turn. Nothing leaks; a retry works."""

import itertools

import pytest

from conformance.checks import assert_carries_traffic, driver_lines
from conformance.hashing import landings
from support.ethdev.constants import Rss, RxOffload
from support.ethdev.flow import FlowRefused, item, queue, rss, rule
from support.ethdev.frames import BROADCAST, GROUP, OWN, STRANGER, frame, mixed, noise
from support.ethdev.shell import Refused

on = pytest.mark.on
pytestmark = on(driver="mlxq", card=("cx3", "cx5"))

SETTINGS = {"rx_queues": 2, "tx_queues": 2, "rx_size": 128, "tx_size": 64, "rss": Rss.ALL,
            "interrupts": ["rxq", "lsc", "rmv"]}
PROBES = mixed(18) + [frame(dst=address) for address in (STRANGER, GROUP, BROADCAST)]
WHAT = pytest.mark.parametrize("what", ["command", "allocation"])


def failures(rig, what, action):
    """Runs `action` with its first such step failing, then its second, until it has no more.

    Yields whether it failed; if not, the driver did without that step.
    """
    for nth in itertools.count(1):
        strikes = rig.report()["faults"].get("fail-command", 0)
        if what == "command":
            rig.fault(f"fail-command,nth={nth}")
        else:
            rig.shell.fail_allocation(nth)
        try:
            action()
            failed = False
        except Refused as refusal:
            assert driver_lines(refusal.log), f"{what} {nth} failed without a word"
            failed = True
        except FlowRefused as refusal:
            assert refusal.message
            failed = True
        rig.clear()
        struck = (rig.report()["faults"].get("fail-command", 0) > strikes if what == "command"
                  else not rig.shell.fail_allocation(0))
        if not struck:
            assert not failed
            return
        yield failed


def settled_resources(rig):
    """DPDK keeps a little from the first port and packet that a process ever has."""
    assert_carries_traffic(rig.probe()[0].start(**SETTINGS))
    rig.close_all()
    return rig.resources()


@WHAT
def test_a_probe_that_fails_leaves_nothing(rig, what):
    before = settled_resources(rig.launch(ports=2))
    count = 0
    for failed in failures(rig, what, rig.probe):
        count += failed
        assert not (failed and rig.shell.ports())
        rig.close_all()
        assert rig.resources() == before
    assert count > 2
    rig.close_all()
    assert_carries_traffic(rig.probe()[0].start())


@pytest.mark.parametrize("what, then", [("command", "retry"), ("command", "close"),
                                        ("allocation", "retry")])
def test_a_set_up_or_start_that_fails_half_way(rig, what, then):
    before = settled_resources(rig)
    ports = [rig.open()]
    count = 0
    for failed in failures(rig, what, lambda: ports[0].start(**SETTINGS)):
        count += failed
        if then == "retry":
            if failed:
                ports[0].start(**SETTINGS)
            assert sorted(mbuf.data for mbuf in ports[0].receive(mixed(9))) == sorted(mixed(9))
            assert ports[0].send(mixed(9), 1) == mixed(9)
        rig.close_all()
        assert rig.resources() == before and rig.shell.in_use("main") == 0
        ports[0] = rig.open()
    assert count > 4


def test_the_same_start_can_be_tried_again_and_again(port, rig):
    port.prepare(**SETTINGS)
    outcomes = []
    for failed in failures(rig, "command", port.dev_start):
        outcomes.append(failed)
        port.dev_stop()
    assert sum(outcomes) > 4
    assert set(landings(port, mixed(18))) == {0, 1}


CHANGES = {
    "promiscuous": lambda port: port.promiscuous_enable(),
    "allmulticast": lambda port: port.allmulticast_enable(),
    "address": lambda port: port.dev_mac_addr_add(STRANGER, 0),
    "multicast": lambda port: port.set_multicast_list([GROUP]),
    "key": lambda port: port.dev_rss_hash_update({"rss_hf": Rss.ALL, "rss_key": noise(40)}),
    "queue_rule": lambda port: port.create(rule([item("ETH", dst=OWN)], queue(1))),
    "rss_rule": lambda port: port.create(
        rule([item("ETH", dst=OWN)], rss([0, 1], types=Rss.ALL, key=noise(40)))),
    "table": lambda port: port.reta_update([1] * port.info().reta_size),
}


@WHAT
@pytest.mark.parametrize("change", CHANGES)
@on(path="direct")
def test_a_change_that_fails_keeps_the_old_steering(port, rig, target, what, change):
    change = CHANGES["key" if change == "table" and target.card == "cx3" else change]
    before = landings(port.start(**SETTINGS, rx=RxOffload.VLAN_FILTER), PROBES)
    count = 0
    for failed in failures(rig, what, lambda: change(port)):
        if not failed:
            break
        count += 1
        assert landings(port, PROBES) == before
    assert count > 0
    assert landings(port, PROBES) != before
