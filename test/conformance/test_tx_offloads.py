"""Checksums, TSO, VLAN insertion and tx_prepare. Scapy builds what must appear on the wire."""

import errno
import random

import pytest
from scapy.layers.inet import IPOption_NOP

from support.ethdev.constants import Tx, TxOffload
from support.ethdev.frames import build, ether, frame, ip, noise, numbered, tagged, tcp, udp, vxlan
from support.ethdev.port import packet, split

on, needs = pytest.mark.on, pytest.mark.needs

INLINING = pytest.mark.parametrize("devargs", ["", "txqs_min_inline=0"], ids=["default", "inlined"])
TSO = TxOffload.CHECKSUM | TxOffload.TCP_TSO | TxOffload.MULTI_SEGS
VXLAN_HEADERS = 8 + 8 + 14
TCP_OPTIONS = [("NOP", None), ("NOP", None), ("Timestamp", (1, 2))]


def open_port(rig, devargs):
    return rig.open("" if rig.target.is_stock and rig.target.card == "cx3" else devargs)


def network_request(version):
    return ({"flags": Tx.IPV4 | Tx.IP_CKSUM, "l2_len": 14, "l3_len": 20} if version == 4
            else {"flags": Tx.IPV6, "l2_len": 14, "l3_len": 40})


def request(version, flags, outer=None, **more):
    """The mbuf's metadata. `outer` is the IP version of a VXLAN tunnel around the packet."""
    metadata = network_request(version)
    metadata["flags"] |= flags
    if outer:
        metadata["flags"] |= Tx.TUNNEL_VXLAN | (
            Tx.OUTER_IPV4 | Tx.OUTER_IP_CKSUM if outer == 4 else Tx.OUTER_IPV6)
        metadata.update(outer_l2_len=14, outer_l3_len=20 if outer == 4 else 40,
                        l2_len=VXLAN_HEADERS)
    return {**metadata, **more}


def link_layer(outer, **fields):
    if not outer:
        return ether()
    headers = vxlan(version=outer)
    if outer == 4:
        for name, value in fields.items():
            setattr(headers["IP"], name, value)
    return headers / ether()


def unsummed(version):
    return ip(version, **({"chksum": 0} if version == 4 else {}))


def checksum_cases(outer=None):
    """Pairs of a packet without checksums and the frame that it must become."""
    for size in (150, 151, 1400):
        for version in (4, 6):
            for layer, flag in ((udp, Tx.UDP_CKSUM), (tcp, Tx.TCP_CKSUM)):
                blank = link_layer(outer, chksum=0) / unsummed(version) / layer(chksum=0)
                yield (packet(build(blank, size), **request(version, flag, outer)),
                       build(link_layer(outer) / ip(version) / layer(), size))


