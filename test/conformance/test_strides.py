"""Striding receive queues: net/mlx5's mprq_en and its relatives."""

import dataclasses
import errno
import zlib

import pytest

from conformance.checks import assert_carries_traffic, assert_recovers, driver_lines, refused
from conformance.hashing import MICROSOFT_KEY, assert_spreads, hashes
from conformance.variants import VARIANTS
from support.ethdev.constants import HEADROOM, Rss, Rx, RxDescriptor, RxOffload, TxOffload
from support.ethdev.flow import item, mark, queue, rule
from support.ethdev.frames import OWN, flows, frame, mixed, numbered, tagged
from support.ethdev.port import contents

on, needs = pytest.mark.on, pytest.mark.needs
OURS = on(card="cx5", path="direct")
BOTH = on(card="cx5", path=("direct", "stock"))

STRIDES = "mprq_en=1,rxqs_min_mprq=1"
TUNING = STRIDES + ",mprq_log_stride_num=9,txq_inline_mpw=128,rxq_pkt_pad_en=1"
# Most frames take several of these strides, so buffers often end with a filler.
SMALL = "mprq_log_stride_size=8"
SIZES = (60, 128, 129, 1514, 256, 257, 700, 385, 1000)
COMPRESSION = pytest.mark.parametrize("compress", [0, 24])


def open_striding(rig, devargs="", **launch):
    return rig.open(",".join(filter(None, (STRIDES, devargs))), **launch)


def has_strides(port):
    return any(word in port.rx_burst_mode_get(0) for word in ("striding", "MPRQ", "Multi-Packet"))


def attached(mbufs):
    return [bool(mbuf.flags & Rx.EXTERNAL) for mbuf in mbufs]


@needs("Striding Rx queues")
@on(card="cx5")
@pytest.mark.parametrize("devargs, longest_copied", [("", 128), ("mprq_max_memcpy_len=700", 700)])
def test_short_frames_are_copied_and_long_ones_attached(rig, devargs, longest_copied):
    port = open_striding(rig, devargs).start()
    assert has_strides(port)
    for first in range(0, 900, 90):
        frames = numbered(90, SIZES, first)
        mbufs = port.receive(frames)
        assert contents(mbufs) == frames
        assert attached(mbufs) == [len(data) > longest_copied for data in frames]
        assert {mbuf.headroom for mbuf in mbufs} == {HEADROOM}
    assert port.stats().ipackets == 900 and port.stats().ibytes == 100 * sum(SIZES)


@on(card="cx5", path="stock")
@COMPRESSION
@pytest.mark.parametrize("burst", ["rx_vec_en=0", "rx_vec_en=1"])
def test_both_stock_bursts_follow_the_models_strides_and_fillers(rig, compress, burst):
    port = open_striding(rig, f"{SMALL},{burst}", compress=compress).start(rx_size=1024)
    assert has_strides(port)
    assert port.stream(numbered(9, SIZES), 5000, (32, 5, 64)) == 5000
    assert bool(rig.report()["compressed_groups"]) == bool(compress)


@pytest.mark.linux
@on(kernel="linux", path="direct")
@pytest.mark.parametrize("driver", ["direct", "stock"])
def test_both_drivers_have_strides_on_the_real_kernel(rig, driver):
    """net/mlx5 makes its queues through DevX here, and only its scalar burst asks for indices."""
    rig.switch(path=driver)
    frames = numbered(270, SIZES)
    for devargs in (TUNING, f"{STRIDES},{SMALL},rx_vec_en=0"):
        port = rig.open(devargs).start(rx_size=1024)
        assert has_strides(port)
        for first in range(0, len(frames), 90):
            batch = frames[first:first + 90]
            mbufs = port.receive(batch)
            assert contents(mbufs) == batch and any(attached(mbufs))
        port.offer(batch)
        assert port.shell.rx_hold(port.id, 0) == port.shell.send_held(port.id, 0) == len(batch)
        assert port.sent() == batch
        rig.close_all()


