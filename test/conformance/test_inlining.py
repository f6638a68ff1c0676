"""Copying packets into send descriptors, multi-packet sends and Rx padding, by the stock keys."""

import pytest

from support.ethdev.constants import TxOffload
from support.ethdev.frames import numbered
from support.ethdev.port import packet, split

on = pytest.mark.on
pytestmark = on(family="mlx5", path=("direct", "stock"))

EVERY_SIZE = numbered(360, [*range(60, 419), 1514])
INLINING = "txqs_min_inline=0"
SETTINGS = [INLINING, f"{INLINING},txq_inline_mpw=128", f"{INLINING},txq_mpw_en=0",
            f"{INLINING},txq_mpw_en=0,txq_inline_max=400", "txq_mpw_en=0"]


def descriptor_bytes_each(rig, devargs, size, **settings):
    port = rig.open(devargs).start(**settings)
    before = rig.report()["descriptor_bytes"]["tx"]
    frames = numbered(32, (size,))
    assert port.send(frames) == frames
    rig.close_all()
    return (rig.report()["descriptor_bytes"]["tx"] - before) / len(frames)


@pytest.mark.parametrize("devargs", SETTINGS)
@pytest.mark.parametrize("offloads", [0, TxOffload.MBUF_FAST_FREE], ids=["plain", "fast_free"])
def test_inlined_data_meets_the_rings_end_at_every_offset(rig, devargs, offloads):
    port = rig.open(devargs).start(tx=offloads, tx_size=64)
    assert port.stream(EVERY_SIZE, 8000, (32, 5, 61), (32, 4, 12)) == 8000


@pytest.mark.parametrize("devargs", SETTINGS[:3])
def test_inlined_and_pointed_to_packets_mix_in_a_burst(rig, devargs):
    port = rig.open(devargs).start(tx=TxOffload.MULTI_SEGS, tx_size=64)
    frames = numbered(200, (60, 1200, 61, 62, 900, 250, 290))
    packets = [packet(*split(data, *((20, 30) if index % 3 == 0 else ())))
               for index, data in enumerate(frames)]
    assert port.send(packets) == frames


@on(driver="mlxq")
@pytest.mark.parametrize("devargs", [INLINING, f"{INLINING},txq_mpw_en=0"])
def test_an_mbuf_that_was_inlined_whole_is_freed_with_the_others(rig, devargs):
    port = rig.open(f"{devargs},tx_signal=0").start()
    frames = numbered(32, (60, 1400, 200))
    rig.pool("sent", size=64, cache=0)
    assert port.send([packet(data, pool="sent") for data in frames]) == frames
    assert rig.shell.in_use("sent") == 32
    port.tx_burst([])
    assert rig.shell.in_use("sent") == 0


@on(driver="mlxq")
@pytest.mark.parametrize("devargs", [INLINING, f"{INLINING},txq_mpw_en=0"])
def test_packets_that_were_inlined_whole_are_freed_without_a_completion(rig, devargs):
    port = rig.open(devargs).start(tx_size=1024)
    rig.pool("sent", size=128, cache=0)
    before = rig.report()["tx_completions"]
    frames = numbered(96)
    assert port.tx_burst([packet(data, pool="sent") for data in frames]) == len(frames)
    port.tx_burst([])
    assert rig.shell.in_use("sent") == 0
    rig.shell.scribble("sent")
    assert port.sent() == frames
    assert rig.report()["tx_completions"] == before


def test_inlining_starts_at_eight_queues(rig):
    assert descriptor_bytes_each(rig, "", 200, tx_queues=7) <= 64
    assert descriptor_bytes_each(rig, "", 200, tx_queues=8) > 200
    assert descriptor_bytes_each(rig, "txqs_min_inline=2", 200, tx_queues=2) > 200


@on(card=("cx5", "cx6"))
@pytest.mark.parametrize("devargs, longest", [("", 268), (",txq_inline_mpw=124", 124)])
def test_txq_inline_mpw_is_the_longest_packet_copied(rig, devargs, longest):
    assert descriptor_bytes_each(rig, INLINING + devargs, longest) > longest
    assert descriptor_bytes_each(rig, INLINING + devargs, longest + 64) <= 64


@pytest.mark.parametrize("devargs, longest", [("", 290), (",txq_inline_max=162", 162)])
def test_txq_inline_max_is_the_longest_packet_copied(rig, devargs, longest):
    devargs = f"{INLINING},txq_mpw_en=0{devargs}"
    assert descriptor_bytes_each(rig, devargs, longest) > longest
    assert descriptor_bytes_each(rig, devargs, longest + 64) <= 64


@on(card=("cx5", "cx6"))
def test_multi_packet_send_is_on_until_turned_off(rig):
    assert descriptor_bytes_each(rig, "", 64) < 24
    assert descriptor_bytes_each(rig, "txq_mpw_en=0", 64) == 64


@pytest.mark.parametrize("devargs, filler", [("", b"\xee"), ("rxq_pkt_pad_en=1", b"\0")])
def test_rx_padding_writes_to_the_end_of_the_cache_line(rig, devargs, filler):
    rig.shell.scribble("main")
    mbuf, = rig.open(devargs).start().receive(numbered(1, (70,)), trailer=58)
    assert mbuf.data == numbered(1, (70,))[0] + filler * 58
