"""All that a port advertises is true, is in doc/features.md, and is no less than stock's."""

import errno

import pytest

from conformance import features
from conformance.cards import EVERY_CARD
from conformance.checks import assert_carries_traffic, refused
from conformance.hashing import landings
from support.ethdev.constants import HEADROOM, Rss, Rx, RxOffload, Tx, TxOffload
from support.ethdev.flow import COUNT, FlowRefused, item, mark, queue, rule
from support.ethdev.frames import IPV6_GROUP, OWN, flows, frame, mixed, numbered
from support.ethdev.port import contents, packet, split
from support.ethdev.shell import Refused

on = pytest.mark.on

OTHER_TUNNELS = "Tx checksums and TSO inside other tunnels"
ESP = "RSS inside tunnels and on ESP"
RX_OFFLOADS = {"Scattered Rx": RxOffload.SCATTER, "Keeping the CRC": RxOffload.KEEP_CRC,
               "Rx checksums": RxOffload.CHECKSUM, "VLAN strip": RxOffload.VLAN_STRIP,
               "Rx timestamps": RxOffload.TIMESTAMP, "RSS hash in the mbuf": RxOffload.RSS_HASH,
               "VLAN filter": RxOffload.VLAN_FILTER}
TX_OFFLOADS = {"Chained Tx": TxOffload.MULTI_SEGS, "Fast free": TxOffload.MBUF_FAST_FREE,
               "Tx checksums": TxOffload.CHECKSUM, "TSO": TxOffload.TCP_TSO,
               "Tx checksums inside VXLAN": TxOffload.OUTER_IPV4_CKSUM,
               "TSO inside VXLAN": TxOffload.VXLAN_TNL_TSO, "VLAN insert": TxOffload.VLAN_INSERT,
               OTHER_TUNNELS: TxOffload.GRE_TNL_TSO | TxOffload.GENEVE_TNL_TSO
               | TxOffload.IP_TNL_TSO | TxOffload.UDP_TNL_TSO}
# The page lists these under "Not offered".
NOT_OFFERED = {"rx_offload_capa": RxOffload.BUFFER_SPLIT}
NOT_OFFERED_ON_CX3 = {"tx_offload_capa": TxOffload.GRE_TNL_TSO}
ONE_END = "RSS on the source or destination alone"
TO_US = item("ETH", dst=OWN)


def works(call, *arguments):
    try:
        call(*arguments)
    except (Refused, FlowRefused):
        return False
    return True


def takes(port, *pattern, actions=()):
    return works(lambda: port.flow_destroy(port.create(rule(list(pattern), *actions, queue(0)))))


def misses_frames(port):
    port.offer(numbered(300))
    port.drain()
    return port.stats().imissed > 0


def spreads_over_three_queues(port):
    port.dev_stop()
    return (works(lambda: port.start(rx_queues=3, rss=Rss.ALL))
            and set(landings(port, flows("udp4", 32))) == {0, 1, 2})


def strides_when_asked(port):
    """It closes the port, so it is asked last."""
    rig = port.rig
    rig.close_all()
    if rig.target.is_stock and rig.target.family == "mlx4":
        return False  # net/mlx4 refuses devargs that it does not know.
    port = rig.open("mprq_en=1,rxqs_min_mprq=1").start()
    return any(word in port.rx_burst_mode_get(0) for word in ("striding", "MPRQ", "Multi-Packet"))


