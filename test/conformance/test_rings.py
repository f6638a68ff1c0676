"""Bursts and rings of every size, full and across their wraps."""

import pytest

from conformance.cards import EVERY_CARD
from support.ethdev.constants import HEADROOM, Rx, TxOffload
from support.ethdev.frames import numbered, padded
from support.ethdev.port import contents, packet
from support.sim import Sim
from support.testpmd import Testpmd

on, needs = pytest.mark.on, pytest.mark.needs

SAMPLES = numbered(7, (60, 64, 65, 128, 300, 777, 1514))
PAST_16_BITS = 70_000
ODD_BURSTS = (32, 1, 7, 64, 3, 33, 4, 100)


def bursts_for(target):
    """net/mlx5's vector Rx takes only multiples of four."""
    return (32, 4, 64, 12) if target.is_stock else ODD_BURSTS


@pytest.mark.parametrize("size", [1, 2, 3, 5, 32, 65, 256])
def test_rx_bursts_of_any_size_deliver_in_order(port, size):
    port.start(rx_size=512)
    frames = numbered(300, (60, 90))
    assert contents(port.receive(frames, size=size)) == frames


@on(driver="mlxq")
def test_a_burst_takes_all_that_is_waiting(port):
    port.start(rx_size=512).offer(numbered(300))
    assert [len(port.rx_burst(size)) for size in (0, 1, 7, 256, 256, 8)] == [0, 1, 7, 256, 36, 0]


def test_tx_bursts_of_any_size_leave_in_order(port):
    port.start(tx_size=1024)
    for size in (0, 1, 2, 3, 4, 5, 8, 9, 33, 65, 256):
        frames = numbered(size, (60, 90), first=size)
        assert port.tx_burst(frames) == size
        assert port.sent() == frames


@EVERY_CARD
def test_every_frame_length_passes(port):
    port.start(rx_size=512)
    frames = numbered(300, [*range(60, 340), *range(1495, 1515)])
    assert contents(port.receive(frames)) == frames
    assert port.send(frames) == frames


def test_short_frames_are_padded_on_the_wire(port):
    frames = numbered(46, range(14, 60))
    assert port.start().send(frames[5:]) == [padded(each) for each in frames[5:]]


@on(driver="mlxq")
def test_a_bare_header_is_sent_and_anything_less_is_an_error(port):
    frames = numbered(8, (14, 13, 15, 1, 17, 0, 18, 64))
    whole = [padded(each) for each in frames if len(each) >= 14]
    port.start()
    assert port.tx_burst(frames) == len(frames)
    assert port.sent() == whole
    assert (port.stats().opackets, port.stats().oerrors) == (5, 3)
    assert port.xstats()["tx_unsendable_packets"] == 3


def test_a_received_mbuf_keeps_nothing_of_its_last_use(port):
    mbufs = port.start().receive(numbered(40, (60, 200)))
    assert len(mbufs) == 40
    for mbuf in mbufs:
        assert mbuf.flags & ~Rx.RSS_HASH == 0
        assert mbuf.packet_type in (0, 1)
        assert (mbuf.segments, mbuf.headroom, mbuf.port) == ([len(mbuf.data)], HEADROOM, port.id)


def test_forwarding_goes_past_the_16_bit_wrap(port, target):
    port.start()
    assert port.stream(SAMPLES, PAST_16_BITS, (32, 1, 100, 17), bursts_for(target)) == PAST_16_BITS
    stats = port.stats()
    assert (stats.ipackets, stats.opackets) == (PAST_16_BITS, PAST_16_BITS)
    assert stats.ibytes == stats.obytes == sum(map(len, SAMPLES)) * PAST_16_BITS // len(SAMPLES)


@on(driver="mlxq")
def test_lone_packets_go_past_the_16_bit_wrap(port):
    """One descriptor each, so that the send ring's own index wraps too."""
    assert port.start().stream(numbered(2), PAST_16_BITS, (32,), (1,)) == PAST_16_BITS


@on(card="cx5", path="direct")
def test_forwarding_goes_past_the_24_bit_wrap(target):
    """A completion queue's index has 24 bits, and both families keep it with the same code."""
    with Testpmd(Sim(target.card, wire="gen", compress=32), target.eal_args()) as testpmd:
        testpmd.command("set fwd rxonly")
        testpmd.command("start")
        for progress in range(1, 18):
            testpmd.wait_for("RX-packets", progress << 20)
        assert testpmd.stats()["RX-errors"] == 0
        assert testpmd.quit()["objects_left"] == {}


