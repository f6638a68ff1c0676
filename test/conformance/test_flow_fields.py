"""Rules beyond addresses and ports, counters, and RSS inside tunnels and on ESP."""

import errno

import pytest

from conformance.checks import assert_carries_traffic
from conformance.flow_cases import BEYOND_STOCK, ETH, GRE, IPV4, TO_US, UDP, cases
from conformance.hashing import hashes, landings
from support.ethdev.constants import Rss
from support.ethdev.flow import COUNT, DROP, FlowRefused, item, mark, queue, rss, rule
from support.ethdev.frames import (BROADCAST, GROUP, KINDS, OWN, PEER, STRANGER, build, esp, ether,
                                   frame, gre, ip, mixed, noise, udp, vxlan)
from support.sim import pci_address

on, needs, linux = pytest.mark.on, pytest.mark.needs, pytest.mark.linux
pytestmark = [on(family="mlx5"), pytest.mark.cards("cx5")]

KEY = noise(40, seed=2)
CRC = 4
UNTAGGED = {"has_vlan": (0, 1)}


def started(port, **settings):
    return port.start(rx_queues=4, rx_size=128, **settings)


def open_for_matchers(rig):
    """net/mlx5 matches most fields only with its default flow engine, and counts only without."""
    return rig.open("dv_flow_en=1,l3_vxlan_en=1" if rig.target.is_stock else "")


@pytest.fixture
def matching_port(rig):
    return open_for_matchers(rig)


def end_counting(rig):
    """net/mlx5 frees a verbs counter again as the port closes, so its process is killed first."""
    if rig.target.is_stock:
        rig.abandon()


@on(driver="stock")
def test_net_mlx5_starts_with_no_devargs(rig):
    port, = rig.probe_device(pci_address())
    assert_carries_traffic(port.start())


def assert_selects(port, name):
    pattern, matching, others = cases()[name]
    handle = port.create(rule(pattern, queue(2)))
    assert landings(port, matching + others) == [2] * len(matching) + [0] * len(others), name
    port.flow_destroy(handle)


@on(driver="stock")
@needs("Flow rules on more fields and tunnels")
@pytest.mark.parametrize("name", [name for name in cases() if name not in BEYOND_STOCK])
def test_a_pattern_selects_with_net_mlx5(matching_port, name):
    assert_selects(started(matching_port), name)


@on(path="direct")
@linux
def test_every_pattern_selects(port):
    started(port)
    for name in cases():
        assert_selects(port, name)


@linux
def test_a_matchers_rule_marks_spreads_drops_and_keeps_its_priority(matching_port):
    port = started(matching_port)
    untagged = item("ETH", dst=OWN, **UNTAGGED)
    port.create(rule([untagged], mark(7), rss(range(4), key=KEY, types=Rss.ALL), priority=1))
    port.create(rule([TO_US, item("IPV4", ttl=1)], DROP))
    port.create(rule([TO_US], queue(3), priority=2))
    frames = mixed(45)
    assert landings(port, frames) == [value % 4 for value in hashes(port, frames, KEY)]
    assert {mbuf.meaning().mark for mbuf in port.receive(frames)} == {7}
    assert landings(port, [build(ether() / ip(ttl=1)), frame(vlan=1)]) == [None, 3]


@on(driver="mlxq")
def test_patterns_that_are_one_to_the_card_never_double_a_frame(port):
    started(port)
    for number, pattern in enumerate([[item("IPV4", proto=17), item("UDP", dport=4789)],
                                      [IPV4, item("UDP", dport=4789)],
                                      [IPV4, UDP, item("VXLAN"), ETH]], start=1):
        port.create(rule([TO_US, *pattern], queue(number)))
    assert landings(port, [build(vxlan() / ether() / ip())]) == [1]


@needs("Flow counters")
@linux
def test_a_rule_counts_what_it_drops(port, rig):
    handle = started(port).create(rule([TO_US, item("IPV4", src="192.0.2.7")], COUNT, DROP))
    assert port.counts(handle) == (0, 0)
    unwanted = [build(ether() / ip(src="192.0.2.7") / udp(), size) for size in (60, 100, 1000)]
    assert landings(port, [*unwanted, frame()]) == [None, None, None, 0]
    assert port.counts(handle) == port.counts(handle, reset=True) == (3, 1160 + 3 * CRC)
    port.offer(unwanted[:1])
    assert port.counts(handle) == (1, 60 + CRC)
    end_counting(rig)


@needs("Flow counters")
@linux
def test_one_counter_covers_every_class_of_an_rss_rule(port, rig):
    handle = started(port).create(rule([TO_US], COUNT, mark(1), rss(range(4), types=Rss.ALL)))
    frames = mixed(45)
    assert len(port.receive(frames)) == 45
    assert port.counts(handle) == (45, sum(map(len, frames)) + 45 * CRC)
    end_counting(rig)


