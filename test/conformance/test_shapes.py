"""Every shape in witnessed_shapes.txt is one that DPDK's own drivers or perftest produce.

That mlxq produces no others is checked at the end of each test, in conftest.py.
"""

import inspect

import pytest

from conformance import (shapes, test_filters, test_flow, test_flow_fields, test_inlining,
                         test_large_frames, test_life_cycle, test_queues, test_rx_offloads,
                         test_strides, test_tx_offloads, test_tx_tunnels)
from conformance.flow_cases import BEYOND_STOCK, GRE, IPV4, TO_US, cases
from support.build import is_arm64
from support.ethdev.constants import Rss, RxOffload, TxOffload
from support.ethdev.flow import DROP, item, mark, queue, rss, rule
from support.ethdev.frames import OWN, mixed
from support.sim import Sim, mac_address

INLINING = test_inlining.INLINING


def every_hash(port):
    port.start(rx_queues=2)
    ipv4 = Rss.ANY_IPV4 | Rss.IPV4_TCP | Rss.IPV4_UDP
    for types in [(Rss.IP | ports) & versions for ports in (0, Rss.TCP, Rss.UDP, Rss.TCP | Rss.UDP)
                  for versions in (ipv4, Rss.ALL ^ ipv4, Rss.ALL)]:
        port.flow_destroy(port.create(rule([item("ETH", dst=OWN)], rss([0, 1], types=types))))


def many_checksums(port):
    port.start(tx=TxOffload.CHECKSUM | TxOffload.OUTER_IPV4_CKSUM, tx_size=32)
    for outer in (None, 4, 6):
        test_tx_offloads.assert_becomes(port, [*test_tx_offloads.checksum_cases(outer)] * 9)


def crc_with_vlan_strip(port):
    port.start(rx=RxOffload.KEEP_CRC | RxOffload.VLAN_STRIP, rss=Rss.ALL, rx_queues=2)
    port.create(rule([item("ETH", dst=OWN)], mark(1), queue(0)))
    assert len(port.receive(mixed(4))) == 4


def matchers(rig):
    port = test_flow_fields.open_for_matchers(rig).start(rx_queues=2)
    rules = [rule(case.pattern, queue(1)) for name, case in cases().items()
             if name not in BEYOND_STOCK]
    rules += [rule([TO_US], DROP), rule([TO_US], mark(1), queue(1)),
              rule([TO_US, IPV4, GRE], rss([0, 1], types=Rss.ALL, level=2)),
              *(rule([TO_US], rss([0, 1], types=Rss.ESP | more)) for more in (0, Rss.IP))]
    for each in rules:
        port.flow_destroy(port.create(each))


# Tests that the witnesses pass, and their parameters.
COMMON = [
    [every_hash], [many_checksums],
    [test_filters.test_every_combination_of_filters_while_running, "pf"],
    [test_flow.test_an_item_without_a_spec_matches_its_whole_protocol],
    [test_flow.test_match_on_an_ipv4_address, "src"],
    [test_flow.test_drop],
    [test_large_frames.test_scattered_frames_are_forwarded_as_chains, 0],
    [test_large_frames.test_chains_of_any_shape_are_gathered],
    [test_large_frames.test_a_crc_that_straddles_two_segments_leaves_the_frame_whole],
    [test_life_cycle.test_a_restarted_port_is_as_new],
    [test_queues.test_an_rx_interrupt_wakes_only_an_armed_queue],
    [test_tx_offloads.test_tso_cuts_packets_into_segments, ""],
    [test_tx_offloads.test_tso_headers_meet_the_rings_end_at_every_offset],
    [test_tx_offloads.test_tso_works_inside_vxlan, 4],
    [test_tx_offloads.test_tso_works_inside_vxlan, 6],
]
MLX5 = [
    [crc_with_vlan_strip], [matchers],
    [test_tx_tunnels.test_offloads_reach_into_a_tunnel, "any_ip"],
    [test_tx_tunnels.test_offloads_reach_into_a_tunnel, "any_udp"],
    [test_flow.test_match_inside_vxlan], [test_flow.test_match_on_a_vni],
    [test_inlining.test_inlined_and_pointed_to_packets_mix_in_a_burst, INLINING],
    [test_inlining.test_inlined_data_meets_the_rings_end_at_every_offset, INLINING, 0],
    [test_inlining.test_rx_padding_writes_to_the_end_of_the_cache_line, "rxq_pkt_pad_en=1", b"\0"],
    [test_queues.test_a_stopped_tx_queue_gives_its_mbufs_back_and_starts_afresh],
    [test_rx_offloads.test_vlan_strip_moves_the_tag_into_the_mbuf],
    [test_rx_offloads.test_vlan_strip_can_be_switched_while_running, "port"],
]


def run(rig, test, *parameters):
    fixtures = {"rig": lambda: rig, "port": rig.open}
    test(*[fixtures[name]() for name in inspect.signature(test).parameters if name in fixtures],
         *parameters)
    rig.finish()


def perftest_shapes(card, inline):
    result = Sim(card).run(["raw_ethernet_bw", "--client", "-B", mac_address(0), "-E",
                            mac_address(1), "-F", "--iters", 300, "--size", 64, "--noPeak",
                            "--inline_size", inline])
    assert result.status == 0, result.stdout + result.stderr
    return set(result.report["shapes"])


def produce(rig, family):
    produced = set()
    for card in ("cx3",) if family == "mlx4" else ("cx4", "cx5"):
        rig.switch(card=card)
        for workload in COMMON + MLX5 * (family == "mlx5"):
            run(rig, *workload)
        if card == "cx5":
            run(rig, test_strides.test_short_frames_are_copied_and_long_ones_attached, "", 128)
        produced |= perftest_shapes(card, 0) | perftest_shapes(card, 64)
    return produced | rig.shapes["stock"]


@pytest.mark.skipif(is_arm64(), reason="perftest is not among the arm64 packages")
@pytest.mark.on(driver="stock", card=("cx3", "cx5"))
def test_the_witnesses_produce_every_shape_that_is_credited_to_them(rig, target):
    credited = {shape for shape in shapes.witnessed() if shape.startswith(target.family)}
    assert credited and credited - produce(rig, target.family) == set()
