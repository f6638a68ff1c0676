"""Single queues: start and stop, their state, interrupts and tx_done_cleanup."""

import errno
from pathlib import Path

import pytest

from conformance.checks import assert_carries_traffic, refused
from conformance.hashing import landings
from support.ethdev.constants import (DATA_ROOM, QueueState, Rss, RxDescriptor, RxOffload,
                                      TxDescriptor, TxOffload)
from support.ethdev.frames import flows, numbered
from support.ethdev.port import contents, packet, split

on, needs = pytest.mark.on, pytest.mark.needs

FRAMES = flows("udp4", 32)


def open_stoppable(rig):
    """net/mlx5 stops only the queues of its scalar Rx."""
    return rig.open("rx_vec_en=0" if rig.target.is_stock else "")


@needs("Queue start and stop")
def test_a_stopped_rx_queue_drops_its_share_and_the_others_go_on(rig):
    port = open_stoppable(rig)
    everywhere = landings(port.start(rx_queues=2, rss=Rss.ALL), FRAMES)
    for stopped in (1, 0, 1):
        port.dev_rx_queue_stop(stopped)
        port.offer(FRAMES)
        assert contents(port.drain(queues=[1 - stopped])) == [
            data for data, queue in zip(FRAMES, everywhere) if queue != stopped]
        port.dev_rx_queue_start(stopped)
        assert landings(port, FRAMES) == everywhere


@needs("Queue start and stop")
def test_an_rx_queue_stopped_with_frames_waiting_starts_afresh(rig):
    port = open_stoppable(rig).start(rx_size=64)
    for _ in range(3):
        port.offer(numbered(30))
        port.rx_burst(4)
        port.dev_rx_queue_stop(0)
        port.dev_rx_queue_start(0)
        assert port.drain() == []
        assert port.stream(numbered(3), 100, (16,)) == 100


@needs("Queue start and stop")
def test_a_stopped_tx_queue_gives_its_mbufs_back_and_starts_afresh(port, rig):
    port.start(rx_queues=0, tx_queues=2, tx_size=64)
    for _ in range(3):
        assert port.send(numbered(70), queue=1) == numbered(70)
        port.dev_tx_queue_stop(1)
        assert rig.shell.in_use("main") == 0
        port.dev_tx_queue_start(1)
    port.dev_tx_queue_stop(1)
    assert port.send(numbered(5)) == numbered(5)


@needs("Queue start and stop")
@on(driver="mlxq")
def test_bursts_on_a_stopped_queue_do_nothing(port):
    port.start()
    port.dev_rx_queue_stop(0)
    port.dev_tx_queue_stop(0)
    assert port.receive(numbered(8)) == []
    assert port.tx_burst(numbered(8)) == 0
    assert port.sent() == []


@needs("Queue start and stop")
def test_deferred_queues_wait_to_be_started(port):
    port.configure()
    port.setup_rx(rx_deferred_start=1)
    port.setup_tx(tx_deferred_start=1)
    for _ in range(2):
        port.dev_start()
        assert port.rx_queue_info_get(0)["queue_state"] == QueueState.STOPPED
        assert port.tx_queue_info_get(0)["queue_state"] == QueueState.STOPPED
        port.offer(numbered(8))
        port.dev_rx_queue_start(0)
        port.dev_tx_queue_start(0)
        assert port.drain() == []
        assert_carries_traffic(port)
        port.dev_stop()


@needs("Queue information")
def test_queue_information_reports_the_set_up(port):
    port.start(rx_size=128, tx_size=512, rx=RxOffload.KEEP_CRC, tx=TxOffload.MULTI_SEGS)
    rx, tx = port.rx_queue_info_get(0), port.tx_queue_info_get(0)
    assert (rx["nb_desc"], tx["nb_desc"]) == (128, 512)
    assert rx["conf"]["offloads"] & RxOffload.KEEP_CRC and not rx["scattered_rx"]
    assert tx["conf"]["offloads"] == TxOffload.MULTI_SEGS
    assert rx["rx_buf_size"] in (0, DATA_ROOM)
    assert rx["queue_state"] == tx["queue_state"] == QueueState.STARTED


@needs("Descriptor status")
@pytest.mark.parametrize("compress", [0, 8])
def test_queue_count_and_rx_status_follow_the_ring(rig, compress):
    port = open_stoppable(rig.launch(compress=compress)).start(rx_size=128)
    for _ in range(8):
        assert port.rx_queue_count(0) == 0
        assert port.rx_descriptor_status(0, 0) == RxDescriptor.AVAIL
        port.offer(numbered(21))
        for waiting in (21, 17):
            assert port.rx_queue_count(0) == waiting
            assert [port.rx_descriptor_status(0, at) for at in (0, waiting - 1, waiting)] == [
                RxDescriptor.DONE, RxDescriptor.DONE, RxDescriptor.AVAIL]
            assert contents(port.rx_burst(4)) == numbered(4, first=21 - waiting)
        assert contents(port.drain()) == numbered(13, first=8)
    with refused(errno.EINVAL):
        port.rx_descriptor_status(0, 1000)


