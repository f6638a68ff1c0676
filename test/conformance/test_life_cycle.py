"""Configure, set up, start, stop and close, in every order that ethdev allows."""

import errno

import pytest

from conformance.checks import assert_carries_traffic, refused, warned
from support.ethdev.constants import Rss, RxOffload
from support.ethdev.frames import flows, mixed, numbered
from support.ethdev.port import contents

on = pytest.mark.on


def test_frames_of_every_kind_pass_unchanged(port):
    port.start()
    frames = mixed(36)
    assert contents(port.receive(frames)) == frames
    assert port.send(frames) == frames


def test_a_restarted_port_is_as_new(port):
    port.start(rx_size=64, tx_size=64)
    for count in (1, 37, 100):
        assert port.stream(numbered(3), count) == count
        port.dev_stop()
        port.dev_start()
    assert_carries_traffic(port)


def test_a_stop_frees_what_is_in_flight(port):
    port.start()
    for _ in range(2):
        port.offer(numbered(20))
        assert len(port.rx_burst(4)) == 4
        assert port.tx_burst(numbered(10)) == 10
        port.dev_stop()
        port.sent()
        port.dev_start()
        assert port.drain() == []
        assert_carries_traffic(port)


def test_a_stop_frees_packets_in_flight_across_the_rings_end(port):
    port.start(tx_size=64)
    assert port.stream(numbered(3), 60) == 60
    assert port.tx_burst(numbered(10)) == 10
    port.dev_stop()


def test_a_stopped_port_takes_no_frames(port, rig):
    port.start().dev_stop()
    port.offer(numbered(5))
    assert rig.report()["frames"]["received"] == 0
    port.dev_start()
    assert port.drain() == []


@pytest.mark.parametrize("stage", ["probed", "configured", "half set up", "set up"])
def test_close_works_at_any_stage(port, rig, stage):
    if stage != "probed":
        port.configure(rx_queues=2, tx_queues=2)
    for queue in range({"half set up": 1, "set up": 2}.get(stage, 0)):
        port.setup_rx(queue)
        port.setup_tx(queue)
    port.dev_close()
    assert rig.shell.ports() == []
    assert rig.shell.in_use("main") == 0


def test_a_running_device_can_be_detached(port, rig):
    assert_carries_traffic(port.start())
    port.tx_burst(numbered(5))
    rig.detach()
    assert rig.shell.ports() == []
    port.sent()


def test_the_number_of_queues_can_change(port):
    frames = flows("udp4", 64)
    for queues in (1, 4, 2, 8, 1):
        port.start(rx_queues=queues, tx_queues=queues, rx_size=128, rss=Rss.ALL)
        mbufs = port.receive(frames)
        assert sorted(contents(mbufs)) == sorted(frames)
        assert {mbuf.queue for mbuf in mbufs} == set(range(queues))
        assert port.send(frames, queue=queues - 1) == frames
        port.dev_stop()


def test_queues_survive_a_second_configure(port):
    port.start().dev_stop()
    port.configure()
    port.dev_start()
    assert_carries_traffic(port)


def test_a_queue_can_be_set_up_again_with_another_pool_and_size(port, rig):
    port.start(pool=rig.pool("first", size=512)).dev_stop()
    port.setup_rx(size=64, pool=rig.pool("second", size=512))
    port.setup_tx(size=64)
    rig.free_pool("first")
    port.dev_start()
    assert {mbuf.pool for mbuf in port.receive(numbered(8))} == {"second"}
    assert_carries_traffic(port)


def test_a_port_may_only_send(port):
    port.start(rx_queues=0)
    assert port.send(numbered(8)) == numbered(8)


def test_a_port_may_only_receive(port):
    port.start(tx_queues=0)
    assert contents(port.receive(numbered(8))) == numbered(8)


@on(driver="mlxq")
def test_the_default_counts_and_sizes_work(port, rig):
    port.dev_configure(0, 0, {"rss_conf": {}})
    info = port.info()
    port.rx_queues = info.nb_rx_queues
    pool = rig.pool("big", size=16384)
    for queue in range(info.nb_rx_queues):
        port.setup_rx(queue, size=0, pool=pool)
    for queue in range(info.nb_tx_queues):
        port.setup_tx(queue, size=0)
    port.dev_start()
    assert_carries_traffic(port)