@OURS
@VARIANTS
@pytest.mark.parametrize("compress, cqe_size", [(0, 64), (24, 64), (200, 128)])
def test_forwarding_crosses_fillers_and_sessions_in_bursts_of_any_size(rig, eal, compress,
                                                                       cqe_size):
    port = open_striding(rig, SMALL, compress=compress, eal=eal,
                         env={"MLX5_CQE_SIZE": str(cqe_size)}).start(rx_size=1024)
    assert port.stream(numbered(9, SIZES), 9000, (32, 5, 100, 1), (32, 1, 7, 200)) == 9000
    assert port.stats().ibytes == 1000 * sum(SIZES)
    assert bool(rig.report()["compressed_groups"]) == bool(compress)


@OURS
def test_the_wqe_index_goes_past_its_16_bit_wrap(rig):
    """Each frame takes a buffer of its own, whose other strides are a filler's."""
    port = open_striding(rig, "mprq_log_stride_num=3,mprq_log_stride_size=11", mtu=9000)
    port.start(mtu=9000, rx=RxOffload.SCATTER, tx=TxOffload.MULTI_SEGS, rx_size=512)
    assert port.stream(numbered(1, (8300,)), 66000) == 66000


@BOTH
def test_the_tuning_string_of_public_scripts(rig):
    port = rig.open(TUNING).start(rx_size=2048)
    assert has_strides(port) and driver_lines(rig.log()) == []
    assert port.stream(numbered(9, SIZES), 5000) == 5000
    # A plain queue has the card read 16 bytes for each frame.
    assert rig.report()["descriptor_bytes"]["rx"] == 32 * 10


@OURS
def test_compression_keeps_the_rss_hash(rig):
    port = open_striding(rig, SMALL, compress=24)
    port.start(rx_queues=2, rss=Rss.ALL, key=MICROSOFT_KEY, rx=RxOffload.RSS_HASH, rx_size=512)
    frames = [frame("udp4", flow, SIZES[flow % len(SIZES)]) for flow in range(120)]
    assert_spreads(port, frames, MICROSOFT_KEY, [0, 1])
    mbufs = port.receive(frames)
    assert [mbuf.meaning().hash for mbuf in mbufs] == hashes(port, contents(mbufs), MICROSOFT_KEY)
    assert len(mbufs) == 120 and rig.report()["compressed_groups"] > 8


@OURS
@VARIANTS
@COMPRESSION
def test_every_offload_gives_what_a_plain_queue_does(rig, eal, compress):
    frames = mixed(27) + [frame("tcp4", flow, SIZES[flow % len(SIZES)], vlan=vlan)
                          for vlan in (None, 0x2005, 6) for flow in range(30)]

    def results(devargs):
        port = rig.open(devargs)
        port.start(rx=RxOffload.CHECKSUM | RxOffload.VLAN_STRIP | RxOffload.VLAN_FILTER
                   | RxOffload.KEEP_CRC | RxOffload.RSS_HASH, rss=Rss.ALL, rx_size=1024)
        port.dev_vlan_filter(5, 1)
        port.create(rule([item("ETH", dst=OWN), item("IPV4"), item("UDP")], mark(7), queue(0)))
        mbufs = [dataclasses.replace(mbuf.meaning(), flags=mbuf.flags & ~Rx.EXTERNAL)
                 for mbuf in port.receive(frames, trailer=4)]
        stats = port.stats()
        rig.close_all()
        return mbufs, stats.ipackets, stats.ibytes

    rig.launch(compress=compress, eal=eal)
    plain = results("")
    assert results(f"{STRIDES},{SMALL}") == plain and plain[1] == 87