QUESTIONS = {
    "Packet types": lambda port: bool(port.supported_packet_types()),
    "RSS key update": lambda port: works(port.dev_rss_hash_update, {"rss_hf": Rss.ALL}),
    ONE_END: lambda port: port.info().flow_type_rss_offloads & Rss.ONE_END == Rss.ONE_END,
    "RETA": lambda port: port.info().reta_size > 0,
    "Flow rules without a destination MAC": lambda port: takes(port, item("ETH"), item("IPV4")),
    "Flow rules on IPv6": lambda port: takes(port, TO_US, item("IPV6")),
    "Flow rules on VXLAN": lambda port: takes(port, TO_US, item("IPV4"), item("UDP", dport=4789),
                                              item("VXLAN", vni=1)),
    "Flow rules with partial masks":
        lambda port: takes(port, TO_US, item("IPV4", dst=("10.0.0.0", "255.0.0.0"))),
    "Flow mark and flag": lambda port: takes(port, TO_US, actions=[mark(1)]),
    "Flow rules on more fields and tunnels":
        lambda port: takes(port, TO_US, item("IPV4"), item("GRE")),
    "Flow counters": lambda port: works(port.validate, rule([TO_US], COUNT, queue(0))),
    ESP: lambda port: bool(port.info().flow_type_rss_offloads & Rss.ESP),
    "Queue information": lambda port: works(port.rx_queue_info_get, 0),
    "Descriptor status": lambda port: works(port.rx_descriptor_status, 0, 0),
    "Burst mode": lambda port: works(port.rx_burst_mode_get, 0),
    "`tx_done_cleanup`": lambda port: works(port.tx_done_cleanup, 0, 0),
    "Port counters in xstats": lambda port: "rx_broadcast_packets" in port.xstats(),
    "Module EEPROM": lambda port: works(port.dev_get_module_info),
    "Monitor address": lambda port: works(port.monitor, 0),
    "IPv6 multicast without a filter": lambda port: bool(port.receive([frame(dst=IPV6_GROUP)])),
    "`imissed`": misses_frames,
    "Queue start and stop": lambda port: works(port.dev_tx_queue_stop, 0),
    "RSS over any number of queues": spreads_over_three_queues,
    "Striding Rx queues": strides_when_asked,
}


@EVERY_CARD
def test_the_feature_table_is_true(port, target):
    info = port.start(rss=Rss.ALL).info()
    found = {name: info.rx_offload_capa & bits == bits for name, bits in RX_OFFLOADS.items()}
    found |= {name: info.tx_offload_capa & bits == bits for name, bits in TX_OFFLOADS.items()}
    found |= {name: question(port) for name, question in QUESTIONS.items()}
    assert found == {name: features.has(target, name) for name in features.table()}


@on(driver="mlxq")
def test_every_advertised_offload_is_in_the_table(port, target):
    info = port.info()
    tx_offloads = {**TX_OFFLOADS,
                   OTHER_TUNNELS: TX_OFFLOADS[OTHER_TUNNELS] | TxOffload.IPIP_TNL_TSO}
    for capa, known in ((info.rx_offload_capa, RX_OFFLOADS), (info.tx_offload_capa, tx_offloads)):
        assert capa == sum(bits for name, bits in known.items() if features.has(target, name))
    assert info.flow_type_rss_offloads == (Rss.ALL | Rss.ONE_END * features.has(target, ONE_END)
                                           | Rss.ESP * features.has(target, ESP))
    keeps_rules = 1 << 3
    assert info.dev_capa & ~keeps_rules == 0


@on(path="direct")
def test_direct_advertises_at_least_what_stock_does(rig, target):
    ours = vars(rig.open().info())
    rig.switch(path="stock")
    theirs = vars(rig.open().info())
    not_offered = NOT_OFFERED_ON_CX3 if target.family == "mlx4" else NOT_OFFERED
    for field in ("rx_offload_capa", "tx_offload_capa", "flow_type_rss_offloads", "dev_flags"):
        assert theirs[field] & ~ours[field] & ~int(not_offered.get(field, 0)) == 0, field
    for field in ("reta_size", "hash_key_size", "max_mac_addrs"):
        assert ours[field] >= theirs[field], field
    assert all(features.has(target, name) for name in features.table()
               if features.has(rig.target, name))


@on(driver="mlxq")
def test_all_offloads_work_together(port):
    info = port.info()
    for fast_free in (0, TxOffload.MBUF_FAST_FREE):
        port.start(rx=info.rx_offload_capa, rss=Rss.ALL, mtu=9000,
                   tx=info.tx_offload_capa & ~int(TxOffload.MBUF_FAST_FREE) | fast_free)
        assert contents(port.receive(mixed(18))) == mixed(18)
        assert port.stream(numbered(3, (60, 9000, 2047)), 600, (8,)) == 600
        port.dev_stop()


@on(driver="mlxq")
def test_a_queue_offload_applies_to_its_queue_alone(port):
    info = port.info()
    port.configure(rx_queues=2, tx_queues=2, rss=Rss.ALL)
    for index in (0, 1):
        port.setup_rx(index, offloads=info.rx_queue_offload_capa * index)
        port.setup_tx(index, offloads=info.tx_queue_offload_capa * index)
    port.dev_start()
    mbufs = port.receive([frame("udp4", flow, vlan=0) for flow in range(32)])
    assert len(mbufs) == 32 and {mbuf.queue for mbuf in mbufs} == {0, 1}
    for mbuf in mbufs:
        asked = info.rx_queue_offload_capa * mbuf.queue
        assert bool(mbuf.flags & Rx.VLAN_STRIPPED) == bool(asked & RxOffload.VLAN_STRIP)
        assert (mbuf.timestamp is not None) == bool(asked & RxOffload.TIMESTAMP)
        assert mbuf.flags & Rx.GOOD == Rx.GOOD or not asked & RxOffload.CHECKSUM
    assert port.send(mixed(9), 0) == mixed(9)
    with_tag = packet(frame(), flags=Tx.VLAN, vlan_tci=5)
    assert port.send([with_tag], 1) == [frame(vlan=5)]
    assert port.tx_prepared([with_tag], 0) == (0, errno.ENOTSUP)


