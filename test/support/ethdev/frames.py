"""Frames for the tests. Scapy builds them, so its checksums are the right answers."""

import functools
import ipaddress
import random
import struct

from scapy.contrib.mpls import MPLS
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.inet6 import IPv6, IPv6ExtHdrFragment
from scapy.layers.ipsec import ESP
from scapy.layers.l2 import ARP, GRE, Dot1Q, Ether
from scapy.layers.vxlan import VXLAN

from ..sim import mac_address

OWN = mac_address()
PEER = "02:00:00:00:aa:01"
STRANGER = "02:00:00:00:bb:01"
BROADCAST = "ff:ff:ff:ff:ff:ff"
GROUP = "01:00:5e:00:00:fb"
IPV6_GROUP = "33:33:00:00:00:fb"
MIN_FRAME = 60
EXPERIMENTAL_PROTOCOL = 253


def ether(dst=OWN, vlan=None, src=PEER):
    """`vlan` is the whole tag control word."""
    header = Ether(dst=dst, src=src)
    if vlan is None:
        return header
    return header / Dot1Q(prio=vlan >> 13, id=vlan >> 12 & 1, vlan=vlan & 0xfff)


def ip(version=4, flow=0, **fields):
    """Each `flow` has its own addresses."""
    offset = flow * 40503 % 65521
    if version == 4:
        source = ipaddress.ip_address("10.1.0.1") + offset
        return IP(**{"src": str(source), "dst": "10.2.0.2", **fields})
    source = ipaddress.ip_address("2001:db8::1:1") + offset
    return IPv6(**{"src": str(source), "dst": "2001:db8::2:2", **fields})


def udp(flow=0, **fields):
    return UDP(**{"sport": 10000 + flow * 7, "dport": 20000, **fields})


def tcp(flow=0, **fields):
    return TCP(**{"sport": 10000 + flow * 7, "dport": 20000, "flags": "A", "seq": 1000, **fields})


def vxlan(vni=42, version=4):
    """The outer headers."""
    return ether() / ip(version, 99) / UDP(sport=49999, dport=4789, chksum=0) / VXLAN(flags=8,
                                                                                      vni=vni)


def udp_tunnel(dport, version=4):
    return ether() / ip(version, 99) / UDP(sport=49999, dport=dport, chksum=0)


def gre(version=4, **fields):
    return ether() / ip(version, 99) / GRE(**fields)


def nvgre(tni=42, version=4):
    return gre(version, key_present=1, key=tni << 8, proto=0x6558)


def vxlan_gpe(protocol, vni=42, version=4):
    """`protocol` is 1 for IPv4, 2 for IPv6 and 3 for Ethernet."""
    return udp_tunnel(4790, version) / struct.pack("!BxxBI", 0x0c, protocol, vni << 8)


def mpls(label):
    return MPLS(label=label, s=1, ttl=9)


def esp(spi, version=4, flow=0):
    return build(ether() / ip(version, flow) / ESP(spi=spi, seq=1))


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def build(headers, size=None, seed=0):
    """The frame, with a payload that brings it to `size` bytes, or else with 32 bytes or so."""
    length = len(headers)
    return bytes(headers / noise((size or max(MIN_FRAME, length + 32)) - length, seed))


KINDS = {
    "udp4": lambda flow: ip(4, flow) / udp(flow),
    "tcp4": lambda flow: ip(4, flow) / tcp(flow),
    "icmp4": lambda flow: ip(4, flow) / ICMP(),
    "fragment4": lambda flow: ip(4, flow, proto=17, frag=8),
    "udp6": lambda flow: ip(6, flow) / udp(flow),
    "tcp6": lambda flow: ip(6, flow) / tcp(flow),
    "other6": lambda flow: ip(6, flow, nh=EXPERIMENTAL_PROTOCOL),
    "fragment6": lambda flow: ip(6, flow) / IPv6ExtHdrFragment(nh=17, offset=8),
    "arp": lambda flow: ARP(hwsrc=PEER, psrc="10.1.0.1", pdst=f"10.2.0.{flow % 250 + 1}"),
}


@functools.cache
def frame(kind="udp4", flow=0, size=None, dst=OWN, vlan=None):
    return build(ether(dst, vlan) / KINDS[kind](flow), size, flow)


def flows(kind, count):
    return [frame(kind, flow) for flow in range(count)]


def mixed(count):
    """Every kind in turn."""
    kinds = list(KINDS)
    return [frame(kinds[index % len(kinds)], index) for index in range(count)]


def numbered(count, sizes=(64,), first=0):
    """Frames that all differ, of these sizes in turn. They are not IP, so they cost no parsing."""
    header = bytes.fromhex((OWN + PEER).replace(":", "") + "88b5")
    return [(header + struct.pack("!I", number) + noise(size, number))[:size]
            for number in range(first, first + count) for size in [sizes[number % len(sizes)]]]


def padded(data):
    return data.ljust(MIN_FRAME, b"\0")


def tagged(data, tci):
    return data[:12] + struct.pack("!HH", 0x8100, tci) + data[12:]
