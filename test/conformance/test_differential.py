"""Every path and variant gets the same seeded traffic, and must agree with the portable one."""

import random

import pytest

from conformance.cards import EVERY_CARD
from conformance.variants import PORTABLE
from support.ethdev.constants import Rss, Rx, RxOffload, TxOffload
from support.ethdev.frames import BROADCAST, KINDS, OWN, STRANGER, frame
from support.ethdev.port import packet, split

COUNTERS = ("ipackets", "opackets", "ibytes", "obytes", "ierrors", "oerrors", "rx_q0_packets",
            "rx_q0_bytes", "tx_q0_packets", "tx_q0_bytes")
# Not a power of two from one to the next, so that every kind meets every size.
SIZES = (90, 91, 128, 577, 1514)


def traffic(chance):
    """Runs of like frames, which a card may compress."""
    frames = []
    while len(frames) < 100:
        kind, vlan = chance.choice(list(KINDS)), chance.choice([None, None, 5, 0xa007])
        dst = chance.choice([OWN] * 6 + [BROADCAST, STRANGER])
        for _ in range(chance.choice([1, 1, 2, 9, 30])):
            flow = chance.randrange(10)
            data = bytearray(frame(kind, flow, SIZES[flow % len(SIZES)], dst, vlan))
            if chance.random() < 0.05:
                data[chance.choice([28, -1])] ^= 1  # Spoils a checksum.
            frames.append(bytes(data))
    return frames


def run(rig, seed, /, devargs="", **launch):
    """The packets received, the frames sent and the counters."""
    chance = random.Random(seed)
    port = rig.open(devargs, **launch)
    chained = chance.random() < 0.5
    wanted = chance.choice([0, RxOffload.VLAN_STRIP]) | RxOffload.CHECKSUM | RxOffload.RSS_HASH
    port.start(rx_queues=2, rss=Rss.ALL, key=chance.randbytes(40), tx_size=64,
               rx=wanted & port.info().rx_offload_capa,
               tx=TxOffload.MULTI_SEGS if chained else TxOffload.MBUF_FAST_FREE)
    received, sent = [], []
    for _ in range(4):
        frames = traffic(chance)
        received += port.receive(frames, size=chance.choice([1, 5, 32, 64]))
        sent += port.send([packet(*split(data, *chance.choice([(), (), (14,), (7, 60)])))
                           if chained else data for data in frames])
    stats = port.stats_get() | port.xstats()
    rig.finish()
    return received, sent, {name: stats[name] for name in COUNTERS}


def known_to_verbs(mbuf):
    stripped = mbuf.flags & Rx.VLAN_STRIPPED
    return mbuf.queue, mbuf.data, mbuf.segments, stripped, stripped and mbuf.vlan_tci


@pytest.mark.on(path="direct")
@pytest.mark.parametrize("seed", [0, 1])
@EVERY_CARD  # Each card has seeds of its own.
def test_paths_and_variants_agree(rig, target, seed):
    seed += 2 * int(target.card[-1])
    received, *rest = run(rig, seed, eal=PORTABLE)
    assert len(received) > 200 and len(rest[0]) >= 400
    small_entries = {"cqe_size": 32} if target.card == "cx3" else {"env": {"MLX5_CQE_SIZE": "128"}}
    for launch in ({"eal": ()}, {"compress": 32, "eal": PORTABLE},
                   {"compress": 64, "seed": seed, **small_entries}):
        other, *other_rest = run(rig, seed, "txqs_min_inline=0" if seed % 2 else "", **launch)
        assert [mbuf.meaning() for mbuf in other] == [mbuf.meaning() for mbuf in received], launch
        assert other_rest == rest, launch
    rig.switch(path="verbs")
    for eal in ((), PORTABLE):
        other, *other_rest = run(rig, seed, eal=eal)
        assert list(map(known_to_verbs, other)) == list(map(known_to_verbs, received)), eal
        assert other_rest == rest, eal
