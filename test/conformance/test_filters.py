"""MAC addresses, multicast, promiscuous mode and VLAN filters, alone and together."""

import contextlib
import errno
import itertools
import random

import pytest

from conformance.cards import EACH_FAMILY, EVERY_CARD
from conformance.checks import refused
from support.ethdev.constants import RxOffload
from support.ethdev.frames import BROADCAST, GROUP, IPV6_GROUP, OWN, STRANGER, frame
from support.ethdev.port import contents
from support.ethdev.rig import IFF_ALLMULTI, IFF_PROMISC
from support.ethdev.shell import Refused

on, needs = pytest.mark.on, pytest.mark.needs
pytestmark = EACH_FAMILY

SECOND = "02:00:00:00:cc:01"
OTHER_GROUP = "01:00:5e:01:02:03"
ADDRESSES = (OWN, SECOND, STRANGER, BROADCAST, GROUP, OTHER_GROUP)
VF_IDS = {"cx3": "1004", "cx4": "1014", "cx5": "1018", "cx6": "101e"}
FUNCTIONS = pytest.mark.parametrize("function", ["pf", "vf"])

# How to turn each on and off, and the addresses that it lets in.
SWITCHES = {
    "second address": (lambda port: port.dev_mac_addr_add(SECOND, 0),
                       lambda port: port.dev_mac_addr_remove(SECOND), {SECOND}),
    "multicast list": (lambda port: port.set_multicast_list([GROUP]),
                       lambda port: port.set_multicast_list([]), {GROUP}),
    "all-multicast": (lambda port: port.allmulticast_enable(),
                      lambda port: port.allmulticast_disable(), {GROUP, OTHER_GROUP}),
    "promiscuous": (lambda port: port.promiscuous_enable(),
                    lambda port: port.promiscuous_disable(), set(ADDRESSES)),
}


def open_function(rig, function):
    return rig.open(pci_id=VF_IDS[rig.target.card] if function == "vf" else None)


def arriving(port, addresses=ADDRESSES, vlans=(None,)):
    """The (address, VLAN) pairs that get in, each of which must get in once."""
    cases = {frame(dst=dst, vlan=vlan): (dst, vlan) for dst in addresses for vlan in vlans}
    received = contents(port.receive(list(cases)))
    assert len(received) == len(set(received)), "a frame arrived twice"
    return {cases[data] for data in received}


def arriving_addresses(port, addresses=ADDRESSES):
    return {dst for dst, _ in arriving(port, addresses)}


def admitted(switched_on):
    return {OWN, BROADCAST}.union(*(SWITCHES[name][2] for name in switched_on))


def toggle(port, switched_on, name):
    SWITCHES[name][name in switched_on](port)
    switched_on ^= {name}


def switches(port):
    """The host of a ConnectX-3's VF allows it only its own address and multicast groups."""
    return ["multicast list"] if port.rig.sim.pci_id == VF_IDS["cx3"] else list(SWITCHES)


def every_combination(port):
    """The switch to flip at each step of a Gray code, which visits every combination."""
    names = switches(port)
    return [names[(step & -step).bit_length() - 1] for step in range(1, 1 << len(names))]


@FUNCTIONS
@EVERY_CARD
@pytest.mark.linux
def test_every_combination_of_filters_while_running(rig, function):
    port = open_function(rig, function).start()
    switched_on = set()
    assert arriving_addresses(port) == admitted(switched_on)
    for name in every_combination(port):
        toggle(port, switched_on, name)
        assert arriving_addresses(port) == admitted(switched_on), switched_on
        assert port.promiscuous_get() == ("promiscuous" in switched_on)
        assert port.allmulticast_get() == ("all-multicast" in switched_on)


@FUNCTIONS
def test_filters_hold_in_any_order_and_across_restarts(rig, function):
    port = open_function(rig, function).prepare()
    chance = random.Random(1)
    switched_on = set()
    for _ in range(8):
        for name in chance.choices(switches(port), k=3):
            toggle(port, switched_on, name)
        port.dev_start()
        assert arriving_addresses(port) == admitted(switched_on), switched_on
        port.dev_stop()


def assert_address_changes(port):
    port.start().dev_default_mac_addr_set(SECOND)
    assert port.macaddr_get().lower() == SECOND
    assert arriving_addresses(port) == {SECOND, BROADCAST}


def test_the_default_address_can_be_changed(port):
    assert_address_changes(port)


@on(family="mlx5")
@EVERY_CARD
def test_a_vfs_default_address_can_be_changed(rig):
    assert_address_changes(open_function(rig, "vf"))


@on(card="cx3", driver="mlxq")
def test_a_second_address_on_a_connectx3s_vf_works_or_changes_nothing(rig):
    port = open_function(rig, "vf").start()
    switched_on = set()
    with contextlib.suppress(Refused):
        toggle(port, switched_on, "second address")
    assert arriving_addresses(port) == admitted(switched_on)


