"""Receive side scaling: keys, hash types and the redirection table."""

import errno

import pytest

from conformance.cards import EACH_FAMILY
from conformance.checks import refused, warned
from conformance.hashing import MICROSOFT_KEY, SYMMETRIC_KEY, assert_spreads, hashes, landings
from support.build import dpdk_version
from support.ethdev.constants import Rss, Rx, RxOffload
from support.ethdev.flow import item, queue, rule
from support.ethdev.frames import (BROADCAST, GROUP, KINDS, OWN, STRANGER, build, ether, flows,
                                   frame, ip, mixed, noise, tcp, udp, vxlan)

on, needs, lacks = pytest.mark.on, pytest.mark.needs, pytest.mark.lacks
pytestmark = EACH_FAMILY

KEY = noise(40, seed=1)
FOUR = range(4)


def spreading(port, queues=4, **settings):
    return port.prepare(**{"rx_queues": queues, "rx_size": 128, "rss": Rss.ALL, "key": KEY,
                           **settings})


def started(port, queues=4, **settings):
    spreading(port, queues, **settings).dev_start()
    return port


def default_table(port, queues):
    return [entry % queues for entry in range(port.info().reta_size or queues)]


def test_every_ip_class_spreads_and_arp_still_arrives(port):
    started(port, key=b"")
    for kind in KINDS:
        assert set(landings(port, flows(kind, 32))) == ({0} if kind == "arp" else set(FOUR)), kind


@pytest.mark.linux
def test_frames_land_where_the_key_says(port):
    assert_spreads(started(port), mixed(90), KEY, FOUR)


def test_the_default_key_is_the_one_reported(port):
    started(port, key=b"")
    conf = port.rss_hash_conf()
    assert_spreads(port, mixed(90), bytes.fromhex(conf["rss_key"]), FOUR)


def test_a_symmetric_key_keeps_both_directions_together(port):
    started(port, key=SYMMETRIC_KEY)
    there, back = [], []
    for flow in range(16):
        network, transport = ip(4 + flow % 2 * 2, flow * 3), (tcp if flow % 4 < 2 else udp)(flow)
        there.append(build(ether() / network / transport))
        network.src, network.dst = network.dst, network.src
        transport.sport, transport.dport = transport.dport, transport.sport
        back.append(build(ether() / network / transport))
    assert_spreads(port, there, SYMMETRIC_KEY, FOUR)
    assert landings(port, back) == landings(port, there)


@needs("RSS hash in the mbuf")
@pytest.mark.linux
def test_the_hash_equals_rte_softrss(port):
    frames = [each for each in mixed(90) if each[12:14] != b"\x08\x06"]
    mbufs = started(port, rx=RxOffload.RSS_HASH).receive(frames)
    assert all(mbuf.flags & Rx.RSS_HASH for mbuf in mbufs)
    assert {mbuf.data: mbuf.hash for mbuf in mbufs} == dict(zip(frames, hashes(port, frames, KEY)))


@needs("RSS hash in the mbuf")
def test_one_queue_gives_microsofts_published_hash(port):
    started(port, 1, key=MICROSOFT_KEY, rx=RxOffload.RSS_HASH)
    mbuf, = port.receive([build(ether() / ip(src="66.9.149.187", dst="161.142.100.80")
                                / tcp(sport=2794, dport=1766))])
    assert mbuf.meaning().hash == 0x51ccc178


@pytest.mark.parametrize("types", [Rss.IP, Rss.IP | Rss.TCP, Rss.IP | Rss.UDP, Rss.ANY_IPV4],
                         ids=["ip", "ip_tcp", "ip_udp", "ipv4"])
def test_only_the_chosen_fields_are_hashed(port, types):
    assert_spreads(started(port, rss=types), mixed(90), KEY, FOUR, types)


