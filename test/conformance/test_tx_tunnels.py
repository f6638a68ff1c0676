"""Checksums and TSO inside GRE and Geneve, and through the software parser."""

import errno
import random

import pytest

from conformance.test_tx_offloads import assert_becomes, checksum_cases
from conformance.tunnel_cases import OFFLOADS, TUNNELS, checksum_case, every_case, tso_case
from support.ethdev.constants import Tx, TxOffload
from support.ethdev.frames import frame, numbered, tagged, tcp
from support.ethdev.port import packet

on, needs = pytest.mark.on, pytest.mark.needs
pytestmark = needs("Tx checksums and TSO inside other tunnels")


def with_tag(case):
    request, frames = case
    return ({**request, "flags": request["flags"] | Tx.VLAN, "vlan_tci": 6},
            [tagged(data, 6) for data in frames])


@needs("Tx checksums and TSO inside other tunnels")
@pytest.mark.parametrize("name", TUNNELS)
@pytest.mark.linux
def test_offloads_reach_into_a_tunnel(port, name):
    cases = every_case(name)
    assert_becomes(port.start(tx=OFFLOADS), [*cases, *map(with_tag, cases)])


@on(driver="mlxq")
@pytest.mark.parametrize("devargs", ["", "txqs_min_inline=0"], ids=["default", "inlined"])
def test_tunnels_mix_with_other_packets_in_a_burst_and_round_the_ring(rig, devargs):
    port = rig.open(devargs).start(tx=OFFLOADS, tx_size=32)
    cases = [(frame(), [frame()]), *[(each, [data]) for each, data in checksum_cases(4)][:2]]
    for name in ("gre", "any_ip", "any_udp", "gtp"):
        cases += every_case(name)
    chance = random.Random(1)
    chosen = [case for case in chance.choices(cases, k=300) for _ in range(chance.randint(1, 4))]
    assert_becomes(port, chosen)
    for case in cases:
        assert_becomes(port, [case])
    frames = [data for _, each in chosen + cases for data in each]
    assert (port.stats().opackets, port.stats().obytes) == (len(frames), sum(map(len, frames)))


@on(driver="mlxq")
def test_the_outer_headers_may_be_counted_in_l2_len(port):
    """As testpmd does when it asks for no outer checksum."""
    request, frames = checksum_case("gtp", 6, 4, tcp)
    request.update(l2_len=request["l2_len"] + 14 + 40, outer_l2_len=0, outer_l3_len=0)
    assert_becomes(port.start(tx=TxOffload.CHECKSUM), [(request, frames)])


@on(driver="mlxq")
def test_a_tunnel_that_is_only_described_needs_no_lengths(port):
    assert port.start(tx=OFFLOADS).send([packet(frame(), flags=Tx.TUNNEL_UDP)] * 2) == [frame()] * 2


@on(driver="mlxq")
@pytest.mark.parametrize("wrong", [{"l2_len": 17}, {"outer_l3_len": 500}, {"outer_l2_len": 0}],
                         ids=["odd", "far", "no_outer"])
def test_lengths_that_the_parser_cannot_take_are_refused_and_wedge_nothing(port, wrong):
    port.start(tx=OFFLOADS)
    bad = {**checksum_case("any_udp", 4, 4)[0], **wrong}
    before, after = numbered(2)
    assert port.tx_prepared([before, bad]) == (1, errno.EINVAL)
    assert port.tx_burst([bad, after]) == 2
    assert port.sent() == [before, after]
    assert port.stats().oerrors == 1


@on(driver="mlxq")
def test_a_gtp_packet_of_two_wqes_is_lost_once_when_its_queue_fails(port, rig):
    port.start(tx=OFFLOADS)
    rig.fault("tx-error")
    assert port.tx_burst([tso_case("gtp", 4, 4, 1201)[0]] * 3) == 3
    assert port.sent() == []
    port.tx_burst([])
    assert port.xstats()["tx_lost_packets"] == 3
