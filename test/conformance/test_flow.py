"""rte_flow rules that a port takes."""

import pytest

from conformance.cards import EACH_FAMILY
from conformance.hashing import assert_spreads, landings
from support.ethdev.constants import Rss, Rx
from support.ethdev.flow import DROP, FLAG, VOID, FlowRefused, item, mark, queue, rss, rule
from support.ethdev.frames import (BROADCAST, GROUP, KINDS, OWN, PEER, STRANGER, build, ether,
                                   flows, frame, ip, mixed, noise, tcp, udp, vxlan)

on, needs = pytest.mark.on, pytest.mark.needs
pytestmark = EACH_FAMILY

TO_US = item("ETH", dst=OWN)
IPV4, IPV6 = item("IPV4"), item("IPV6")
VXLAN_PORT = item("UDP", dport=4789)
KEY = noise(40, seed=2)


def udp_to(port_number, **fields):
    return build(ether() / ip(**fields) / udp(dport=port_number))


def udp_rule(port_number, *actions, **attributes):
    return rule([TO_US, IPV4, item("UDP", dport=port_number)], *actions, **attributes)


def started(port, **settings):
    return port.start(rx_queues=4, rx_size=128, **settings)


def landings_without_rules(port, frames):
    """Starts the port. Queue 0, but for net/mlx4, which spreads frames without being asked."""
    return landings(started(port), frames)


def assert_selects(port, pattern, matching, others):
    """While the rule exists, and only then, `matching` lands on its queue and nothing else does."""
    frames = matching + others
    before = landings_without_rules(port, frames)
    port.validate(rule(pattern, queue(2)))
    assert landings(port, frames) == before
    handle = port.create(rule(pattern, queue(2)))
    assert landings(port, frames) == [2] * len(matching) + before[len(matching):]
    port.flow_destroy(handle)
    assert landings(port, frames) == before


def test_match_on_a_destination_mac(port):
    assert_selects(port, [item("ETH", dst=STRANGER)],
                   [frame(dst=STRANGER), frame("arp", dst=STRANGER)], [frame(), frame(dst=GROUP)])


@pytest.mark.linux
def test_match_on_a_vlan(port):
    assert_selects(port, [TO_US, item("VLAN", tci=(5, 0xfff))],
                   [frame(vlan=5), frame("tcp6", vlan=0xe005)], [frame(), frame(vlan=6)])


@pytest.mark.parametrize("field", ["src", "dst"])
def test_match_on_an_ipv4_address(port, field):
    address = "192.0.2.7"
    other = {"src": "dst", "dst": "src"}[field]
    assert_selects(port, [TO_US, item("IPV4", **{field: address})],
                   [udp_to(1, **{field: address}), build(ether() / ip(**{field: address}) / tcp())],
                   [udp_to(1, **{other: address}), frame("udp6"), frame("arp")])


@pytest.mark.parametrize("kind, layer, other", [("UDP", udp, tcp), ("TCP", tcp, udp)],
                         ids=["udp", "tcp"])
@pytest.mark.linux
def test_match_on_ports(port, kind, layer, other):
    def make(layer, sport, dport, version=4):
        return build(ether() / ip(version) / layer(sport=sport, dport=dport))

    assert_selects(port, [VOID, TO_US, IPV4, VOID, item(kind, sport=0x1234, dport=53)],
                   [make(layer, 0x1234, 53)],
                   [make(layer, 0x3412, 53), make(layer, 53, 0x1234), make(other, 0x1234, 53),
                    make(layer, 0x1234, 53, 6)])


def test_an_item_without_a_spec_matches_its_whole_protocol(port):
    assert_selects(port, [TO_US, IPV4, item("TCP")], flows("tcp4", 3),
                   [frame("udp4"), frame("icmp4"), frame("tcp6"), frame("arp")])


def test_an_item_without_a_mask_takes_the_default_one(port):
    ports = {"type": "UDP", "spec": item("UDP", sport=10000, dport=53)["spec"]}
    assert_selects(port, [TO_US, IPV4, ports], [udp_to(53)],
                   [udp_to(54), build(ether() / ip() / udp(sport=1, dport=53))])


@needs("Flow rules without a destination MAC")
@pytest.mark.parametrize("start", [[item("ETH")], []], ids=["any_eth", "no_eth"])
def test_match_whatever_the_destination(port, start):
    assert_selects(port, [*start, IPV4, item("UDP", dport=20000)],
                   [frame(), frame(dst=STRANGER), frame(dst=BROADCAST)], [udp_to(9), frame("tcp4")])


@needs("Flow rules without a destination MAC")
def test_match_on_an_ether_type_and_a_source(port):
    assert_selects(port, [item("ETH", src=PEER, ether_type=0x0806)], [frame("arp")],
                   [frame(), build(ether(src=STRANGER) / KINDS["arp"](0))])


@needs("Flow rules on IPv6")
def test_match_on_ipv6(port):
    assert_selects(port, [TO_US, item("IPV6", src="2001:db8::1:1"), item("TCP", dport=20000)],
                   [frame("tcp6")], [frame("tcp6", 1), frame("udp6"), frame("tcp4")])


