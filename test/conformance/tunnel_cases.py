"""Packets in tunnels other than VXLAN, and the frames that Scapy says they must become."""

import struct
from typing import Callable, NamedTuple

from scapy.contrib.geneve import GENEVE
from scapy.contrib.gtp import GTP_U_Header
from scapy.layers.inet import UDP
from scapy.layers.l2 import GRE

from support.ethdev.constants import Tx, TxOffload
from support.ethdev.frames import ether, ip, mpls, noise, tcp, udp
from support.ethdev.port import packet, split

OFFLOADS = (TxOffload.CHECKSUM | TxOffload.OUTER_IPV4_CKSUM | TxOffload.TCP_TSO
            | TxOffload.GRE_TNL_TSO | TxOffload.GENEVE_TNL_TSO | TxOffload.IP_TNL_TSO
            | TxOffload.UDP_TNL_TSO | TxOffload.MULTI_SEGS | TxOffload.VLAN_INSERT)


class Tunnel(NamedTuple):
    flag: Tx
    wrap: Callable  # From the outer IP header and the inner IP version, to all before the inner IP.


def in_udp(outer, dport):
    return outer / UDP(sport=49999, dport=dport, chksum=0)


def gpe_header(version):
    return struct.pack("!BxxBI", 0x0c, 1 if version == 4 else 2, 42 << 8)


GENEVE_OPTION = bytes.fromhex("0102800100000007")
TUNNELS = {
    "gre": Tunnel(Tx.TUNNEL_GRE, lambda outer, _: outer / GRE()),
    "nvgre": Tunnel(Tx.TUNNEL_GRE,
                    lambda outer, _: outer / GRE(key_present=1, key=42, proto=0x6558) / ether()),
    "geneve": Tunnel(Tx.TUNNEL_GENEVE, lambda outer, _: in_udp(outer, 6081) / (
        bytes(GENEVE(vni=42, proto=0x6558, optionlen=2)) + GENEVE_OPTION) / ether()),
    "any_ip": Tunnel(Tx.TUNNEL_IP, lambda outer, _: outer),
    "any_udp": Tunnel(Tx.TUNNEL_UDP, lambda outer, _: in_udp(outer, 9999) / noise(26)),
    "ip_in_ip": Tunnel(Tx.TUNNEL_IPIP, lambda outer, _: outer),
    "vxlan_gpe": Tunnel(Tx.TUNNEL_VXLAN_GPE,
                        lambda outer, version: in_udp(outer, 4790) / gpe_header(version)),
    "mpls_in_udp": Tunnel(Tx.TUNNEL_MPLSINUDP, lambda outer, _: in_udp(outer, 6635) / mpls(9)),
    "gtp": Tunnel(Tx.TUNNEL_GTP, lambda outer, _: in_udp(outer, 2152) / GTP_U_Header(teid=42)),
}


def network(version, flow, **ipv4_fields):
    return ip(version, flow, **(ipv4_fields if version == 4 else {}))


def headers(name, outer, inner, **ipv4_fields):
    """All before the inner TCP or UDP header."""
    return (TUNNELS[name].wrap(ether() / network(outer, 99, **ipv4_fields), inner)
            / network(inner, 0, **ipv4_fields))


def metadata(name, outer, inner, flags):
    lengths = {"outer_l2_len": 14, "outer_l3_len": len(ip(outer)), "l3_len": len(ip(inner))}
    flags |= Tx.IPV4 | Tx.IP_CKSUM if inner == 4 else Tx.IPV6
    flags |= Tx.OUTER_IPV4 | Tx.OUTER_IP_CKSUM if outer == 4 else Tx.OUTER_IPV6
    return {**lengths, "l2_len": len(headers(name, outer, inner)) - sum(lengths.values()),
            "flags": flags | TUNNELS[name].flag}


def checksum_case(name, outer, inner, layer=udp, size=101):
    flag = Tx.UDP_CKSUM if layer is udp else Tx.TCP_CKSUM
    blank = headers(name, outer, inner, chksum=0) / layer(chksum=0) / noise(size)
    return (packet(bytes(blank), **metadata(name, outer, inner, flag)),
            [bytes(headers(name, outer, inner) / layer() / noise(size))])


def tso_case(name, outer, inner, size, mss=500, lengths=()):
    payload = noise(size)
    whole = bytes(headers(name, outer, inner, chksum=0) / tcp(flags="CPA", chksum=0) / payload)
    frames = []
    for index, at in enumerate(range(0, size, mss)):
        flags = "C" * (at == 0) + "P" * (at + mss >= size) + "A"
        frames.append(bytes(headers(name, outer, inner, id=1 + index)
                            / tcp(seq=1000 + at, flags=flags) / payload[at:at + mss]))
    return (packet(*split(whole, *lengths), l4_len=20, tso_segsz=mss,
                   **metadata(name, outer, inner, Tx.TCP_SEG | Tx.TCP_CKSUM)), frames)


def every_case(name):
    return [checksum_case(name, 4, 4), checksum_case(name, 4, 6, tcp), checksum_case(name, 6, 6),
            checksum_case(name, 6, 4, tcp), tso_case(name, 4, 4, 1201, lengths=[400, 700]),
            tso_case(name, 6, 6, 1000), tso_case(name, 4, 6, 300)]