@on(card="cx3", driver="mlxq")
@pytest.mark.parametrize("name", ["all-multicast", "promiscuous"])
def test_a_connectx3s_vf_refuses_the_modes_that_it_lacks_and_still_starts(rig, name):
    port = open_function(rig, "vf").prepare()
    for _ in ("stopped", "running"):
        with refused(errno.ENOTSUP):
            toggle(port, set(), name)
        port.dev_start()
    assert arriving_addresses(port) == admitted(set())


def test_a_multicast_list_replaces_the_last(port):
    port.start()
    for groups in ([GROUP, IPV6_GROUP], [OTHER_GROUP, IPV6_GROUP], [IPV6_GROUP]):
        port.set_multicast_list(groups)
        assert arriving_addresses(port, (GROUP, OTHER_GROUP, IPV6_GROUP)) == set(groups)


@on(driver="mlxq")
def test_a_multicast_list_that_is_too_long_or_not_multicast_changes_nothing(port):
    port.start().set_multicast_list([GROUP])
    many = [f"01:00:5e:00:{index >> 8:02x}:{index & 255:02x}" for index in range(256, 6000)]
    for wrong in (many, [STRANGER]):
        with refused():
            port.set_multicast_list(wrong)
        assert arriving_addresses(port) == {OWN, BROADCAST, GROUP}


@on(driver="mlxq", family="mlx5")
@EVERY_CARD
def test_a_close_takes_back_what_a_vf_asked_of_its_interface(rig):
    port = open_function(rig, "vf").start()
    port.promiscuous_enable()
    port.allmulticast_enable()
    rig.close_all()
    assert rig.interface().flags & (IFF_PROMISC | IFF_ALLMULTI) == 0


def test_every_vlan_arrives_without_a_filter(port):
    vlans = (None, 0, 5, 4094)
    assert arriving(port.start(), vlans=vlans) == set(itertools.product((OWN, BROADCAST), vlans))


@needs("VLAN filter")
@pytest.mark.parametrize("when", ["before_start", "running"])
@pytest.mark.linux
def test_the_vlan_filter_admits_only_its_ids(port, when):
    port.prepare(rx=RxOffload.VLAN_FILTER)
    if when == "running":
        port.dev_start()
    for vlan in (5, 4094, 64):
        port.dev_vlan_filter(vlan, 1)
    port.dev_vlan_filter(64, 0)
    port.dev_start()
    tags = (5, 0xe005, 6, 64, 4094, 2053)
    assert arriving(port, (OWN, BROADCAST), tags) == set(
        itertools.product((OWN, BROADCAST), (5, 0xe005, 4094)))


@needs("VLAN filter")
@FUNCTIONS
def test_the_whole_table_of_addresses_vlans_and_modes(rig, function):
    port = open_function(rig, function).start(rx=RxOffload.VLAN_FILTER)
    port.dev_vlan_filter(5, 1)
    vlans = (None, 0x6000, 5, 6)
    switched_on = set()
    for name in every_combination(port):
        toggle(port, switched_on, name)
        passing = vlans if "promiscuous" in switched_on else vlans[:3]
        assert arriving(port, vlans=vlans) == set(itertools.product(admitted(switched_on), passing))


@needs("VLAN filter", "VLAN strip")
@on(driver="mlxq")
def test_the_vlan_filter_works_on_stripped_tags_and_counts_what_it_drops(port):
    port.start(rx=RxOffload.VLAN_FILTER | RxOffload.VLAN_STRIP).dev_vlan_filter(5, 1)
    tags = [6] * 40 + [5, 6, 7, 5] * 8
    port.offer([frame(vlan=tci) for tci in tags])
    mbufs = [mbuf for _ in range(len(tags) // 8) for mbuf in port.rx_burst(8)]
    assert [mbuf.vlan_tci for mbuf in mbufs] == [5] * 16
    assert port.stats().ipackets == 16
    assert port.xstats()["rx_vlan_filtered_packets"] == len(tags) - 16


@needs("VLAN filter")
@on(driver="mlxq")
def test_the_vlan_filter_can_be_switched_while_running(port):
    port.start()
    filter_bit = 2
    for mask, expected in ((filter_bit, {None}), (0, {None, 6})):
        port.dev_set_vlan_offload(mask)
        assert {vlan for _, vlan in arriving(port, (OWN,), (None, 6))} == expected


@needs("IPv6 multicast without a filter")
@pytest.mark.parametrize("mode", [None, "allmulticast", "promiscuous"])
@pytest.mark.linux
def test_a_neighbour_solicitation_gets_in_once(port, mode):
    solicited = "33:33:ff:00:00:01"
    port.start().set_multicast_list([IPV6_GROUP, GROUP])
    if mode:
        getattr(port, f"{mode}_enable")()
    assert arriving_addresses(port, (solicited, IPV6_GROUP, GROUP, "33:32:00:00:00:01")) == {
        solicited, IPV6_GROUP, GROUP, *["33:32:00:00:00:01"] * bool(mode)}