@needs("Fast free")
def test_fast_free_goes_past_the_16_bit_wrap(port, target):
    port.start(tx=TxOffload.MBUF_FAST_FREE)
    assert port.stream(SAMPLES, PAST_16_BITS, (64, 5), bursts_for(target)) == PAST_16_BITS


def test_full_rings_keep_payloads_and_order_across_the_wrap(port, rig, target):
    port.start(rx_size=128, tx_size=64)
    offered = 100_000
    forwarded = port.stream(SAMPLES, offered, (129, 150, 127), bursts_for(target))
    assert forwarded > 1 << 16
    assert rig.drops() == {"no_buffer": offered - forwarded}


def test_a_full_tx_ring_refuses_the_rest_and_loses_nothing(port, rig):
    port.start(tx_size=64)
    for lap in range(3):
        frames = numbered(600, first=lap * 1000)
        taken = port.tx_burst(frames[:1])  # net/mlx4 finds the room only in its next call.
        while count := port.tx_burst(frames[taken:taken + 50]):
            taken += count
        assert 32 <= taken < len(frames)
        rig.shell.scribble("main")
        assert port.sent() == frames[:taken]
    assert port.stats().oerrors == 0


@on(driver="mlxq")
def test_rings_of_any_size_work(port):
    info = port.info()
    for size in (1, 2, 3, 8, 33, 100, 1000):
        rx_size, tx_size = port.adjust_descriptors(size, size)
        assert info.rx_desc_lim["nb_min"] <= rx_size and size <= min(rx_size, tx_size)
        port.start(rx_size=rx_size, tx_size=tx_size)
        assert port.stream(SAMPLES, 3000, (rx_size // 2 or 1, 1), ODD_BURSTS) == 3000
        port.dev_stop()


@on(driver="mlxq")
@pytest.mark.parametrize("tx_signal", [0, 1, 7, 32, 255, 4096])
def test_no_tx_signal_wedges_any_ring(rig, tx_signal):
    port = rig.open(f"tx_signal={tx_signal}")
    for size in (1, 32, 256):
        port.start(tx_size=port.adjust_descriptors(256, size)[1])
        assert port.stream(SAMPLES, 2000, (64, 3), ODD_BURSTS) == 2000
        port.dev_stop()


@on(driver="mlxq")
@pytest.mark.parametrize("tx_signal, completions", [(0, 64), (1, 512), (32, 16)])
def test_tx_signal_sets_how_often_a_completion_is_asked_for(rig, tx_signal, completions):
    port = rig.open(f"tx_signal={tx_signal},txq_mpw_en=0").start()
    assert port.stream(SAMPLES, 512, (8,), (8,)) == 512
    assert rig.report()["tx_completions"] == completions
    assert rig.report()["doorbells"] == 64


@on(card="cx5", path="direct")
@pytest.mark.parametrize("devargs, burst, completions", [
    ("", 8, 16), ("", 32, 16), ("", 64, 8), ("", 128, 8), ("tx_signal=64", 32, 8)])
def test_by_default_mlx5_ends_a_burst_with_a_signal_after_32(rig, devargs, burst, completions):
    port = rig.open(devargs).start()
    assert port.stream(SAMPLES, 512, (burst,), (burst,)) == 512
    assert rig.report()["tx_completions"] == completions


@on(driver="mlxq")
@pytest.mark.parametrize("poll_batch", [1, 3, 64, 256])
def test_any_poll_batch_works_with_any_ring(rig, poll_batch):
    port = rig.open(f"poll_batch={poll_batch}")
    for size in (1, 32, 512):
        rx_size, tx_size = port.adjust_descriptors(size, size)
        port.start(rx_size=rx_size, tx_size=tx_size)
        assert port.stream(SAMPLES, 2000, (rx_size // 2 or 1, 1), (300, *ODD_BURSTS)) == 2000
        port.dev_stop()


def test_mbufs_of_several_pools_return_to_their_own(port, rig):
    pools = ["main", rig.pool("second", size=256), "second", rig.pool("third", size=256, cache=0)]
    frames = numbered(150)
    port.start(tx_size=64)
    assert port.send([packet(data, pool=pools[index * index % 7 % 4])
                      for index, data in enumerate(frames)]) == frames


def test_an_mbuf_with_another_owner_is_not_freed(port, rig):
    frames = numbered(100)
    port.start(rx_queues=0, tx_size=64)
    assert port.send([packet({"data": data, "shared": index % 4 == 0})
                      for index, data in enumerate(frames)]) == frames
    port.dev_stop()
    port.dev_close()
    assert rig.shell.in_use("main") == rig.shell.release() >= 25