@needs("Descriptor status")
def test_tx_status_tells_a_busy_ring_from_an_idle_one(port):
    port.start(tx_size=64)

    def statuses():
        return {port.tx_descriptor_status(0, offset) for offset in range(0, 60, 4)}

    assert statuses() == {TxDescriptor.DONE}
    assert port.tx_burst(numbered(32)) == 32
    assert statuses() == {TxDescriptor.DONE, TxDescriptor.FULL}
    port.sent()
    assert statuses() == {TxDescriptor.DONE}


@needs("Burst mode")
def test_each_queue_names_its_burst_mode(port):
    port.start()
    assert port.rx_burst_mode_get(0) and port.tx_burst_mode_get(0)


def test_an_rx_interrupt_wakes_only_an_armed_queue(port, rig):
    port.start(rx_queues=2, rss=Rss.ALL, interrupts=["rxq"])
    second = [data for data, queue in zip(FRAMES, landings(port, FRAMES)) if queue == 1]
    for queue in (0, 1):
        port.watch_rx_interrupt(queue, True)
    for _ in range(3):
        port.dev_rx_intr_enable(0)
        port.dev_rx_intr_enable(1)
        assert rig.shell.wait_for_rx_interrupts(0) == []
        port.offer(second)
        assert rig.shell.wait_for_rx_interrupts(5000) == [1]
        port.dev_rx_intr_disable(1)
        assert contents(port.drain()) == second
        assert contents(port.receive(second)) == second
        assert rig.shell.wait_for_rx_interrupts(0) == []
    for queue in (0, 1):
        port.watch_rx_interrupt(queue, False)


@on(driver="mlxq")
def test_rx_interrupts_must_be_configured(port):
    with refused(errno.EINVAL, errno.ENOTSUP):
        port.start().dev_rx_intr_enable(0)


@needs("`tx_done_cleanup`")
@pytest.mark.parametrize("offloads", [0, TxOffload.MBUF_FAST_FREE], ids=["plain", "fast_free"])
def test_an_idle_sender_gets_every_mbuf_back(port, rig, offloads):
    port.start(rx_queues=0, tx_size=64, tx=offloads)
    assert port.take_back_sent_mbufs() == 0
    for count in [1, 3, 31, 33, 5] * 8:
        assert port.send(numbered(count)) == numbered(count)
        assert rig.shell.in_use("main") == port.take_back_sent_mbufs()
        assert rig.shell.in_use("main") == 0


@needs("`tx_done_cleanup`")
def test_cleanup_leaves_what_the_card_has_yet_to_read(port, rig):
    port.start(rx_queues=0, tx=TxOffload.MULTI_SEGS)
    frames = numbered(10, (300,))
    assert port.tx_burst([packet(*split(data, 100)) for data in frames]) == 10
    assert port.tx_done_cleanup(0, 0) == 0
    rig.shell.scribble("main")
    assert port.sent() == frames
    assert port.take_back_sent_mbufs() >= 10
    assert rig.shell.in_use("main") == 0


@needs("`tx_done_cleanup`")
def test_cleanup_frees_no_more_than_it_is_asked_to(rig):
    port = rig.open("tx_signal=0").start(rx_queues=0)
    assert port.send(numbered(20)) == numbered(20)
    assert [port.tx_done_cleanup(0, limit) for limit in (7, 1, 100, 100)] == [7, 1, 12, 0]
    assert rig.shell.in_use("main") == 0


@on(driver="mlxq")
def test_a_busy_sender_holds_few_mbufs(port, rig):
    port.start(rx_queues=0, tx_size=1024)
    for _ in range(30):
        port.send(numbered(10))
        assert rig.shell.in_use("main") < 128


@pytest.mark.parametrize("compress", [0, 16])
def test_arming_a_queue_with_frames_waiting_wakes_it_at_once(rig, compress):
    port = rig.open(compress=compress).start(interrupts=["rxq"])
    port.watch_rx_interrupt(0, True)
    port.offer(numbered(12))
    assert len(port.rx_burst(4)) == 4
    port.dev_rx_intr_enable(0)
    rig.shell.step()
    assert rig.shell.wait_for_rx_interrupts(2000) == [0]
    port.dev_rx_intr_disable(0)
    port.watch_rx_interrupt(0, False)


@on(card="cx3", path="direct")
def test_a_start_has_libibverbs_read_little_more_of_smaps_than_the_stock_driver_does(rig):
    """With fork safety, which each stock driver turns on, that is what a start spends time on."""
    def bytes_read():
        port = rig.open(env={"RDMAV_FORK_SAFE": "1"})
        rig.reusable = False
        port.start(rx_queues=32, tx_queues=32, rx_size=32, rss=Rss.ALL)
        return int(Path(f"/proc/{rig.shell.getpid()}/io").read_text().split()[1])

    ours = bytes_read()
    rig.switch(path="stock")
    assert ours < 8 * bytes_read()
