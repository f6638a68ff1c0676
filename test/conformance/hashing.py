"""Predicts in software, with rte_softrss, where a frame lands."""

import functools

from scapy.layers.l2 import Ether

from support.ethdev.constants import Rss

SYMMETRIC_KEY = bytes.fromhex("6d5a") * 20
MICROSOFT_KEY = bytes.fromhex(
    "6d5a56da255b0ec24167253d43a38fb0d0ca2bcbae7b30b477cb2da38030f20c6a42b73bbeac01fa")


def chosen_ends(pair, source_only, destination_only):
    half = len(pair) // 2
    return pair[:half] if source_only else pair[half:] if destination_only else pair


@functools.cache
def hashed_fields(frame, types):
    """The addresses, and the ports if `types` covers the transport. Empty if nothing is hashed."""
    parsed = Ether(frame)
    for name, offset, size, any_ip, by_transport in (
            ("IP", 12, 8, Rss.ANY_IPV4, {"TCP": Rss.IPV4_TCP, "UDP": Rss.IPV4_UDP}),
            ("IPv6", 8, 32, Rss.ANY_IPV6, {"TCP": Rss.IPV6_TCP, "UDP": Rss.IPV6_UDP})):
        if name in parsed:
            addresses = chosen_ends(bytes(parsed[name])[offset:offset + size],
                                    types & Rss.L3_SRC_ONLY, types & Rss.L3_DST_ONLY)
            transport = parsed[name].payload
            if types & by_transport.get(transport.name, 0):
                return addresses + chosen_ends(bytes(transport)[:4], types & Rss.L4_SRC_ONLY,
                                               types & Rss.L4_DST_ONLY)
            return addresses if types & any_ip else b""
    return b""


def hashes(port, frames, key, types=Rss.ALL):
    fields = [hashed_fields(frame, types) for frame in frames]
    return port.shell.soft_rss(key, [each + bytes(-len(each) % 4) for each in fields])


def landings(port, frames):
    """The queue of each frame, or None where it did not arrive."""
    mbufs = port.receive(frames)
    queues = {mbuf.data: mbuf.queue for mbuf in mbufs}
    assert len(queues) == len(mbufs), "a frame arrived twice"
    assert set(queues) <= set(frames), "a frame was changed"
    return [queues.get(frame) for frame in frames]


def assert_spreads(port, frames, key, table, types=Rss.ALL):
    expected = [table[value % len(table)] for value in hashes(port, frames, key, types)]
    assert landings(port, frames) == expected
