"""Patterns that only ConnectX-4 and later match, with frames that each must and must not select."""

import functools
from typing import NamedTuple

from scapy.layers.inet import ICMP
from scapy.layers.inet6 import ICMPv6EchoReply, ICMPv6EchoRequest
from scapy.layers.l2 import Dot1AD, Dot1Q

from support.ethdev.flow import item
from support.ethdev.frames import (OWN, build, esp, ether, frame, gre, ip, mpls, nvgre, tcp, udp,
                                   udp_tunnel, vxlan, vxlan_gpe)

TO_US = item("ETH", dst=OWN)
ETH, IPV4, IPV6, UDP, GRE = map(item, ("ETH", "IPV4", "IPV6", "UDP", "GRE"))
FRAGMENTS = {**item("IPV4", fragment=(1, 0x3fff)), "last": item("IPV4", fragment=0x3fff)["spec"]}
HAS_FRAG_EXT = 4
SYN, ACK = 0x02, 0x10
# net/mlx5 22.11 lets the other frames of the first two through, and refuses the rest.
BEYOND_STOCK = ("untagged_by_any_kind", "one_tag_only", "second_tag", "mpls", "ip_in_ip",
                "ipv6_in_ip")


class Case(NamedTuple):
    pattern: list
    matching: list
    others: list


def built(*headers):
    return [build(each) for each in headers]


def label(number):
    return item("MPLS", entry=(number << 12, 0xfffff000))


def vlan(number, **more):
    return item("VLAN", tci=(number, 0xfff), **more)


def tag_cases():
    def tags(*layers):
        return build(functools.reduce(lambda left, right: left / right, layers, ether())
                     / ip() / udp())

    plain, single = frame(), frame(vlan=5)
    double, service = tags(Dot1Q(vlan=5), Dot1Q(vlan=6)), tags(Dot1AD(vlan=5), Dot1Q(vlan=6))
    return {
        "untagged": Case([item("ETH", dst=OWN, has_vlan=(0, 1))], [plain], [single, double]),
        "untagged_by_any_kind": Case([item("ETH", dst=OWN, has_vlan=(0, 1))], [plain], [service]),
        "tagged": Case([item("ETH", dst=OWN, has_vlan=(1, 1))], [single, frame(vlan=0)], [plain]),
        "any_vlan": Case([TO_US, item("VLAN")], [single, frame(vlan=0)], [plain]),
        "service_tag": Case([item("ETH", dst=OWN, ether_type=0x88a8), vlan(5)], [service],
                            [single, tags(Dot1AD(vlan=6), Dot1Q(vlan=5))]),
        "more_tags": Case([TO_US, vlan(5, has_more_vlan=(1, 1))], [service], [single, plain]),
        "one_tag_only": Case([TO_US, vlan(5, has_more_vlan=(0, 1))], [single], [double, plain]),
        "second_tag": Case([TO_US, vlan(5), vlan(6), IPV4], [double, service],
                           [single, tags(Dot1Q(vlan=6), Dot1Q(vlan=5)),
                            tags(Dot1Q(vlan=5), Dot1Q(vlan=7))]),
    }


def network_cases():
    first, later = build(ether() / ip(flags="MF") / udp()), frame("fragment4")
    whole = [frame(), build(ether() / ip(flags="DF") / udp())]
    return {
        "ttl": Case([TO_US, item("IPV4", ttl=1, dst="10.2.0.2")], built(ether() / ip(ttl=1)),
                    [frame(), *built(ether() / ip(6, hlim=1), ether() / ip(ttl=1, dst="1.1.1.1"))]),
        "hop_limit": Case([TO_US, item("IPV6", hops=255, src="2001:db8::1:1",
                                       vtc_flow=(0x0b812345, 0x0fffffff))],
                          built(ether() / ip(6, hlim=255, tc=0xb8, fl=0x12345)),
                          built(ether() / ip(6, tc=0xb8, fl=0x12345),
                                ether() / ip(6, hlim=255, tc=0xb8),
                                ether() / ip(6, 1, hlim=255, tc=0xb8, fl=0x12345))),
        "fragments": Case([TO_US, FRAGMENTS], [first, later], whole),
        "whole_packets": Case([TO_US, item("IPV4", fragment=(0, 0x3fff))], whole, [first, later]),
        "ipv6_fragments": Case([TO_US, item("IPV6", extensions=(HAS_FRAG_EXT, HAS_FRAG_EXT))],
                               [frame("fragment6")], [frame("udp6"), later]),
        "whole_ipv6": Case([TO_US, item("IPV6", extensions=(0, HAS_FRAG_EXT))], [frame("udp6")],
                           [frame("fragment6")]),
        "fragment_header": Case([TO_US, IPV6, item("IPV6_FRAG_EXT", next_header=17)],
                                [frame("fragment6")], [frame("udp6")]),
    }


