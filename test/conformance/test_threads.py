"""Bursts in one thread while another uses the same device."""

import pytest

from conformance.checks import assert_carries_traffic
from support.ethdev.constants import Rss
from support.ethdev.flow import item, queue, rule
from support.ethdev.frames import GROUP, STRANGER, frame, noise, numbered
from support.sim import mac_address

pytestmark = [pytest.mark.threaded, pytest.mark.on(driver="mlxq", card=("cx3", "cx5"))]

COUNT = 500


def forward_in_the_background(port):
    own = bytes.fromhex(mac_address(port.wire).replace(":", ""))
    samples = [own + data[6:] for data in numbered(3, (60, 700))]
    port.shell.repeat([["stream", port.id, port.wire, samples, COUNT, [32, 5], [32]]])


def assert_nothing_was_lost(port):
    assert port.shell.stop_repeating() == [[COUNT]]


def test_statistics_are_read_and_reset_during_traffic(port, rig):
    forward_in_the_background(port.start())
    counted = []
    for _ in range(20):
        port.stats_reset()
        counted += port.stats().ipackets, port.xstats()["tx_good_packets"]
    assert_nothing_was_lost(port)
    assert max(counted) <= rig.report()["frames"]["received"]
    port.stats_reset()
    assert_carries_traffic(port)
    assert (port.stats().ipackets, port.stats().opackets) == (25, 25)


def test_filters_and_rules_change_during_traffic(port):
    forward_in_the_background(port.start())
    for _ in range(10):
        port.promiscuous_enable()
        port.set_multicast_list([GROUP])
        port.flow_destroy(port.create(rule([item("ETH", dst=STRANGER)], queue(0))))
        port.promiscuous_disable()
        port.set_multicast_list([])
        assert port.link_get_nowait()["link_status"]
    assert_nothing_was_lost(port)


def test_descriptors_are_queried_during_traffic(port):
    forward_in_the_background(port.start())
    for _ in range(100):
        assert port.shell.query_descriptors(port.id, 1)
    assert_nothing_was_lost(port)


@pytest.mark.on(path="verbs")
def test_queues_stop_and_start_while_their_descriptors_are_queried(port):
    port.start().shell.repeat([["query_descriptors", port.id, 1]])
    for _ in range(30):
        port.offer(numbered(5))
        assert port.send(numbered(5)) == numbered(5)
        for name in ("rx_queue_stop", "tx_queue_stop", "rx_queue_start", "tx_queue_start"):
            getattr(port, f"dev_{name}")(0)
    port.shell.stop_repeating()
    assert_carries_traffic(port)


def test_a_new_rss_key_loses_and_repeats_no_frame(port, rig):
    port.start(rss=Rss.ALL).shell.repeat(
        [["rte_eth_dev_rss_hash_update", port.id, {"rss_hf": Rss.ALL, "rss_key": noise(40, seed)}]
         for seed in range(20)])
    assert port.stream([frame()], 20_000, (1,)) == 20_000
    assert rig.shell.stop_repeating() == [[0]]


def test_one_port_restarts_and_fails_while_the_other_forwards(rig):
    first, second = rig.launch(ports=2).probe_all()
    forward_in_the_background(second.start())
    for index in range(5):
        first.start(pool=rig.pool(f"pool{index}", size=1024))
        rig.fault("tx-error,port=0,after=50")
        assert first.stream(numbered(3), COUNT) > COUNT // 2
        first.dev_stop()
    assert_nothing_was_lost(second)
