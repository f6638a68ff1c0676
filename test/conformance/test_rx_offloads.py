"""Checksum flags, packet types, VLAN strip and timestamps."""

import pytest
from scapy.layers.inet import IPOption_NOP

from conformance.cards import EACH_FAMILY
from conformance.variants import VARIANTS
from support.ethdev.constants import Ptype, Rx, RxOffload, TxOffload
from support.ethdev.flow import item, queue, rule
from support.ethdev.frames import (KINDS, build, ether, frame, ip, mixed, numbered, tagged, tcp,
                                   udp, vxlan)
from support.ethdev.port import contents

on, needs = pytest.mark.on, pytest.mark.needs
pytestmark = EACH_FAMILY

IPV4 = Ptype.L2_ETHER | Ptype.L3_IPV4_EXT_UNKNOWN
IPV6 = Ptype.L2_ETHER | Ptype.L3_IPV6_EXT_UNKNOWN
PACKET_TYPES = {"udp4": IPV4 | Ptype.L4_UDP, "tcp4": IPV4 | Ptype.L4_TCP,
                "icmp4": IPV4 | Ptype.L4_NONFRAG, "fragment4": IPV4 | Ptype.L4_FRAG,
                "udp6": IPV6 | Ptype.L4_UDP, "tcp6": IPV6 | Ptype.L4_TCP,
                "other6": IPV6 | Ptype.L4_NONFRAG, "fragment6": IPV6 | Ptype.L4_FRAG,
                "arp": Ptype.L2_ETHER}
INNER_LAYERS = 0xff00000
STRIPPED = Rx.VLAN | Rx.VLAN_STRIPPED


def checksum_flags(port, frames):
    """Each frame comes nine times, so that it falls in every lane of a vector, and in a tail."""
    mbufs = port.receive(frames * 9)
    assert contents(mbufs) == frames * 9
    flags = [mbuf.flags & (Rx.GOOD | Rx.BAD) for mbuf in mbufs]
    assert flags == flags[:len(frames)] * 9
    return flags[:len(frames)]


def tunnelled(inner):
    return build(vxlan() / ether() / inner)


@needs("Rx checksums")
def test_right_checksums_are_flagged_good(port):
    port.start(rx=RxOffload.CHECKSUM)
    frames = [frame("udp4"), frame("tcp4", size=1514), frame("tcp4", vlan=7),
              frame("udp4", size=61), build(ether() / ip(options=[IPOption_NOP()] * 4) / tcp())]
    assert checksum_flags(port, frames) == [Rx.GOOD] * 5
    for flags in checksum_flags(port, [frame("udp6"), frame("tcp6")]):
        assert flags & ~Rx.IP_CKSUM_GOOD == Rx.L4_CKSUM_GOOD


@needs("Rx checksums")
def test_wrong_checksums_are_never_flagged_good(port):
    port.start(rx=RxOffload.CHECKSUM)
    header, = checksum_flags(port, [build(ether() / ip(chksum=1) / udp())])
    assert not header & Rx.IP_CKSUM_GOOD
    spoiled = [build(ether() / ip(version) / layer(chksum=1))
               for version in (4, 6) for layer in (udp, tcp)]
    flags = checksum_flags(port, spoiled)
    assert not any(each & (Rx.L4_CKSUM_GOOD | Rx.IP_CKSUM_BAD) for each in flags)


@needs("Rx checksums")
def test_what_has_no_checksum_is_left_unknown(port):
    port.start(rx=RxOffload.CHECKSUM)
    assert checksum_flags(port, [frame("arp"), *numbered(1)]) == [0, 0]
    kinds = ("icmp4", "fragment4", "other6", "fragment6")
    assert not any(flags & ~Rx.IP_CKSUM_GOOD
                   for flags in checksum_flags(port, [frame(kind) for kind in kinds]))


@needs("Rx checksums")
@pytest.mark.parametrize("tx", [0, TxOffload.OUTER_IPV4_CKSUM], ids=["plain", "tunnel_offloads"])
def test_a_tunnels_flags_vouch_for_the_layers_that_its_type_names(port, tx):
    port.start(rx=RxOffload.CHECKSUM, tx=tx)
    looks_inside = bool(port.receive([tunnelled(ip() / tcp())])[0].packet_type & INNER_LAYERS)
    right, wrong_transport, wrong_header = checksum_flags(
        port, [tunnelled(ip() / tcp()), tunnelled(ip() / tcp(chksum=1)),
               tunnelled(ip(chksum=1) / tcp())])
    assert right == Rx.GOOD
    assert bool(wrong_transport & Rx.L4_CKSUM_GOOD) != looks_inside
    assert bool(wrong_header & Rx.IP_CKSUM_GOOD) != looks_inside


@needs("Rx checksums")
@on(family="mlx5")
@pytest.mark.linux
def test_a_tunnel_is_plain_udp_to_a_program_that_asked_for_nothing_more(port):
    wrong = vxlan() / ether() / ip() / tcp()
    wrong["UDP"].chksum = 1
    mbuf, = port.start(rx=RxOffload.CHECKSUM).receive([build(wrong)])
    assert (mbuf.packet_type, mbuf.flags & Rx.GOOD) == (IPV4 | Ptype.L4_UDP, Rx.IP_CKSUM_GOOD)