def tso_case(version, size, mss, outer=None, options=(), lengths=None):
    """A packet to segment, and the frames that it must become."""
    payload = noise(size)
    headers = link_layer(outer, chksum=0) / unsummed(version) / tcp(flags="PA", options=options,
                                                                    chksum=0)
    whole = bytes(headers / payload)
    lengths = lengths or [len(headers)] + [2000] * (size // 2000)
    frames = []
    for index, offset in enumerate(range(0, size, mss)):
        transport = tcp(seq=1000 + offset, flags="PA" if offset + mss >= size else "A",
                        options=options)
        network = ip(version, **({"id": 1 + index} if version == 4 else {}))
        frames.append(bytes(link_layer(outer, id=1 + index) / network / transport
                            / payload[offset:offset + mss]))
    metadata = request(version, Tx.TCP_SEG | Tx.TCP_CKSUM, outer, tso_segsz=mss,
                       l4_len=len(tcp(options=options)))
    return packet(*filter(None, split(whole, *lengths)), **metadata), frames


def assert_becomes(port, cases):
    packets, frames = zip(*cases)
    flat = [data for each in frames for data in (each if isinstance(each, list) else [each])]
    assert port.send(list(packets)) == flat


@needs("Tx checksums")
@INLINING
def test_checksums_are_filled_in(rig, devargs):
    assert_becomes(open_port(rig, devargs).start(tx=TxOffload.CHECKSUM), checksum_cases())


@needs("Tx checksums")
@INLINING
def test_packets_that_ask_for_no_checksum_are_left_alone(rig, devargs):
    port = open_port(rig, devargs).start(tx=TxOffload.CHECKSUM)
    wrong = build(ether() / ip(chksum=1) / udp(chksum=1))
    cases = []
    for index, case in enumerate(checksum_cases()):
        cases += [case] * (index % 3 + 1) + [(wrong, wrong)] * (index % 2 + 1)
    assert_becomes(port, cases)


@needs("Tx checksums", "Chained Tx")
def test_checksums_cover_chains_tags_and_options(port):
    port.start(tx=TxOffload.CHECKSUM | TxOffload.MULTI_SEGS)

    def make(**sums):
        return build(ether(vlan=5) / ip(options=[IPOption_NOP()] * 8, **sums) / tcp(**sums), 901)

    metadata = request(4, Tx.TCP_CKSUM, l2_len=18, l3_len=28)
    assert_becomes(port, [(packet(*split(make(chksum=0), 101, 333), **metadata), make())])


@needs("Tx checksums inside VXLAN")
@pytest.mark.parametrize("outer", [4, 6])
def test_checksums_are_filled_in_inside_vxlan(port, outer):
    port.start(tx=TxOffload.CHECKSUM | TxOffload.OUTER_IPV4_CKSUM)
    assert_becomes(port, [*checksum_cases(outer), *checksum_cases()])


@needs("TSO")
@INLINING
def test_tso_cuts_packets_into_segments(rig, devargs):
    port = open_port(rig, devargs).start(tx=TSO)
    ordinary = frame("tcp4")
    assert_becomes(port, [tso_case(4, 5000, 1460), (ordinary, ordinary), tso_case(6, 2880, 1440),
                          tso_case(4, 1500, 500, options=TCP_OPTIONS, lengths=[1566]),
                          tso_case(4, 100, 1460), tso_case(6, 3001, 1000, lengths=[100, 1500])])
    assert port.stats().oerrors == 0


@needs("TSO")
def test_tso_takes_the_largest_ip_packet(port, rig):
    large, frames = tso_case(4, 65495, 8960, lengths=[54, 30000, 30000])
    pool = rig.pool("large", size=8, cache=0, data_room=32768)
    large["segments"] = [{**segment, "pool": pool} for segment in large["segments"]]
    assert port.start(tx=TSO, mtu=9000, rx_queues=0).send([large]) == frames


@needs("TSO")
@on(driver="mlxq")
def test_tso_takes_the_longest_chain_advertised(port):
    count = port.info().tx_desc_lim["nb_seg_max"]
    case = tso_case(6, 100 * count, 1000, options=TCP_OPTIONS, lengths=[186] + [100] * (count - 2))
    assert_becomes(port.start(tx=TSO, tx_size=port.adjust_descriptors(1, 1)[1]), [case] * 5)


@needs("TSO")
def test_tso_headers_meet_the_rings_end_at_every_offset(port):
    port.start(tx=TSO, tx_size=64)
    short, long = tso_case(4, 200, 100), tso_case(6, 200, 100, options=TCP_OPTIONS)
    ordinary = frame()
    assert_becomes(port, [long, short, (ordinary, ordinary), long, long] * 80)


@needs("TSO")
@on(driver="mlxq")
@pytest.mark.parametrize("size, mss", [(90, 100), (150, 100), (2000, 536)])
def test_tso_headers_that_cross_the_rings_end_leave_with_their_own_bytes(port, size, mss):
    port.start(tx=TSO, tx_size=8)
    ordinary = frame()
    cases = [tso_case(4, size, mss), tso_case(6, size, mss, options=TCP_OPTIONS * 3)]
    chance = random.Random(1)
    assert_becomes(port, chance.choices([*cases, (ordinary, ordinary)], k=2000))


@needs("TSO")
@on(driver="mlxq")
def test_tso_is_whole_after_a_frame_whose_first_segment_is_all_inlined(port):
    ordinary = frame()
    assert_becomes(port.start(tx=TSO), [(packet(*split(ordinary, 18)), ordinary),
                                        tso_case(4, 3000, 1000)] * 3)


@needs("TSO")
@on(family="mlx5")
def test_tso_takes_62_kib_in_ordinary_mbufs(port):
    assert_becomes(port.start(tx=TSO), [tso_case(4, 62 * 1024, 1460)] * 3)


@needs("TSO")
@on(driver="mlxq")
def test_tso_headers_may_lie_in_several_segments(port):
    assert_becomes(port.start(tx=TSO), [tso_case(4, 1500, 700, lengths=[14, 20, 10])])


@needs("TSO")
@on(driver="mlxq")
def test_tso_counts_the_frames_and_bytes_on_the_wire(port):
    large, frames = tso_case(4, 5000, 1460)
    port.start(tx=TSO).send([large])
    assert (port.stats().opackets, port.stats().obytes) == (len(frames), sum(map(len, frames)))


@needs("TSO inside VXLAN")
@pytest.mark.parametrize("outer", [4, 6])
def test_tso_works_inside_vxlan(port, outer):
    port.start(tx=TSO | TxOffload.VXLAN_TNL_TSO | TxOffload.OUTER_IPV4_CKSUM)
    assert_becomes(port, [tso_case(4, 4000, 1300, outer), tso_case(6, 2600, 1300, outer),
                          tso_case(4, 2000, 1000)])


@needs("TSO")
@on(driver="mlxq")
@pytest.mark.parametrize("wrong", [{"tso_segsz": 0}, {"l4_len": 0, "l3_len": 0, "l2_len": 0},
                                   {"l3_len": 500}], ids=["no_mss", "no_headers", "long_headers"])
def test_a_senseless_tso_request_is_refused_and_wedges_nothing(port, wrong):
    port.start(tx=TSO)
    bad = {**tso_case(4, 1000, 500)[0], **wrong}
    before, after = numbered(2)
    assert port.tx_prepared([before, bad]) == (1, errno.EINVAL)
    assert port.tx_burst([bad, after]) == 2
    assert port.sent() == [before, after]
    assert port.stats().oerrors == 1


@on(driver="mlxq")
def test_tx_prepare_stops_at_an_offload_that_the_port_lacks(port):
    port.start(tx=TxOffload.CHECKSUM)
    qinq = 1 << 49
    assert port.tx_prepared([frame(), packet(frame(), flags=qinq), frame()]) == (1, errno.ENOTSUP)
    assert port.sent() == [frame()]


@needs("Tx checksums inside VXLAN")
@on(driver="mlxq")
def test_tx_prepare_stops_at_an_offload_inside_another_tunnel(port, target):
    port.start(tx=TxOffload.CHECKSUM | TxOffload.OUTER_IPV4_CKSUM)
    in_vxlan, expected = next(checksum_cases(outer=4))
    for tunnel in (Tx.TUNNEL_GRE, Tx.TUNNEL_IPIP) if target.family == "mlx4" else (Tx.TUNNEL_ESP,):
        other = {**in_vxlan, "flags": in_vxlan["flags"] ^ Tx.TUNNEL_VXLAN | tunnel}
        assert port.tx_prepared([in_vxlan, other]) == (1, errno.ENOTSUP)
        assert port.sent() == [expected]


@needs("VLAN insert")
@INLINING
def test_vlan_insert_adds_the_tag(rig, devargs):
    port = open_port(rig, devargs).start(tx=TxOffload.VLAN_INSERT, tx_size=64)
    tags = [1, None, 0xe064, 0xfff, None, None, 0] * 20
    frames = numbered(len(tags), (60, 200, 1514))
    assert_becomes(port, [(data, data) if tci is None else
                          (packet(data, flags=Tx.VLAN, vlan_tci=tci), tagged(data, tci))
                          for data, tci in zip(frames, tags)])


@needs("VLAN insert", "Chained Tx")
def test_vlan_insert_needs_no_headroom_and_no_right_to_write(port):
    port.start(tx=TxOffload.VLAN_INSERT | TxOffload.MULTI_SEGS)
    data, = numbered(1, (200,))
    shapes = [[{"data": data, "headroom": 0}], [{"data": data, "shared": True}],
              [{"data": data, "clone_into": "main"}], split(data, 20, 50), split(data, 5, 8)]
    assert_becomes(port, [(packet(*shape, flags=Tx.VLAN, vlan_tci=9), tagged(data, 9))
                          for shape in shapes])


@needs("VLAN insert", "Tx checksums")
def test_vlan_insert_works_with_checksums(port):
    port.start(tx=TxOffload.VLAN_INSERT | TxOffload.CHECKSUM)
    assert_becomes(port, [({**each, "flags": each["flags"] | Tx.VLAN, "vlan_tci": 6},
                           tagged(data, 6)) for each, data in checksum_cases()])


@needs("VLAN insert", "TSO")
def test_vlan_insert_works_with_tso(port):
    port.start(tx=TxOffload.VLAN_INSERT | TSO)
    large, frames = tso_case(4, 3000, 1400)
    large.update(flags=large["flags"] | Tx.VLAN, vlan_tci=6)
    assert port.send([large]) == [tagged(data, 6) for data in frames]