@pytest.mark.parametrize("types, on_cx3", [
    (Rss.TCP, Rss.IP | Rss.TCP), (Rss.UDP, Rss.IP | Rss.UDP),
    (Rss.IPV4_UDP, Rss.ANY_IPV4 | Rss.IPV4_UDP),
    (Rss.ANY_IPV6 | Rss.IPV6_TCP, Rss.ANY_IPV6 | Rss.IPV6_TCP),
    (Rss.IP | Rss.IPV4_UDP, Rss.IP | Rss.UDP),
], ids=["tcp", "udp", "udp4", "ipv6_tcp", "ip_udp4"])
@on(driver="mlxq")
def test_a_narrow_choice_is_honoured_or_widened_with_a_warning(port, rig, target, types, on_cx3):
    got = on_cx3 if target.card == "cx3" else types
    started(port, rss=types)
    assert port.rss_hash_conf()["rss_hf"] == got
    assert (f"so it hashes {got:#x}" in rig.log()) == (got != types)
    # A fragment belongs to its transport, but has only addresses to hash.
    whole = [each for kind in KINDS if "fragment" not in kind for each in flows(kind, 10)]
    assert_spreads(port, whole, KEY, FOUR, got)


def test_a_connectx3_pro_hashes_a_tunnels_inner_packet_and_the_others_the_outer(port, target):
    inside = [build(vxlan() / ether() / ip(4, flow) / udp(flow)) for flow in range(32)]
    assert len(set(landings(started(port, key=b""), inside))) == (4 if target.card == "cx3" else 1)


@needs("RSS on the source or destination alone")
@pytest.mark.parametrize("ends", [Rss.L3_SRC_ONLY | Rss.L4_DST_ONLY,
                                  Rss.L3_DST_ONLY | Rss.L4_SRC_ONLY], ids=["source", "destination"])
def test_one_end_can_be_hashed_alone(port, ends):
    frames = flows("udp4", 24) + flows("tcp6", 24)
    assert_spreads(started(port, rss=Rss.ALL | ends), frames, KEY, FOUR, Rss.ALL | ends)


def test_without_rss_everything_lands_on_the_first_queue(port):
    assert set(landings(port.start(rx_queues=4, rx_size=128), mixed(45))) == {0}


@pytest.mark.parametrize("mode, dst", [("promiscuous", STRANGER), ("allmulticast", GROUP),
                                       ("broadcast", BROADCAST)])
def test_frames_for_other_addresses_spread_too(port, mode, dst):
    started(port)
    if mode != "broadcast":
        getattr(port, f"{mode}_enable")()
    assert_spreads(port, [frame("udp4", flow, dst=dst) for flow in range(32)], KEY, FOUR)


@on(family="mlx5")
def test_a_52_byte_key_is_refused_with_the_right_size(port):
    assert port.info().hash_key_size == 40
    with refused(errno.EINVAL, naming=[40, 52]):
        started(port, key=noise(52))
    assert_spreads(started(port), mixed(18), KEY, FOUR)


@on(family="mlx4", driver="mlxq")
@pytest.mark.skipif(not dpdk_version().startswith("22.11"), reason="ethdev checks the key's length")
@pytest.mark.parametrize("size", [52, 16])
def test_a_connectx3_starts_with_a_key_of_another_size(port, rig, size):
    with warned(rig, f"has {size} bytes", "takes 40"):
        started(port, key=noise(size))
    key = bytes.fromhex(port.rss_hash_conf()["rss_key"])
    assert (key == noise(size)[:40]) == (size == 52)
    assert_spreads(port, mixed(45), key, FOUR)


@needs("RSS key update")
@pytest.mark.parametrize("when", ["before_start", "running"])
def test_the_key_and_types_can_be_updated(port, when):
    spreading(port, key=SYMMETRIC_KEY)
    if when == "running":
        port.dev_start()
    port.dev_rss_hash_update({"rss_hf": Rss.IP, "rss_key": KEY})
    port.dev_start()
    assert port.rss_hash_conf() == {"rss_hf": Rss.IP, "rss_key": KEY.hex()}
    assert_spreads(port, mixed(90), KEY, FOUR, Rss.IP)
    port.dev_rss_hash_update({"rss_hf": Rss.ALL})
    assert_spreads(port, mixed(90), KEY, FOUR)


@needs("RSS key update")
@on(driver="mlxq")
def test_a_key_update_keeps_the_frames_that_are_waiting(port):
    started(port).offer(mixed(45))
    port.dev_rss_hash_update({"rss_hf": Rss.ALL, "rss_key": SYMMETRIC_KEY})
    assert sorted(mbuf.data for mbuf in port.drain()) == sorted(mixed(45))
    for _ in range(8):
        assert_spreads(port, mixed(90), SYMMETRIC_KEY, FOUR)