@on(driver="mlxq", card=("cx3", "cx5"))
def test_the_most_queues_work(port, rig):
    info = port.info()
    rx_size, tx_size = 8, 8
    pool = rig.pool("many", size=info.max_rx_queues * rx_size * 2, data_room=HEADROOM + 256)
    port.start(rx_queues=info.max_rx_queues, tx_queues=info.max_tx_queues, rx_size=rx_size,
               tx_size=tx_size, pool=pool, mtu=200)
    port.create(rule([TO_US], queue(info.max_rx_queues - 1)))
    port.offer([frame()])
    assert contents(port.rx_burst(queue=info.max_rx_queues - 1)) == [frame()]
    assert port.send([frame()], info.max_tx_queues - 1) == [frame()]


@on(card=("cx3", "cx5"))
def test_the_largest_rings_work(port, rig):
    info = port.info()
    rx_size, tx_size = info.rx_desc_lim["nb_max"], info.tx_desc_lim["nb_max"]
    pool = rig.pool("many", size=2 * (rx_size + tx_size), data_room=HEADROOM + 256)
    port.start(rx_size=rx_size, tx_size=tx_size, pool=pool, mtu=200)
    count = 2 * max(rx_size, tx_size) + 100
    assert port.stream(numbered(3), count, (rx_size * 7 // 8,)) == count


@pytest.mark.parametrize("limit", ["min_mtu", "max_mtu"])
def test_the_extreme_mtus_work(port, limit):
    info = port.info()
    mtu = getattr(info, limit)
    port.start(mtu=mtu, rx=RxOffload.SCATTER, tx=TxOffload.MULTI_SEGS)
    assert port.stream(numbered(1, (mtu + 14,)), 50, (4,)) == 50
    assert info.max_rx_pktlen >= mtu + 18
    with refused(errno.EINVAL):
        port.dev_set_mtu(mtu + (1 if limit == "max_mtu" else -1))


def test_the_smallest_buffers_work(port, rig):
    info = port.info()
    pool = rig.pool("small", data_room=HEADROOM + info.min_rx_bufsize)
    port.start(mtu=info.min_mtu, rx=RxOffload.SCATTER, pool=pool)
    frames = numbered(8, (60, info.min_mtu + 14))
    assert contents(port.receive(frames)) == frames


@pytest.mark.parametrize("devargs", ["", "txqs_min_inline=0"])
@on(driver="mlxq")
def test_the_longest_chains_work(rig, devargs):
    port = rig.open(devargs)
    info = port.info()
    port.start(tx=info.tx_offload_capa & ~int(TxOffload.MBUF_FAST_FREE),
               tx_size=info.tx_desc_lim["nb_min"])
    frames = numbered(20, (1514,))
    lengths = [20] * (info.tx_desc_lim["nb_mtu_seg_max"] - 1)
    assert port.send([packet(*split(data, *lengths)) for data in frames]) == frames


def test_the_most_mac_addresses_work(port):
    addresses = [f"02:00:00:01:{index >> 8:02x}:{index & 255:02x}"
                 for index in range(port.info().max_mac_addrs)]
    port.prepare()
    for address in addresses[1:]:
        port.dev_mac_addr_add(address, 0)
    with refused(errno.ENOSPC):
        port.dev_mac_addr_add(addresses[0], 0)
    port.dev_start()
    template, = numbered(1)
    frames = [bytes.fromhex(address.replace(":", "")) + template[6:] for address in addresses]
    assert contents(port.receive(frames)) == frames[1:]
    assert_carries_traffic(port)


@on(card="cx3")
def test_only_a_connectx3_pro_offers_vxlan_offloads(rig):
    offloads = rig.open(pci_id="1003").info().tx_offload_capa
    assert not offloads & (TxOffload.OUTER_IPV4_CKSUM | TxOffload.VXLAN_TNL_TSO)
    assert offloads & TxOffload.CHECKSUM
