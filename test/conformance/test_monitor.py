"""The address on which rte_power_monitor sleeps until a frame comes."""

import errno

import pytest

from conformance.cards import EACH_FAMILY
from conformance.checks import refused
from support.ethdev.frames import numbered

on, needs = pytest.mark.on, pytest.mark.needs
pytestmark = EACH_FAMILY


def would_sleep(port):
    port.monitor(0)
    return port.shell.monitor_would_sleep()


def assert_each_frame_wakes(port, batches):
    for count in batches:
        assert would_sleep(port)
        port.offer(numbered(count))
        assert not port.shell.monitor_would_sleep(), "the byte that was watched did not change"
        assert not would_sleep(port)
        assert len(port.drain()) == count


@needs("Monitor address")
@pytest.mark.parametrize("earlier", [0, 300], ids=["new", "used"])
def test_a_frame_changes_the_byte_on_every_lap_of_the_ring(port, earlier):
    assert port.start(rx_size=64).stream(numbered(3), earlier) == earlier
    assert_each_frame_wakes(port, [1, 7, 20] * 8)


@needs("Monitor address")
@pytest.mark.linux
@on(kernel="linux")
def test_a_frame_changes_the_byte_on_the_real_kernel(port):
    assert_each_frame_wakes(port.start(rx_size=64), [1, 7, 20] * 3)


@on(path="direct")
def test_it_follows_the_size_of_cqes_and_their_compression(rig, target):
    other = {"cqe_size": 32} if target.card == "cx3" else {"env": {"MLX5_CQE_SIZE": "128"}}
    port = rig.open(compress=16, **other).start(rx_size=64)
    assert_each_frame_wakes(port, [1, 7, 20] * 8)
    port.offer(numbered(10))
    assert len(port.rx_burst(4)) == 4 and not would_sleep(port)


@on(path="direct")
def test_a_queue_that_only_a_burst_can_revive_keeps_its_core_awake(port, rig):
    port.start(rx_size=64)
    rig.shell.exhaust("main", 0)
    port.offer(numbered(64))
    assert len(port.rx_burst(64)) == 64 and not would_sleep(port)
    rig.shell.release()
    assert port.rx_burst() == [] and would_sleep(port)
    rig.fault("rx-error")
    port.offer(numbered(1))
    assert port.rx_burst() == [] and not would_sleep(port)


@on(driver="mlxq")
def test_a_stopped_port_says_whether_it_will_have_one(port, target):
    """rte_power_ethdev_pmgmt_queue_enable asks then, and gives up only on ENOTSUP."""
    with refused(errno.EINVAL if target.path == "direct" else errno.ENOTSUP):
        port.prepare().monitor(0)
