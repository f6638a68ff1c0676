"""Predicts in software, with rte_softrss, where a frame lands."""

import functools

from scapy.layers.l2 import Ether

from support.ethdev.constants import Rss

SYMMETRIC_KEY = bytes.fromhex("6d5a") * 20
MICROSOFT_KEY = bytes.fromhex(
    "6d5a56da255b0ec24167253d43a38fb0d0ca2bcbae7b30b477cb2da38030f20c6a42b73bbeac01fa")


@functools.cache
def hashed_fields(frame, types):
    """The addresses, and the ports if `types` covers the transport. Empty if nothing is hashed."""
    parsed = Ether(frame)
    for name, offset, size, any_ip, by_transport in (
            ("IP", 12, 8, Rss.ANY_IPV4, {"TCP": Rss.IPV4_TCP, "UDP": Rss.IPV4_UDP}),
            ("IPv6", 8, 32, Rss.ANY_IPV6, {"TCP": Rss.IPV6_TCP, "UDP": Rss.IPV6_UDP})):
        if name in parsed:
            addresses = bytes(parsed[name])[offset:offset + size]
            transport = parsed[name].payload
            if types & by_transport.get(transport.name, 0):
                return addresses + bytes(transport)[:4]
            return addresses if types & any_ip else b""
    return b""


def hashes(port, frames, key, types=Rss.ALL):
    return port.shell.soft_rss(key, [hashed_fields(frame, types) for frame in frames])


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