@needs("Packet types")
@VARIANTS
def test_packet_types(rig, target, eal):
    port = rig.open(eal=() if target.is_stock else eal).start()
    assert [mbuf.packet_type for mbuf in port.receive(mixed(81))] == [
        PACKET_TYPES[kind] for kind in KINDS] * 9


@needs("Packet types")
@pytest.mark.parametrize("asked_by", ["rule", "offloads"])
def test_a_tunnels_packet_type_describes_both_layers(port, target, asked_by):
    port.start(rx=RxOffload.CHECKSUM, tx=TxOffload.OUTER_IPV4_CKSUM * (asked_by == "offloads"))
    if asked_by == "rule" and target.family == "mlx5":  # A ConnectX-3 Pro needs no asking.
        port.create(rule([item(name) for name in ("ETH", "IPV4", "UDP", "VXLAN")], queue(0)))
    first, second = port.receive([tunnelled(ip(4) / tcp()), tunnelled(ip(6) / udp())])
    assert first.packet_type & INNER_LAYERS == Ptype.INNER_L3_IPV4_EXT_UNKNOWN | Ptype.INNER_L4_TCP
    assert second.packet_type & INNER_LAYERS == Ptype.INNER_L3_IPV6_EXT_UNKNOWN | Ptype.INNER_L4_UDP
    assert first.packet_type & 0xff == second.packet_type & 0xff == IPV4


def test_every_packet_type_that_is_reported_is_listed(port):
    port.start(rx=RxOffload.CHECKSUM & port.info().rx_offload_capa,
               tx=TxOffload.OUTER_IPV4_CKSUM & port.info().tx_offload_capa)
    frames = mixed(9) + [tunnelled(make(0)) for kind, make in KINDS.items() if kind != "arp"]
    mbufs = port.receive(frames)
    assert contents(mbufs) == frames
    reported = {mbuf.packet_type & 0xf << shift for mbuf in mbufs for shift in range(0, 28, 4)}
    assert reported - {0} <= set(port.supported_packet_types())


@needs("Packet types")
def test_packet_types_can_be_declined(port):
    port.prepare().set_packet_types(0)
    port.dev_start()
    assert contents(port.receive(mixed(9))) == mixed(9)


def test_tags_stay_unless_stripping_is_asked_for(port):
    frames = [frame(vlan=0x6005), frame()]
    mbufs = port.start().receive(frames)
    assert contents(mbufs) == frames
    assert not any(mbuf.flags & Rx.VLAN_STRIPPED for mbuf in mbufs)


@needs("VLAN strip")
def test_vlan_strip_moves_the_tag_into_the_mbuf(port):
    tags = [1, None, 0xe064, 0x1fff, None, None, 0] * 5
    plain = numbered(len(tags), (60, 200, 1514))
    port.start(rx=RxOffload.VLAN_STRIP)
    mbufs = port.receive([data if tci is None else tagged(data, tci)
                          for data, tci in zip(plain, tags)])
    assert contents(mbufs) == plain
    assert [mbuf.meaning().vlan_tci for mbuf in mbufs] == tags
    assert [mbuf.flags & STRIPPED for mbuf in mbufs] == [
        0 if tci is None else STRIPPED for tci in tags]


@needs("VLAN strip")
def test_vlan_strip_takes_only_the_outer_tag(port):
    mbuf, = port.start(rx=RxOffload.VLAN_STRIP).receive([tagged(frame(vlan=9), 0x2003)])
    assert (mbuf.data, mbuf.vlan_tci) == (frame(vlan=9), 0x2003)


@needs("VLAN strip", "Scattered Rx")
def test_vlan_strip_works_on_scattered_frames(port):
    port.start(mtu=9000, rx=RxOffload.VLAN_STRIP | RxOffload.SCATTER)
    plain = numbered(6, (9014, 2044, 2045, 2048, 2049, 60))
    mbufs = port.receive([tagged(data, 77) for data in plain])
    assert [(mbuf.data, mbuf.vlan_tci) for mbuf in mbufs] == [(data, 77) for data in plain]


@needs("VLAN strip")
@pytest.mark.parametrize("scope", ["port", "queue"])
def test_vlan_strip_can_be_switched_while_running(port, scope):
    port.start()
    plain, = numbered(1)
    for strip in (1, 0, 1):
        if scope == "port":
            port.dev_set_vlan_offload(strip)
        else:
            port.dev_set_vlan_strip_on_queue(0, strip)
        assert contents(port.receive([tagged(plain, 5)])) == [plain if strip else tagged(plain, 5)]


@needs("Rx timestamps")
@pytest.mark.parametrize("compress", [0, 16])
def test_timestamps_lie_between_two_readings_of_the_clock(rig, compress):
    port = rig.open(compress=compress).start(rx=RxOffload.TIMESTAMP)
    times = [port.read_clock()]
    for count in (1, 20):
        times += [mbuf.timestamp for mbuf in port.receive(numbered(count))]
        times.append(port.read_clock())
    assert len(times) == 24 and times == sorted(times) and times[0] < times[-1]


def test_there_is_no_timestamp_unless_asked_for(port):
    assert [mbuf.timestamp for mbuf in port.start().receive(numbered(8))] == [None] * 8