def test_queues_may_name_their_numa_socket(port):
    port.configure()
    port.setup_rx(socket=port.dev_socket_id())
    port.setup_tx(socket=port.dev_socket_id())
    port.dev_start()
    assert_carries_traffic(port)


@on(driver="mlxq")
def test_a_queue_lies_on_the_socket_that_it_names(port, rig):
    """A heap of the program's own stands in for a second NUMA node."""
    rig.reusable = False
    size = 4 << 20
    area = rig.shell.map_pages(0, size, True)
    rig.shell.rte_malloc_heap_create("node")
    rig.shell.add_to_heap("node", area, size)
    socket = rig.shell.rte_malloc_heap_get_socket("node")
    port.configure()
    port.setup_rx(size=1024, socket=socket)
    port.setup_tx(size=1024, socket=socket)
    before = rig.shell.heap_use()["bytes"]
    port.dev_start()
    assert_carries_traffic(port)
    assert rig.shell.heap_use()["bytes"] - before < 1024 * 16, "a ring lies in EAL's own heap"


@on(driver="mlxq")
def test_a_queue_on_a_socket_without_memory_takes_it_elsewhere(port):
    port.configure()
    port.setup_rx(socket=3)
    port.setup_tx(socket=3)
    port.dev_start()
    assert_carries_traffic(port)


@pytest.mark.parametrize("rx_queues", [(0, 1), (1, 3)], ids=["first", "scattered"])
@on(driver="mlxq")
def test_a_port_starts_without_the_queues_that_are_not_set_up(port, rig, target, rx_queues):
    port.configure(rx_queues=4, tx_queues=3, rss=Rss.ALL, interrupts=["rxq"])
    for queue in rx_queues:
        port.setup_rx(queue)
    port.setup_tx(1)
    if target.family == "mlx4" and rx_queues == (1, 3):
        with refused(errno.ENOTSUP, naming=["consecutive queues"]):
            port.dev_start()
    else:
        with warned(rig, "2 of 4 Rx queues", "1 of 3 Tx queues"):
            port.dev_start()
        mbufs = port.receive(flows("udp4", 32), queues=rx_queues)
        assert (len(mbufs), {mbuf.queue for mbuf in mbufs}) == (32, set(rx_queues))
        assert port.send(numbered(3), queue=1) == numbered(3)
        port.dev_stop()
    for queue in range(4):
        port.setup_rx(queue)
    port.dev_start()
    assert {mbuf.queue for mbuf in port.receive(flows("udp4", 32))} == {0, 1, 2, 3}


def test_a_pool_that_cannot_fill_the_ring_fails_the_start(port, rig):
    with refused(errno.ENOMEM):
        port.start(pool=rig.pool("tiny", size=32, cache=0))
    port.start()
    assert_carries_traffic(port)


@pytest.mark.parametrize("request_, name", [
    ({"lpbk_mode": 1}, "loopback"),
    ({"rxmode": {"mq_mode": 4}}, "VMDq"),
    ({"txmode": {"mq_mode": 1}}, "DCB"),
], ids=["loopback", "vmdq", "dcb"])
def test_a_mode_that_the_stock_drivers_ignore_gets_a_warning(port, rig, request_, name):
    if name == "loopback" and rig.target.family == "mlx5":
        with refused(errno.ENOTSUP):  # net/mlx5 has that mode, but the model does not.
            port.start(**request_)
        port.start()
    else:
        with warned(rig, name):
            port.start(**request_)
    assert_carries_traffic(port)


@on(driver="mlxq")
def test_lro_and_hairpin_queues_are_not_offered(port):
    with refused(errno.EINVAL):
        port.configure(rx=RxOffload.TCP_LRO)
    with refused(errno.ENOTSUP):
        port.dev_hairpin_capability_get()
    assert_carries_traffic(port.start())