@on(driver="mlxq")
@linux
def test_counts_outlast_a_stop_and_start_when_a_rule_takes_over(port):
    counting = rule([TO_US], {"type": "COUNT"}, DROP)
    first = port.prepare().create(counting)
    assert port.counts(first) == (0, 0)
    port.dev_start()
    second = port.create(counting)
    port.offer([frame()] * 2)
    port.dev_stop()
    assert port.counts(first)[0] == 2
    port.dev_start()
    port.offer([frame()])
    assert (port.counts(first)[0], port.counts(second)[0]) == (3, 0)
    port.flow_destroy(first)
    port.offer([frame()])
    assert port.counts(second)[0] == 1
    for handle, code in ((first, errno.ENOENT), (port.create(rule([ETH], DROP)), errno.EINVAL)):
        with pytest.raises(FlowRefused) as caught:
            port.counts(handle)
        assert caught.value.errno == code


@on(driver="mlxq")
@pytest.mark.parametrize("failing", [
    rule([TO_US, IPV4], COUNT, rss([2, 3], types=Rss.ALL)),
    rule([item("ETH", dst=OWN, **UNTAGGED), IPV4], rss([2, 3], types=Rss.ALL)),
    rule([item("ETH", dst=BROADCAST, **UNTAGGED)], queue(2))],
    ids=["counter", "matcher", "multicast"])
def test_a_rule_that_fails_at_any_command_leaves_nothing(port, rig, failing):
    started(port)
    frames = [frame(), frame(dst=BROADCAST)]
    assert landings(port, frames) == [0, 0]  # A process's first frames cost it a block of the heap.
    before = rig.resources()
    for nth in range(1, 100):
        rig.fault(f"fail-command,nth={nth}")
        try:
            port.create(failing)
            break
        except FlowRefused:
            assert rig.resources() == before
            assert landings(port, frames) == [0, 0]
        finally:
            rig.clear()
    assert nth > 3 and max(landings(port, frames)) >= 2


@needs("RSS inside tunnels and on ESP")
@pytest.mark.parametrize("pattern, outer, has_ethernet", [
    ([UDP, item("VXLAN")], vxlan(), True), ([GRE], gre(), False)], ids=["vxlan", "gre"])
@linux
def test_rss_at_level_2_spreads_the_flows_inside_one_tunnel(matching_port, pattern, outer,
                                                            has_ethernet):
    port = started(matching_port)
    packets = [KINDS[kind](flow) for kind in ("udp4", "tcp6", "icmp4") for flow in range(16)]
    frames = [build(outer / ether() / each if has_ethernet else outer / each) for each in packets]
    values = hashes(port, [build(ether() / each) for each in packets], KEY)
    port.create(rule([TO_US, IPV4, *pattern], rss(range(4), key=KEY, types=Rss.ALL, level=2)))
    assert landings(port, frames) == [value % 4 for value in values]
    port.flow_flush()
    port.create(rule([TO_US, IPV4, *pattern], rss(range(4), key=KEY, types=Rss.ALL, level=1)))
    assert len(set(landings(port, frames))) == 1


@needs("RSS inside tunnels and on ESP")
@pytest.mark.parametrize("types", [Rss.ESP, Rss.ESP | Rss.IP], ids=["spi", "with_addresses"])
@pytest.mark.parametrize("by", ["rule", "port"])
@linux
@on(path=("direct", "stock"))
def test_rss_spreads_esp_by_its_spi(matching_port, types, by):
    port = started(matching_port, **({"rss": types, "key": KEY} if by == "port" else {}))
    if by == "rule":
        port.create(rule([TO_US, IPV4, item("ESP")], rss(range(4), key=KEY, types=types)))
    frames = [esp(spi * 2654435761 % 2**32) for spi in range(1, 33)]
    hashed = [data[26 if types & Rss.IP else 34:38] for data in frames]
    assert landings(port, frames) == [value % 4 for value in port.shell.soft_rss(KEY, hashed)]


def test_a_rule_on_a_multicast_or_broadcast_address_needs_no_isolation(port):
    started(port)
    port.create(rule([item("ETH", dst=GROUP)], queue(2)))
    port.create(rule([item("ETH", dst=BROADCAST), IPV4], DROP))
    assert landings(port, [frame(dst=GROUP), frame()]) == [2, 0]


