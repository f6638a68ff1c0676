"""Compressed completions, and entries of every size."""

import pytest

from conformance.checks import assert_carries_traffic
from conformance.variants import VARIANTS, widest_variant
from support.ethdev.constants import Rss, RxOffload
from support.ethdev.frames import flows, frame, numbered
from support.ethdev.port import contents

on = pytest.mark.on

SAMPLES = numbered(5, (60, 64, 200, 61, 1514))
BURSTS = (32, 1, 7, 64, 3, 8, 9, 200)


def compressing(rig, longest, cqe_size=64, eal=(), devargs=""):
    return rig.open(devargs, compress=longest, eal=eal, env={"MLX5_CQE_SIZE": str(cqe_size)})


def runs_of_like_frames():
    """A card compresses only frames of a kind, so the kind changes now and then."""
    frames = []
    for kind, count in (("udp4", 19), ("tcp6", 9), ("arp", 3), ("tcp4", 40), ("icmp4", 1)):
        frames += [frame(kind, flow, 100 + flow) for flow in range(count)]
    return frames + [frame("udp4", flow, vlan=0x2000 + flow // 6) for flow in range(18)]


@on(card="cx5", path="direct")
@VARIANTS
@pytest.mark.parametrize("cqe_size", [64, 128])
def test_groups_of_every_length_span_bursts_of_any_size(rig, eal, cqe_size):
    port = compressing(rig, 1024, cqe_size, eal).start(rx_size=512)
    lengths = [*range(1, 70), 127, 128, 129, 255, 256]
    count = sum(lengths) * 20
    assert port.stream(SAMPLES, count, lengths, BURSTS) == count > 1 << 16
    assert rig.report()["compressed_groups"] > 20 * 60


@on(family="mlx5")
@pytest.mark.parametrize("longest", [2, 9, 32])
def test_groups_follow_one_another(rig, target, longest):
    port = compressing(rig, longest).start()
    assert port.stream(SAMPLES, 5000, (100, 31), (32, 8) if target.is_stock else BURSTS) == 5000
    assert (rig.report()["compressed_groups"] > 0) == (target.path != "verbs")


@on(family="mlx5", path=("direct", "stock"))
@VARIANTS
def test_plain_and_compressed_give_identical_mbufs(rig, eal):
    rig.launch(compress=32, eal=eal)
    results = []
    for devargs in ("rxq_cqe_comp_en=0", ""):
        assert rig.report()["compressed_groups"] == 0
        port = rig.open(devargs)
        port.start(rx_queues=2, rss=Rss.ALL,
                   rx=RxOffload.CHECKSUM | RxOffload.RSS_HASH | RxOffload.VLAN_STRIP)
        results.append([mbuf.meaning() for mbuf in port.receive(runs_of_like_frames(), size=12)])
        rig.close_all()
    assert rig.report()["compressed_groups"] > 0
    assert len(results[0]) == len(runs_of_like_frames())
    assert results[0] == results[1]


@on(family="mlx5", path=("direct", "stock"))
def test_a_stop_in_the_middle_of_a_group_leaves_no_trace(rig):
    port = compressing(rig, 32).start()
    port.offer(flows("udp4", 30))
    assert contents(port.rx_burst(4)) == flows("udp4", 4)
    port.dev_stop()
    port.dev_start()
    assert_carries_traffic(port)


@on(family="mlx5")
def test_128_byte_entries(rig):
    port = compressing(rig, 0, 128).start()
    assert port.stream(SAMPLES, 3000, (100, 31)) == 3000
    assert rig.report()["completion_bytes"]["rx"] >= 3000 * 64


@on(card="cx3")
@VARIANTS
def test_32_byte_entries(rig, eal):
    port = rig.open(cqe_size=32, eal=eal).start()
    assert port.stream(SAMPLES, 70_000, (100, 31), BURSTS) == 70_000
    assert rig.report()["completion_bytes"]["rx"] == 70_000 * 32


@on(driver="mlxq")
@VARIANTS
def test_the_burst_mode_names_the_path_and_variant(rig, target, eal):
    port = rig.open(eal=eal).start()
    variant = "portable" if eal else widest_variant()
    expected = f"verbs {variant}" if target.path == "verbs" else f"direct {target.family} {variant}"
    assert port.rx_burst_mode_get(0) == expected
    assert port.tx_burst_mode_get(0) == expected
