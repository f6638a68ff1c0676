"""MTU, scattered Rx, chained Tx and the CRC."""

import errno
import struct
import zlib

import pytest

from conformance.checks import assert_carries_traffic, refused, warned
from support.ethdev.constants import DATA_ROOM, HEADROOM, RxOffload, TxOffload
from support.ethdev.frames import frame, numbered
from support.ethdev.port import contents, packet, split

on, needs = pytest.mark.on, pytest.mark.needs

JUMBO = {"mtu": 9000, "rx": RxOffload.SCATTER, "tx": TxOffload.MULTI_SEGS}
AROUND_THE_EDGES = (60, 2047, 2048, 2049, 64, 4096, 4224, 4225, 9014, 6000, 1500)


def with_crc(data):
    return data + struct.pack("<I", zlib.crc32(data))


def test_jumbo_frames_fit_large_mbufs_without_scatter(port, rig):
    pool = rig.pool("large", size=512, data_room=HEADROOM + 9216)
    port.start(mtu=9000, pool=pool, rx_size=64)
    frames = numbered(6, (9014, 60, 5000))
    mbufs = port.receive(frames)
    assert contents(mbufs) == frames and all(len(mbuf.segments) == 1 for mbuf in mbufs)
    assert port.send([packet(each, pool=pool) for each in frames]) == frames


@on(family="mlx5")
def test_a_jumbo_mtu_without_scatter_is_refused_with_both_sizes(port):
    port.configure(mtu=9000)
    with refused(errno.EINVAL, naming=[9000, DATA_ROOM]):
        port.setup_rx()
    assert_carries_traffic(port.start(**JUMBO))


@needs("Scattered Rx")
def test_scattered_frames_arrive_whole(port):
    frames = numbered(22, AROUND_THE_EDGES)
    mbufs = port.start(**JUMBO, rx_size=512).receive(frames, size=4)
    assert contents(mbufs) == frames
    for mbuf in mbufs:
        assert (len(mbuf.segments) == 1) == (len(mbuf.data) <= DATA_ROOM)
        assert all(mbuf.segments) and mbuf.headroom == HEADROOM


@needs("Scattered Rx", "Chained Tx")
@pytest.mark.parametrize("compress", [0, 16])
def test_scattered_frames_are_forwarded_as_chains(rig, compress):
    port = rig.open(compress=compress).start(**JUMBO)
    assert port.stream(numbered(11, AROUND_THE_EDGES), 3000, (16, 3), (32, 1, 5)) == 3000


@needs("Scattered Rx")
def test_small_mbufs_hold_ordinary_frames_in_pieces(port, rig):
    port.start(rx=RxOffload.SCATTER, pool=rig.pool("small", data_room=HEADROOM + 256))
    frames = numbered(12, (256, 257, 1514, 60))
    assert contents(port.receive(frames)) == frames


def test_set_mtu_moves_the_limit(port, rig):
    port.start(pool=rig.pool("large", size=512, data_room=HEADROOM + 4096), rx_size=64)
    for mtu in (4000, 1000, 1500):
        port.dev_stop()
        port.dev_set_mtu(mtu)
        port.dev_start()
        assert (port.dev_get_mtu(), rig.interface().mtu) == (mtu, mtu)
        fitting = [frame(size=mtu + 14), frame(size=mtu + 18, vlan=5)]
        assert contents(port.receive([frame(size=mtu + 40), *fitting])) == fitting


def test_the_mtu_of_a_running_port_can_grow_into_its_buffers(port):
    port.start().dev_set_mtu(2000)
    assert contents(port.receive([frame(size=2014)])) == [frame(size=2014)]


@pytest.mark.parametrize("when", ["configure", "before_start", "running"])
def test_a_port_whose_mtu_outgrows_its_mbufs_runs_and_counts_what_does_not_fit(port, rig, when):
    with warned(rig, f"up to {DATA_ROOM} bytes", "MTU 9000", "scatter"):
        # net/mlx5, and so mlxq on its cards, refuses a queue's set-up at that MTU.
        port.prepare(mtu=9000 * (when == "configure" and rig.target.family == "mlx4"))
        if when == "running":
            port.dev_start()
        port.dev_set_mtu(9000)
        port.dev_start()
    frames = numbered(12, (100, DATA_ROOM + 1, DATA_ROOM, 9014))
    assert contents(port.receive(frames)) == frames[::2]
    assert (port.stats().ierrors, rig.interface().mtu) == (6, 9000)