@needs("Flow rules with partial masks")
@pytest.mark.parametrize("pattern, matching, others", [
    ([item("IPV4", dst=("192.0.2.99", "255.255.255.0"))],
     [udp_to(1, dst="192.0.2.1"), udp_to(1, dst="192.0.2.255")], [udp_to(1, dst="192.0.3.1")]),
    ([IPV4, item("UDP", dport=(0x1200, 0xff00))], [udp_to(0x1200), udp_to(0x12ff)], [udp_to(0x12)]),
    ([item("IPV4", proto=1)], [frame("icmp4")], [frame("udp4")]),
    ([item("IPV4", tos=(0xb8, 0xfc))], [udp_to(1, tos=0xb9)], [udp_to(1)]),
    ([item("IPV6", src=("2001:db8::1:0", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ff00"))],
     [frame("udp6")], [frame("udp6", 1)]),
    ([item("VLAN", tci=(0xa000, 0xe000))], [frame(vlan=0xa001)], [frame(vlan=1), frame()]),
], ids=["subnet", "port_range", "protocol", "dscp", "prefix", "vlan_priority"])
def test_match_under_a_mask(port, pattern, matching, others):
    assert_selects(port, [TO_US, *pattern], matching, others)


@needs("Flow rules on VXLAN")
def test_match_on_a_vni(port):
    def make(vni):
        return build(vxlan(vni) / ether() / ip() / tcp())

    assert_selects(port, [TO_US, IPV4, VXLAN_PORT, item("VXLAN", vni=0x123456)], [make(0x123456)],
                   [make(0x563412), frame()])


@needs("Flow rules on VXLAN")
@pytest.mark.linux
def test_match_inside_vxlan(port):
    def make(dport):
        return build(vxlan() / ether() / ip() / tcp(dport=dport))

    assert_selects(port, [TO_US, IPV4, VXLAN_PORT, item("VXLAN", vni=42), item("ETH"), IPV4,
                          item("TCP", dport=80)],
                   [make(80)], [make(81), build(ether() / ip() / tcp(dport=80))])


@pytest.mark.linux
def test_drop(port):
    frames = [udp_to(53), udp_to(54)]
    before = landings_without_rules(port, frames)
    handle = port.create(udp_rule(53, DROP))
    for _ in range(3):
        assert landings(port, frames) == [None, before[1]]
    port.flow_destroy(handle)
    assert landings(port, frames) == before


@pytest.mark.linux
def test_rules_come_before_promiscuous_mode_and_rss(port):
    started(port, rss=Rss.ALL).promiscuous_enable()
    port.create(rule([TO_US, IPV4, item("UDP")], queue(3)))
    port.create(rule([TO_US, IPV4, item("TCP")], DROP))
    assert landings(port, flows("udp4", 16) + flows("tcp4", 4)) == [3] * 16 + [None] * 4


@pytest.mark.parametrize("order", [1, -1], ids=["urgent_first", "urgent_last"])
@pytest.mark.linux
def test_the_lower_priority_number_wins(port, order):
    started(port)
    rules = [rule([TO_US, IPV4], queue(1), priority=0),
             rule([TO_US, IPV4, item("UDP")], queue(2), priority=1),
             rule([TO_US], queue(3), priority=2)]
    handles = [port.create(each) for each in rules[::order]][::order]
    frames = [frame("udp4"), frame("tcp4"), frame("arp")]
    assert landings(port, frames) == [1, 1, 3]
    port.flow_destroy(handles[0])
    assert landings(port, frames) == [2, 3, 3]


def test_the_rss_action_spreads_over_its_own_queues_with_its_own_key(port):
    before = landings_without_rules(port, flows("tcp4", 8))
    port.create(rule([TO_US, IPV4, item("UDP")],
                     rss([2, 3], key=KEY, types=Rss.ANY_IPV4 | Rss.IPV4_UDP)))
    assert_spreads(port, flows("udp4", 32), KEY, [2, 3])
    assert landings(port, flows("tcp4", 8)) == before


@pytest.mark.linux
def test_one_rss_rule_spreads_every_class(port):
    started(port).create(rule([TO_US], rss(range(4), key=KEY, types=Rss.ALL)))
    assert_spreads(port, mixed(90), KEY, range(4))


@needs("Flow rules without a destination MAC")
def test_suricatas_rule(port):
    started(port, rss=Rss.IP).promiscuous_enable()
    toeplitz = 1
    action = rss(range(4), key=KEY, types=Rss.IPV4 | Rss.IPV6, func=toeplitz)
    port.create(rule([item("ETH")], action))
    assert_spreads(port, mixed(90), KEY, range(4), Rss.IP)
    port.flow_flush()


@needs("RSS over any number of queues")
def test_the_rss_action_takes_any_set_of_queues(port):
    started(port).create(rule([TO_US, IPV4], rss([3, 1, 2], types=Rss.ANY_IPV4)))
    assert set(landings(port, flows("udp4", 48))) == {1, 2, 3}


@needs("Flow mark and flag")
@pytest.mark.parametrize("compress", [0, 16])
@pytest.mark.linux
def test_mark_and_flag_reach_the_mbuf(rig, compress):
    port = started(rig.open(compress=compress))
    marks = {50: 0, 51: 7, 52: 0xabcdef}
    for number, value in marks.items():
        port.create(udp_rule(number, mark(value), queue(0)))
    port.create(udp_rule(53, FLAG, queue(0)))
    numbers = [50, 51, 51, 51, 54, 54, 54, 52, 53, 53, 54] * 3
    mbufs = port.receive([udp_to(number) for number in numbers])
    assert [mbuf.meaning().mark for mbuf in mbufs] == [marks.get(number) for number in numbers]
    assert [bool(mbuf.flags & Rx.FDIR) for mbuf in mbufs] == [number != 54 for number in numbers]


def test_flush_removes_every_rule(port):
    frames = [udp_to(number) for number in (1, 2, 3)]
    before = landings_without_rules(port, frames)
    for number in (1, 2, 3):
        port.create(udp_rule(number, queue(number)))
    assert landings(port, frames) == [1, 2, 3]
    port.flow_flush()
    assert landings(port, frames) == before


def test_rules_outlive_changes_to_the_filters(port):
    started(port).create(udp_rule(53, queue(1)))
    port.promiscuous_enable()
    port.dev_mac_addr_add(STRANGER, 0)
    port.promiscuous_disable()
    assert landings(port, [udp_to(53), frame("arp", dst=STRANGER)]) == [1, 0]


@on(driver="mlxq")
def test_rules_outlive_a_restart_if_the_port_says_so(port):
    started(port).create(udp_rule(53, queue(1)))
    port.dev_stop()
    port.dev_start()
    keeps_rules = 1 << 3
    assert landings(port, [udp_to(53)]) == [1 if port.info().dev_capa & keeps_rules else 0]


@pytest.mark.linux
def test_in_isolated_mode_the_kernel_keeps_all_other_traffic(port, rig):
    port.flow_isolate(True)
    frames = [udp_to(53), udp_to(54), frame("arp", dst=BROADCAST), frame(dst=GROUP)]
    assert landings(started(port), frames) == [None] * 4
    port.create(udp_rule(53, queue(1)))
    port.create(rule([item("ETH", dst=GROUP)], queue(2)))
    assert landings(port, frames) == [1, None, None, 2]
    # On Linux, the frames that mlx5e takes before the program has a rule are no drops.
    assert rig.drops() == {"kernel": 3 if rig.target.kernel == "linux" else 6}


@on(card="cx3")
def test_a_connectx3_takes_a_udp_destination_port_only_at_priority_0(port):
    started(port).create(rule([TO_US, IPV4], DROP))
    with pytest.raises(FlowRefused, match="priority"):
        port.create(udp_rule(53, queue(1), priority=1))
    port.create(rule([TO_US, IPV4, item("UDP", sport=53)], queue(1), priority=1))
    assert landings(port, [udp_to(53)]) == [None]


@on(driver="mlxq")
@pytest.mark.linux
def test_a_rule_that_the_card_tries_last_needs_the_lowest_priority(port, target):
    port.flow_isolate(True)
    started(port).create(rule([TO_US, IPV4], queue(1), priority=1))
    last = [item("ETH")] if target.family == "mlx4" else [item("ETH", dst=GROUP, has_vlan=(0, 1))]
    port.create(rule(last, queue(2), priority=2))
    assert landings(port, [udp_to(53), frame(dst=GROUP)]) == [1, 2]
    with pytest.raises(FlowRefused, match="lowest priority"):
        port.create(rule([item("ETH", dst=OWN)] if target.family == "mlx4" else [item("ETH")],
                         queue(3), priority=3))


@on(driver="mlxq")
@pytest.mark.linux
def test_the_last_priority_still_comes_before_the_filters(port, target):
    priorities = {"mlx4": 4095, "mlx5": 4}[target.family]
    started(port).create(rule([TO_US], queue(1), priority=priorities - 1))
    assert landings(port, [frame(), frame("arp")]) == [1, 1]
    with pytest.raises(FlowRefused):
        port.create(rule([TO_US], queue(2), priority=priorities))


def test_isolated_mode_can_be_left(port):
    port.flow_isolate(True)
    started(port).dev_stop()
    port.flow_isolate(False)
    port.dev_start()
    assert landings(port, [frame("arp")]) == [0]


@on(card="cx3", path="direct")
def test_the_10000th_rule_takes_no_more_commands_than_the_1000th(port, rig):
    started(port)
    commands = {}
    for number in range(1, 10_001):
        if number in (1000, 10_000):
            before = rig.report()["commands"]
        port.create(udp_rule(number, queue(number % 4)))
        if number in (1000, 10_000):
            commands[number] = rig.report()["commands"] - before
    assert commands[10_000] == commands[1000] > 0
    assert landings(port, [udp_to(number) for number in (1, 5002, 9999, 10_001)]) == [1, 2, 3, 0]
