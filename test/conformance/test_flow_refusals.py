"""Rules that a card would refuse or quietly misread get an error that points at the cause."""

import pytest

from conformance.cards import EACH_FAMILY
from conformance.checks import refused
from conformance.hashing import landings
from support.ethdev.constants import Rss
from support.ethdev.flow import COUNT, DROP, FLAG, FlowRefused, item, mark, queue, rss, rule
from support.ethdev.frames import BROADCAST, GROUP, OWN, PEER, frame, mixed

on, lacks = pytest.mark.on, pytest.mark.lacks
pytestmark = [on(driver="mlxq"), EACH_FAMILY]

TO_US = item("ETH", dst=OWN)
IPV4, UDP = item("IPV4"), item("UDP")
RANGE = {**item("UDP", dport=10), "last": item("UDP", dport=20)["spec"]}


def assert_refused(port, *cases):
    """Each case is a rule and where its error must point, as in {"item": 1}."""
    port.start(rx_queues=4, rx_size=64)
    before = port.rig.resources()
    for wrong, place in cases:
        for call in (port.validate, port.create):
            with pytest.raises(FlowRefused) as caught:
                call(wrong)
                pytest.fail(f"it took {wrong}")
            assert caught.value.errno > 0 and caught.value.message
            assert {name: getattr(caught.value, name) for name in place} == place, caught.value
    assert port.rig.resources() == before
    assert set(landings(port, mixed(9))) == {0}


def at_item(index, *pattern):
    return rule(list(pattern), queue(1)), {"item": index}


def at_action(index, *actions):
    return rule([TO_US], *actions), {"action": index}


def test_items_and_fields_that_no_card_matches(port):
    assert_refused(port,
                   at_item(2, TO_US, IPV4, item("SCTP")),
                   at_item(3, TO_US, IPV4, UDP, item("GTP")),
                   at_item(1, TO_US, item("IPV4", length=100)),
                   at_item(1, TO_US, item("IPV4", fragment=(0x2000, 0x3fff))),
                   at_item(1, TO_US, item("IPV4", fragment=(0, 0x1fff))),
                   at_item(2, TO_US, IPV4, item("TCP", window=2)),
                   at_item(2, TO_US, IPV4, item("UDP", length=8)),
                   at_item(2, TO_US, IPV4, RANGE))


def test_items_in_a_senseless_order(port):
    assert_refused(port,
                   at_item(1, TO_US, TO_US),
                   at_item(3, TO_US, IPV4, UDP, IPV4),
                   at_item(1, TO_US, item("GRE")),
                   at_item(2, TO_US, IPV4, item("ICMP6")),
                   at_item(2, TO_US, IPV4, item("MPLS")),
                   at_item(2, TO_US, IPV4, item("VLAN", tci=(1, 0xfff))),
                   at_item(3, TO_US, IPV4, UDP, item("TCP")),
                   at_item(2, TO_US, IPV4, item("VXLAN", vni=1)),
                   (rule([TO_US, item("IPV4", proto=6), UDP], queue(1)), {}),
                   (rule([item("ETH", dst=OWN, ether_type=0x86dd), IPV4], queue(1)), {}))


def test_actions_that_cannot_be_done(port):
    assert_refused(port,
                   at_action(0, queue(4)),
                   at_action(0, {"type": "QUEUE"}),
                   at_action(0, rss([0, 1], level=2)),
                   at_action(0, rss([0, 1], level=3)),
                   at_action(1, queue(1), DROP),
                   at_action(0, rss([])),
                   at_action(0, rss([0, 9])),
                   at_action(0, rss([0, 1], key=bytes(52))),
                   at_action(0, rss([0, 1], func=2)),
                   at_action(0, rss([0, 1], types=Rss.IPV4_SCTP)),
                   at_action(0, mark(0xffffffff), queue(1)),
                   (rule([TO_US]), {}))


def test_attributes_that_cannot_be_honoured(port):
    assert_refused(port, *[(rule([TO_US], queue(1), **attributes), {}) for attributes in (
        {"egress": 1}, {"ingress": 0}, {"transfer": 1}, {"group": 1}, {"priority": 1 << 20})])


@on(family="mlx4")
def test_fields_that_a_connectx3_would_ignore(port):
    assert_refused(port,
                   at_item(0, item("ETH", dst=OWN, ether_type=0x0806)),
                   at_item(0, item("ETH", dst=OWN, src=PEER)),
                   at_item(1, TO_US, item("IPV4", proto=1)),
                   at_item(1, TO_US, item("IPV4", tos=4)),
                   at_item(0, item("ETH", dst=OWN, has_vlan=(0, 1))),
                   at_item(1, TO_US, item("VLAN")),
                   at_item(2, TO_US, item("VLAN", tci=(1, 0xfff)), item("VLAN", tci=(2, 0xfff))),
                   at_item(1, TO_US, item("MPLS", entry=1)),
                   at_item(1, TO_US, item("IPV4", ttl=1)),
                   at_item(2, TO_US, IPV4, item("TCP", flags=2)),
                   at_item(2, TO_US, IPV4, item("ICMP")),
                   at_item(2, TO_US, IPV4, item("GRE")),
                   at_item(2, TO_US, IPV4, IPV4),
                   at_action(0, COUNT, queue(1)),
                   at_action(0, rss([0, 1, 2])),
                   at_action(0, rss([1, 2])),
                   at_action(0, rss([0, 2])))