@on(driver="mlxq")
def test_an_mtu_that_needs_more_segments_takes_a_restart(port):
    port.start(rx=RxOffload.SCATTER)
    with warned(port.rig, "stop and start the port"):
        port.dev_set_mtu(9000)
    assert (port.receive([frame(size=9014)]), port.stats().ierrors) == ([], 1)
    port.dev_stop()
    port.dev_start()
    assert contents(port.receive([frame(size=9014)])) == [frame(size=9014)]


def test_a_frame_longer_than_its_buffer_is_counted_and_the_next_is_right(port, rig):
    port.start()
    rig.interface().mtu = 9000
    frames = numbered(24, (100, 4000, 200, 300))
    assert contents(port.receive(frames)) == [each for each in frames if len(each) < 4000]
    assert (port.stats().ipackets, port.stats().ierrors) == (18, 6)
    assert port.stream(numbered(3), 1000) == 1000


@needs("Chained Tx")
def test_chains_of_any_shape_are_gathered(port):
    port.start(tx=TxOffload.MULTI_SEGS, tx_size=64)
    shapes = [(18,), (19, 1), (64,), (100, 100, 100), (40,) * 7, (400,), ()]
    frames = numbered(140, (500, 501, 1514))
    assert port.send([packet(*split(data, *shapes[index % len(shapes)]))
                      for index, data in enumerate(frames)]) == frames


@needs("Chained Tx")
def test_the_card_finds_no_stale_descriptor_where_a_long_one_ended(port):
    """One at a time for several laps, so that the card looks at what follows each."""
    port.start(tx=TxOffload.MULTI_SEGS, tx_size=64)
    for index, data in enumerate(numbered(400, (500,))):
        assert port.send([packet(*split(data, *(40,) * (index % 7)))]) == [data]


@needs("Chained Tx")
def test_a_short_first_segment_is_gathered(port):
    port.start(tx=TxOffload.MULTI_SEGS)
    shapes = [(length,) for length in range(1, 20)] + [(1, 1, 1, 1), (6, 6, 2, 3)]
    frames = numbered(len(shapes), (80,))
    packets = [packet(*split(data, *shape)) for data, shape in zip(frames, shapes)]
    assert port.send(packets) == frames


@needs("Chained Tx")
def test_empty_segments_are_skipped(port):
    port.start(tx=TxOffload.MULTI_SEGS)
    data, = numbered(1, (100,))
    packets = [packet(data[:30], b"", data[30:]), packet(data, b""), packet(b"", data)]
    assert port.send(packets) == [data] * 3


@on(driver="mlxq")
@pytest.mark.parametrize("devargs", ["", "txqs_min_inline=0"])
def test_a_chain_past_the_limit_is_refused_and_wedges_nothing(rig, devargs):
    port = rig.open(devargs).start(tx=TxOffload.MULTI_SEGS)
    before, long, after = numbered(3, (1500,))
    chain = packet(*split(long, *[10] * port.info().tx_desc_lim["nb_mtu_seg_max"]))
    assert port.tx_prepared([before, chain, after]) == (1, errno.EINVAL)
    assert port.sent() == [before]
    assert port.tx_burst([before, packet(*split(long, *[10] * 140)), after]) == 3
    assert port.sent() == [before, after]
    assert port.stats().oerrors == 1


@needs("Keeping the CRC")
def test_the_crc_follows_the_frame(port):
    frames = numbered(12, (60, 61, 1514))
    mbufs = port.start(rx=RxOffload.KEEP_CRC).receive(frames, trailer=4)
    assert contents(mbufs) == list(map(with_crc, frames))
    assert port.stats().ibytes == sum(map(len, frames))


@needs("Keeping the CRC", "Scattered Rx")
def test_a_crc_that_straddles_two_segments_leaves_the_frame_whole(port):
    port.start(mtu=9000, rx=RxOffload.KEEP_CRC | RxOffload.SCATTER)
    frames = numbered(8, range(DATA_ROOM - 5, DATA_ROOM + 3))
    assert contents(port.receive(frames)) == frames