@BOTH
def test_timestamps_and_stripped_tags_reach_attached_mbufs(rig):
    port = open_striding(rig, compress=24).start(rx=RxOffload.TIMESTAMP | RxOffload.VLAN_STRIP)
    frames = numbered(40, SIZES)
    mbufs = port.receive([tagged(data, tci) for tci, data in enumerate(frames)])
    assert contents(mbufs) == frames and any(attached(mbufs))
    assert [mbuf.vlan_tci for mbuf in mbufs] == list(range(40))
    stamps = [mbuf.timestamp for mbuf in mbufs]
    assert stamps == sorted(set(stamps))


@OURS
@COMPRESSION
def test_frames_wait_while_the_pool_is_empty(rig, compress):
    port = open_striding(rig, compress=compress).start()
    frames = numbered(300, SIZES)
    rig.shell.exhaust("main", 0)
    assert port.receive(frames) == [] and port.stats().rx_nombuf > 0
    rig.shell.release()
    rig.shell.exhaust("main", 3)
    assert contents(port.drain()) == frames[:256] and port.stats().imissed == 44
    rig.shell.release()
    assert_carries_traffic(port)


@OURS
@COMPRESSION
@pytest.mark.parametrize("fault", ["rx-error", "rx-length-error"])
def test_an_error_cqe_is_counted_and_resets_the_queue(rig, compress, fault):
    port = open_striding(rig, compress=compress).start()
    rig.fault(f"{fault},after=70")
    assert contents(port.receive(numbered(100, SIZES))) == numbered(70, SIZES)
    assert_recovers(port)
    assert port.xstats()["rx_queue_resets"] == port.stats().ierrors == 1


@OURS
@pytest.mark.parametrize("tx", [0, TxOffload.MBUF_FAST_FREE], ids=["attached", "copied"])
def test_with_scatter_a_running_port_takes_any_mtu(rig, tx):
    port = open_striding(rig).start(rx=RxOffload.SCATTER | RxOffload.KEEP_CRC, tx=tx, rx_size=512)
    port.dev_set_mtu(9000)
    # Some reach into the next headroom, and some have their CRC at an mbuf's end.
    frames = numbered(60, (9000, 2040, 2048, 2049, 4224, 60, 8100, 4000))
    mbufs = port.receive(frames)
    assert contents(mbufs) == frames and any(attached(mbufs)) == (not tx)
    assert max(len(mbuf.segments) for mbuf in mbufs) >= 4 and driver_lines(rig.log()) == []
    assert contents(port.receive(frames[:1], trailer=4)) == [
        frames[0] + zlib.crc32(frames[0]).to_bytes(4, "little")]


@OURS
def test_a_pool_that_runs_out_inside_a_chain_loses_only_that_frame(rig):
    port = open_striding(rig).start(mtu=9000, rx=RxOffload.SCATTER, tx=TxOffload.MBUF_FAST_FREE)
    frames = numbered(3, (100, 9000, 1000))
    rig.shell.exhaust("main", 66)
    assert contents(port.receive(frames)) == frames[::2] and port.stats().rx_nombuf == 1


@OURS
def test_without_scatter_a_frame_longer_than_an_mbuf_is_an_error(rig):
    port = open_striding(rig).start()
    rig.interface().mtu = 9000
    frames = numbered(3, (2048, 2049, 60))
    assert contents(port.receive(frames)) == frames[::2] and port.stats().ierrors == 1


@OURS
@COMPRESSION
def test_queue_count_and_status_leave_fillers_out(rig, compress):
    port = open_striding(rig, SMALL, compress=compress).start(rx_size=512)
    for _ in range(5):
        assert port.rx_descriptor_status(0, 0) == RxDescriptor.AVAIL
        port.offer(numbered(41, (1514,)))
        for waiting in (41, 28, 15):
            assert port.rx_queue_count(0) == waiting
            assert [port.rx_descriptor_status(0, at) for at in (waiting - 1, waiting)] == [
                RxDescriptor.DONE, RxDescriptor.AVAIL]
            assert len(port.rx_burst(13)) == 13
        assert len(port.drain()) == 2
    assert port.rx_descriptor_status(0, 511) == RxDescriptor.UNAVAIL
    port.offer(numbered(41, (1514,)))
    port.rx_burst(5)
    port.dev_rx_queue_stop(0)
    assert port.xstats()["rx_discarded_packets"] == 36
    port.dev_rx_queue_start(0)
    assert_carries_traffic(port)