@on(family="mlx4")
def test_rules_that_the_host_of_a_connectx3s_vf_would_refuse_or_put_last(rig):
    assert_refused(rig.open(pci_id="1004"),
                   at_item(0, item("ETH", dst=PEER)),
                   at_item(0, item("ETH"), IPV4),
                   at_item(0, item("ETH", dst=GROUP)),
                   at_item(0, item("ETH", dst=BROADCAST)))


@on(family="mlx5")
def test_patterns_that_contradict_themselves_or_go_too_deep(port):
    vlan = item("VLAN")
    assert_refused(port,
                   at_item(0, item("ETH", has_vlan=(0, 1)), vlan),
                   at_item(0, item("ETH", ether_type=0x0800), vlan),
                   at_item(3, TO_US, vlan, vlan, vlan),
                   at_item(3, TO_US, IPV4, item("GRE", flags=(0, 0x2000)), item("GRE_KEY", key=1)),
                   at_item(3, TO_US, IPV4, item("UDP", dport=9), item("MPLS")),
                   at_item(4, TO_US, IPV4, item("GRE"), IPV4, item("GRE")),
                   at_action(1, COUNT, COUNT, DROP))


@on(family="mlx5")
@pytest.mark.parametrize("pattern, field", [
    ([item("ETH", has_vlan=(0, 1))], "has_vlan"), ([TO_US, item("IPV4", ttl=1)], "TTL"),
    ([TO_US, IPV4, item("GRE"), IPV4, item("TCP", flags=2)], "TCP flags")],
    ids=["has_vlan", "ttl", "inner_flags"])
def test_count_names_the_field_that_it_cannot_go_with(port, pattern, field):
    with pytest.raises(FlowRefused, match=f"{field}.*cannot count") as caught:
        port.start().validate(rule(pattern, DROP, COUNT))
    assert caught.value.action == 1


def test_groups_and_actions_that_change_packets_are_left_to_net_mlx5(port):
    port.start()
    changes = ("JUMP", "SET_IPV4_SRC", "DEC_TTL", "VXLAN_DECAP", "OF_POP_VLAN")
    for wrong in (rule([TO_US], queue(0), group=1),
                  *(rule([TO_US], {"type": name}, queue(0)) for name in changes)):
        with pytest.raises(FlowRefused, match="net/mlx5"):
            port.create(wrong)


@lacks("Flow rules without a destination MAC")
def test_no_destination_mac(port):
    assert_refused(port, at_item(0, item("ETH"), IPV4, UDP))


@lacks("Flow rules on IPv6")
def test_no_ipv6(port):
    assert_refused(port, at_item(1, TO_US, item("IPV6")))


@lacks("Flow rules on VXLAN")
def test_no_vxlan(port):
    assert_refused(port, at_item(3, TO_US, IPV4, UDP, item("VXLAN", vni=1)))


@lacks("Flow rules with partial masks")
def test_no_partial_masks(port):
    assert_refused(port,
                   at_item(1, TO_US, item("IPV4", dst=("10.0.0.0", "255.0.0.0"))),
                   at_item(2, TO_US, IPV4, item("UDP", dport=(0x100, 0xff00))))


@lacks("Flow mark and flag")
def test_no_mark(port):
    assert_refused(port, at_action(0, mark(1), queue(1)), at_action(0, FLAG, queue(1)))


def test_a_rule_cannot_be_destroyed_twice(port):
    handle = port.start().create(rule([TO_US], DROP))
    port.flow_destroy(handle)
    with refused():
        port.flow_destroy(handle)
    assert landings(port, [frame()]) == [0]


def test_a_second_rule_for_the_same_frames_never_doubles_them(port):
    port.start(rx_queues=2).create(rule([TO_US, IPV4, UDP], queue(1)))
    try:
        port.create(rule([TO_US, IPV4, UDP], queue(0)))
    except FlowRefused:
        assert landings(port, [frame()]) == [1]
    else:
        assert landings(port, [frame()]) in ([0], [1])


def test_a_rule_that_names_a_queue_that_is_gone_waits_for_its_return(port, rig):
    handle = port.start(rx_queues=4).create(rule([TO_US], queue(3)))
    for queues, landing in ((2, 0), (4, 3), (2, 0)):
        port.dev_stop()
        assert landings(port.start(rx_queues=queues), [frame()]) == [landing]
    assert "now has 2 Rx queues" in rig.log()
    port.flow_destroy(handle)
    assert landings(port, [frame()]) == [0]