@on(driver="mlxq")
@pytest.mark.parametrize("fields", [{}, UNTAGGED], ids=["verbs", "matcher"])
@linux
@on(path="direct")
def test_a_multicast_rule_comes_before_every_filter(port, fields):
    started(port, rss=Rss.IP)
    frames = [frame("arp", dst=BROADCAST), build(ether(BROADCAST, src=STRANGER) / KINDS["arp"](0)),
              frame(dst=GROUP), frame("arp")]
    doomed = port.create(rule([item("ETH", dst=GROUP, ether_type=0x0806, **fields)], DROP))
    port.create(rule([item("ETH", dst=BROADCAST, src=PEER, **fields)], queue(1)))
    port.flow_destroy(doomed)
    port.create(rule([item("ETH", dst=GROUP, **fields)], queue(2)))
    for change in (port.allmulticast_enable, port.promiscuous_enable, port.dev_stop,
                   port.promiscuous_disable, port.allmulticast_disable):
        change()
        port.dev_start()
        assert landings(port, frames) == [1, 0, 2, 0]
    port.promiscuous_enable()
    assert landings(port, [frame("arp", dst=STRANGER), frame("arp", dst=GROUP, vlan=1)]) == [
        0, 0 if fields else 2]
    port.flow_flush()
    assert landings(port, frames[:2]) == [0, 0]


@on(driver="mlxq")
@linux
def test_a_multicast_rule_keeps_its_priority(port):
    started(port).create(rule([ETH, IPV4], queue(1), priority=1))
    port.create(rule([item("ETH", dst=GROUP), IPV4, UDP], queue(2)))
    port.create(rule([item("ETH", dst=GROUP)], queue(3), priority=2))
    assert landings(port, [frame(kind, dst=GROUP) for kind in ("udp4", "tcp4", "arp")]) == [2, 1, 3]


@on(driver="mlxq", path="direct")
@pytest.mark.parametrize("isolated", [False, True], ids=["filters", "isolated"])
@linux
def test_a_multicast_rule_spreads_though_an_older_one_shares_its_mask(port, isolated):
    if isolated:
        port.flow_isolate(True)
    started(port).create(rule([item("ETH", dst=BROADCAST, **UNTAGGED)], queue(3)))
    port.create(rule([item("ETH", dst=GROUP, **UNTAGGED)], rss(range(4), types=Rss.UDP)))
    frames = [build(ether(GROUP) / ip() / udp(sport=number)) for number in range(1, 41)]
    for _ in ("created", "restarted"):
        assert set(landings(port, frames)) == {0, 1, 2, 3}
        assert landings(port, [frame(dst=BROADCAST)]) == [3]
        port.dev_stop()
        port.dev_start()


@on(driver="mlxq", path="direct")
@pytest.mark.parametrize("isolated", [False, True], ids=["filters", "isolated"])
def test_a_multicast_rule_that_the_card_refuses_leaves_the_others_in_place(rig, port, isolated):
    if isolated:
        port.flow_isolate(True)
    started(port).create(rule([item("ETH", dst=BROADCAST, **UNTAGGED)], queue(3)))
    commands = rig.report()["commands"]
    rig.fault("fail-command")
    with pytest.raises(FlowRefused):
        port.create(rule([item("ETH", dst=GROUP, **UNTAGGED)], queue(3)))
    assert rig.report()["commands"] == commands + 1
    assert landings(port, [frame(dst=BROADCAST)]) == [3]


@on(driver="mlxq", path="direct")
@linux
def test_a_matcher_on_the_top_three_bits_of_an_address_comes_before_the_filters(port):
    started(port).create(rule([ETH, item("IPV4", dst=("224.0.0.0", "224.0.0.0"), ttl=1)], queue(2)))
    frames = [build(ether() / ip(dst=dst, ttl=1) / udp())
              for dst in ("224.1.1.1", "250.1.1.1", "223.1.1.1")]
    assert landings(port, frames) == [2, 2, 0]


@on(driver="mlxq")
def test_an_ipv6_protocol_that_is_an_extension_header_matches_or_is_refused(port):
    started(port).create(rule([TO_US, item("IPV6", proto=44)], queue(2)))
    assert landings(port, [frame("fragment6"), frame("udp6")]) == [2, 0]
    for protocol in (0, 43, 60):
        with pytest.raises(FlowRefused, match="extension headers"):
            port.create(rule([TO_US, item("IPV6", proto=protocol)], DROP))


@on(driver="mlxq")
def test_an_end_alone_is_hashed_for_every_protocol(port):
    started(port).create(rule([TO_US], rss(range(4), types=Rss.L3_SRC_ONLY)))
    sources = [build(ether() / ip(src=f"10.0.0.{number}") / udp()) for number in range(40)]
    destinations = [build(ether() / ip(dst=f"10.0.0.{number}") / udp()) for number in range(40)]
    assert [len(set(landings(port, frames))) for frames in (sources, destinations)] == [4, 1]