@OURS
def test_a_frame_wakes_an_armed_queue_and_the_monitor(rig):
    port = open_striding(rig).start(interrupts=["rxq"])
    port.watch_rx_interrupt(0, True)
    for _ in range(6):
        port.monitor(0)
        port.dev_rx_intr_enable(0)
        assert rig.shell.wait_for_rx_interrupts(0) == [] and rig.shell.monitor_would_sleep()
        port.offer(numbered(64))
        assert rig.shell.wait_for_rx_interrupts(5000) == [0] and not rig.shell.monitor_would_sleep()
        port.dev_rx_intr_disable(0)
        assert contents(port.drain()) == numbered(64)
    port.watch_rx_interrupt(0, False)


@on(driver="mlxq", card=("cx3", "cx4", "cx5"))
def test_a_port_without_strides_warns_and_has_plain_queues(rig, target):
    if (target.card, target.path) == ("cx5", "direct"):
        rig.launch().fault("no-capabilities")
    port = rig.open(TUNING).start()
    cause = "path=verbs" if target.path == "verbs" else "the card"
    assert f"mprq_en has no effect, because {cause} has no striding queues" in rig.log()
    assert not has_strides(port)
    assert_carries_traffic(port)


@BOTH
def test_strides_begin_at_rxqs_min_mprq_queues(rig, target):
    port = rig.open("mprq_en=1")
    rig.pool("large", size=8192)
    for queues in (11, 12):
        port.start(rx_queues=queues, rx_size=128, pool="large", rss=Rss.ALL)
        assert has_strides(port) == (queues == 12)
        assert sorted(contents(port.receive(flows("udp4", 60)))) == sorted(flows("udp4", 60))
        port.dev_stop()
    assert target.is_stock or rig.log().count("fewer Rx queues than rxqs_min_mprq") == 1


@OURS
def test_a_pool_of_pinned_buffers_keeps_the_whole_port_plain(rig):
    port = open_striding(rig).prepare(rx_queues=2)
    size = 4 << 20
    area = rig.shell.allocate(size, -1)
    port.setup_rx(1, pool=rig.pool("pinned", size=1024, pinned=(area, size)))
    port.dev_start()
    assert not has_strides(port) and "pinned buffers" in rig.log()
    assert_carries_traffic(port)
    rig.close_all()
    rig.free_pool("pinned")
    rig.shell.rte_free(area)


@OURS
@pytest.mark.parametrize("pci_id, devargs, size, shape", [
    (None, "mprq_log_stride_num=9", 256, "128 strides of 2048"),
    (None, "mprq_log_stride_num=99,mprq_log_stride_size=99", 8, "8 strides of 8192"),
    (None, "mprq_log_stride_num=1,mprq_log_stride_size=1", 1024, "256 strides of 64"),
    ("1015", "mprq_log_stride_num=6", 256, "512 strides of 2048"),
], ids=["short_ring", "large", "small", "cx4_lx"])
def test_a_shape_that_cannot_be_had_becomes_the_nearest(rig, pci_id, devargs, size, shape):
    port = open_striding(rig, devargs, pci_id=pci_id).start(rx_size=size)
    line, = driver_lines(rig.log())
    assert f"buffers of {shape} bytes" in line and has_strides(port)
    assert port.stream(numbered(9, SIZES), 2000, (8,)) == 2000


@OURS
def test_buffers_beyond_eals_memory_are_refused_with_the_fix(rig):
    port = open_striding(rig, "mprq_log_stride_size=13")
    port.configure()
    with refused(errno.ENOMEM, naming=["striding buffers", "fewer descriptors"]):
        port.setup_rx(size=32768)
    assert_carries_traffic(port.start())