def transport_cases():
    return {
        "tcp_flags": Case([TO_US, IPV4, item("TCP", dport=20000, flags=(SYN, SYN | ACK))],
                          built(ether() / ip() / tcp(flags="S"), ether() / ip() / tcp(flags="SE")),
                          built(ether() / ip() / tcp(flags="SA"), ether() / ip() / udp(),
                                ether() / ip() / tcp(flags="S", dport=1))),
        "any_icmp": Case([TO_US, IPV4, item("ICMP")], [frame("icmp4")], [frame()]),
        "icmp": Case([TO_US, IPV4, item("ICMP", type=3, code=4)],
                     built(ether() / ip() / ICMP(type=3, code=4)),
                     built(ether() / ip() / ICMP(type=4, code=3), ether() / ip() / ICMP(type=3))),
        "icmp_echo": Case([TO_US, IPV4, item("ICMP", ident=0x102, sequence=0x304)],
                          built(ether() / ip() / ICMP(id=0x102, seq=0x304)),
                          built(ether() / ip() / ICMP(id=0x304, seq=0x102))),
        "icmp6": Case([TO_US, IPV6, item("ICMP6", type=128)],
                      built(ether() / ip(6) / ICMPv6EchoRequest()),
                      built(ether() / ip(6) / ICMPv6EchoReply(), ether() / ip() / ICMP(type=128))),
        "any_esp": Case([TO_US, IPV6, item("ESP")], [esp(1, 6)], [esp(1), frame("udp6")]),
        "spi": Case([TO_US, IPV4, item("ESP", spi=0x01020304)], [esp(0x01020304)],
                    [esp(0x04030201), frame()]),
    }


def tunnel_cases():
    web, other = ip() / tcp(dport=80), ip() / tcp(dport=81)
    to_web = [IPV4, item("TCP", dport=80)]
    in_gre = [TO_US, IPV4, GRE]
    return {
        "gre": Case([TO_US, IPV4, item("GRE", protocol=0x86dd)], built(gre() / ip(6)),
                    built(gre() / ip(), gre(6) / ip(6))),
        "in_gre": Case([*in_gre, *to_web], built(gre() / web, gre(key_present=1, key=1) / web),
                       built(gre() / other, ether() / web, nvgre() / ether() / web)),
        "gre_flags": Case([TO_US, IPV4, item("GRE", flags=(0x1000, 0xb000))],
                          built(gre(seqnum_present=1) / web),
                          built(gre() / web, gre(seqnum_present=1, key_present=1) / web)),
        "gre_key": Case([*in_gre, item("GRE_KEY", key=0x01020304)],
                        built(gre(key_present=1, key=0x01020304) / web,
                              gre(chksum_present=1, key_present=1, key=0x01020304) / web),
                        built(gre(key_present=1, key=0x04030201) / web, gre() / web)),
        "nvgre": Case([TO_US, IPV4, item("NVGRE", tni=0x123456), ETH, *to_web],
                      built(nvgre(0x123456) / ether() / web),
                      built(nvgre(0x563412) / ether() / web, nvgre(0x123456) / ether() / other)),
        "vxlan_gpe": Case([TO_US, IPV4, UDP, item("VXLAN_GPE", vni=0x123456), *to_web],
                          built(vxlan_gpe(1, 0x123456) / web),
                          built(vxlan_gpe(1) / web, vxlan_gpe(1, 0x123456) / other,
                                vxlan_gpe(3, 0x123456) / ether() / web)),
        "mpls": Case([TO_US, label(0x12345)], built(ether() / mpls(0x12345) / web),
                     built(ether() / mpls(7) / web, udp_tunnel(6635) / mpls(0x12345) / web)),
        "mpls_in_udp": Case([TO_US, IPV4, UDP, label(0x12345), *to_web],
                            built(udp_tunnel(6635) / mpls(0x12345) / web),
                            built(udp_tunnel(6635) / mpls(7) / web,
                                  udp_tunnel(6635) / mpls(0x12345) / other)),
        "mpls_in_gre": Case([*in_gre, label(0x12345)], built(gre() / mpls(0x12345) / web),
                            built(gre() / mpls(7) / web, gre() / web)),
        "mpls_and_ttl": Case([TO_US, item("IPV4", ttl=64), UDP, label(0x12345)],
                             built(udp_tunnel(6635) / mpls(0x12345) / web),
                             built(udp_tunnel(6635) / mpls(7) / web)),
        "ip_in_ip": Case([TO_US, IPV6, *to_web], built(ether() / ip(6) / web),
                         built(ether() / ip(6) / other, ether() / ip() / web, gre(6) / web)),
        "ipv6_in_ip": Case([TO_US, IPV4, IPV6], built(ether() / ip() / ip(6)),
                           built(ether() / ip() / web, gre() / ip(6))),
        "fields_in_vxlan": Case(
            [TO_US, IPV4, UDP, item("VXLAN", vni=0x123456), item("ETH", has_vlan=(0, 1)),
             item("IPV4", ttl=3), item("TCP", flags=(SYN, SYN))],
            built(vxlan(0x123456) / ether() / ip(ttl=3) / tcp(flags="S")),
            built(vxlan() / ether() / ip(ttl=3) / tcp(flags="S"),
                  vxlan(0x123456) / ether(vlan=1) / ip(ttl=3) / tcp(flags="S"),
                  vxlan(0x123456) / ether() / ip() / tcp(flags="S"),
                  vxlan(0x123456) / ether() / ip(ttl=3) / tcp())),
    }


@functools.cache
def cases():
    return tag_cases() | network_cases() | transport_cases() | tunnel_cases()