@needs("RSS key update")
@on(driver="mlxq")
def test_multicast_still_spreads_after_each_kind_of_update(port):
    started(port, rss=Rss.IP).set_multicast_list([GROUP])
    frames = [frame("udp4", flow, dst=dst) for flow in range(16) for dst in (GROUP, BROADCAST)]
    for key, types in ((SYMMETRIC_KEY, Rss.IP), (KEY, Rss.IP), (KEY, Rss.ALL)):
        port.dev_rss_hash_update({"rss_hf": types, "rss_key": key})
        assert_spreads(port, frames, key, FOUR, types)
    if size := port.info().reta_size:
        port.reta_update([3, 2] * (size // 2))
        assert_spreads(port, frames, KEY, [3, 2])


@needs("RSS key update")
def test_an_update_with_a_wrong_key_changes_nothing(port):
    started(port)
    with refused(errno.EINVAL):
        port.dev_rss_hash_update({"rss_hf": Rss.IP, "rss_key": noise(52)})
    assert_spreads(port, mixed(45), KEY, FOUR)


@needs("RSS over any number of queues")
@pytest.mark.parametrize("queues", [3, 6, 7])
def test_any_number_of_queues_spreads(port, queues):
    started(port, queues)
    assert port.reta_query(port.info().reta_size) == default_table(port, queues)
    assert_spreads(port, mixed(90), KEY, default_table(port, queues))


@lacks("RSS over any number of queues")
@pytest.mark.parametrize("queues, used", [(3, 2), (7, 4)])
def test_the_queues_past_a_power_of_two_are_left_to_rules(port, rig, queues, used):
    with warned(rig, "power of two", f"{used} of the {queues}"):
        started(port, queues, key=b"")
    assert set(landings(port, flows("udp4", 48))) == set(range(used))
    port.create(rule([item("ETH", dst=OWN)], queue(queues - 1)))
    assert set(landings(port, flows("udp4", 8))) == {queues - 1}


@needs("RETA")
@pytest.mark.parametrize("when", ["before_start", "running"])
@pytest.mark.linux
def test_the_table_can_be_updated_and_outlives_a_restart(port, when):
    spreading(port)
    if when == "running":
        port.dev_start()
    table = [(3, 3, 1, 2, 3)[entry % 5] for entry in range(port.info().reta_size)]
    port.reta_update(table)
    for _ in range(2):
        port.dev_start()
        assert port.reta_query(len(table)) == table
        assert_spreads(port, flows("udp4", 64), KEY, table)
        port.dev_stop()


@needs("RETA")
def test_an_update_touches_only_the_entries_in_its_mask(port):
    started(port)
    table = default_table(port, 4)
    port.reta_update(table)
    changes = [0 if entry % 3 else None for entry in range(len(table))]
    port.reta_update(changes)
    table = [old if new is None else new for old, new in zip(table, changes)]
    assert port.reta_query(len(table)) == table
    assert_spreads(port, flows("tcp6", 64), KEY, table)


@needs("RETA")
@on(driver="mlxq")
def test_a_wrong_table_is_refused(port):
    table = default_table(started(port), 4)
    for wrong in ([4] * len(table), table * 2):
        with refused(errno.EINVAL):
            port.reta_update(wrong)
    assert_spreads(port, mixed(45), KEY, table)


@needs("RETA")
@pytest.mark.parametrize("queues", [2, 4])
@pytest.mark.linux
def test_configure_resets_the_table_and_the_key(port, queues):
    default_key = bytes.fromhex(started(port, key=b"").rss_hash_conf()["rss_key"])
    port.dev_stop()
    started(port).reta_update([entry % 3 for entry in range(port.info().reta_size)])
    port.dev_stop()
    assert_spreads(started(port, queues, key=b""), mixed(45), default_key, range(queues))


@needs("RETA")
@pytest.mark.parametrize("size", [8, 100, 128, 512])
def test_a_table_may_have_the_programs_own_size(port, size):
    table = [(3, 3, 1, 2, 0)[entry % 5] for entry in range(size)]
    started(port).reta_update(table)
    assert port.reta_query(size) == table
    assert_spreads(port, flows("udp4", 64), KEY, (table * 512)[:512])
