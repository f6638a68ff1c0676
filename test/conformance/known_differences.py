"""Where DPDK's own drivers do not do what the suite asks of mlxq.

Each such test still runs on the witness and must fail there, so an entry cannot go stale.
"""

import re

from support.build import dpdk_version, is_arm64

# By driver: a regular expression for the start of the tests' names, and what the driver does.
DIFFERENCES = {
    "mlx4": {
        "a_running_device_can_be_detached|both_ports_go_with": "cannot detach a started port",
        "queues_survive_a_second_configure": "crashes in its next burst",
        "a_probe_and_a_close_leave_nothing_behind": "leaks EAL memory with each probe",
        "the_interfaces_mtu_holds": "reports 1500 whatever the interface has",
        "the_largest_rings": "advertises 65,535 descriptors, which round up to 0",
        r"the_extreme_mtus_work\[.*max": "advertises an MTU of 65,535",
        "a_frame_longer_than_its_buffer|a_port_whose_mtu_outgrows":
            "delivers the buffer of an error completion",
        "a_pool_that_is_freed_and_made_again": "keeps the key of the old pages",
        "a_pool_in_an_external_heap": "leaves an allocation of its own in the heap",
        "each_link_change": "tells both ports of a change on either",
        "frames_land_where|a_symmetric_key|the_hash_equals|one_queue_gives|only_the_chosen|"
        "frames_for_other_addresses": "ignores the key and types of configure",
        "the_default_key": "cannot report its key",
        "without_rss_everything": "spreads frames without being asked",
        "the_whole_table": "drops untagged frames once a VLAN is listed",
        "a_tunnels_flags": "flags a wrong inner checksum good if the outer one is",
        "every_packet_type_that_is_reported": "reports types that it does not list",
    },
    "mlx5": {
        "a_running_device_can_be_detached": "cannot detach a started port",
        r"rx_bursts_of_any_size.*-[123]\]": "returns nothing to a burst of under four",
        "plain_and_compressed.*portable": "leaks mbufs at close when EAL forbids vector code",
        "128_byte_entries": "refuses MLX5_CQE_SIZE=128",
        "a_jumbo_mtu_without_scatter": "says ENOMEM",
        "the_crc_follows": "counts the CRC in ibytes",
        "a_52_byte_key": "does not say what size it was given",
        "the_key_and_types_can_be_updated": "applies an update only at the next start",
        "the_whole_table": "drops untagged frames once a VLAN is listed",
        "a_reset_starts.*xstats": "leaves the basic counters to stats_reset",
        "a_stopped_rx_queue_drops|an_rx_queue_stopped":
            "gives verbs a DevX queue state, and delivers old frames after the restart",
        "one_end_can_be_hashed": "advertises it, but hashes both ends with dv_flow_en=0",
        r"arming_a_queue.*-16\]": "sleeps on the rest of a compressed group that it has opened",
        r"a_frame_changes_the_byte.*new\]": "never sleeps during the first lap of its CQ",
        "deferred_queues": "starts deferred queues",
        r"a_tunnels_packet_type.*offloads\]": "looks into tunnels only under a flow rule for them",
        "vlan_insert_needs_no_headroom": "writes a tag of 0 when the first segment is short",
        "offloads_reach_into_a_tunnel.*ip_in_ip|offloads_reach_into_a_tunnel.*vxlan_gpe|"
        "offloads_reach_into_a_tunnel.*mpls|offloads_reach_into_a_tunnel.*gtp":
            "uses the software parser only for TX_TUNNEL_IP and TX_TUNNEL_UDP",
    },
}

# Debian 13's release.
if dpdk_version().startswith("24.11"):
    del DIFFERENCES["mlx5"]["a_52_byte_key"]
    del DIFFERENCES["mlx5"][r"a_frame_changes_the_byte.*new\]"]
    DIFFERENCES["mlx5"] |= {
        "extended_statistics_follow": "has a counter named hairpin_out_of_buffer",
        "l2fwd_forwards|l3fwd_routes|the_most_mac_addresses|a_reset_starts|counters_outlive|"
        r"the_ports_counters_have|every_combination_of_filters.*-pf\]|filters_hold_in_any.*-pf\]|"
        r"a_multicast_list_replaces|the_vlan_filter_admits.*running\]|rules_outlive_changes|"
        r"a_neighbour_solicitation.*-None\]|a_table_may_have_the_programs_own_size|"
        "an_update_touches_only|the_witnesses_produce_every_shape":
            "loses a PF's addresses whenever it makes its rules anew",
    }

# Debian builds DPDK for arm64 with cache lines of 128 bytes.
if is_arm64():
    del DIFFERENCES["mlx5"]["128_byte_entries"]
    DIFFERENCES["mlx5"] |= {
        "groups_follow_one_another|a_stop_in_the_middle_of_a_group": "refuses MLX5_CQE_SIZE=64",
        # For a run of four, its NEON code takes __builtin_clzl of 0, which is undefined.
        "packets_and_bytes_are_counted_by_queue|forwarding_goes_past_the_16_bit_wrap|"
        "short_frames_are_copied_and_long": "leaves each run of four CQEs out of ibytes",
        "a_frame_longer_than_its_buffer|a_port_whose_mtu_outgrows":
            "delivers an empty mbuf for an error completion",
    }


# Tests of mlxq that cannot run on the real kernel, by the start of their names.
NEEDS_THE_IMITATION = "|".join({
    "a_protection_error_on_the_first_send": "holds the card still between two bursts",
    "a_gtp_packet_of_two_wqes": "holds the card still between two bursts",
    "a_stopped_port_takes_no_frames": "counts the frames that mlx5e then receives",
    "queues_may_name_their_numa_socket": "needs a card with a NUMA node",
    "a_buffer_of_an_external_heap_must": "needs --no-huge",
    "basic_statistics_have_the_ports_errors": "expects the kernel's error counts with no lag",
    "direct_advertises_at_least": "expects net/mlx5 without DevX",
})


def difference(target, test):
    for pattern, behaviour in DIFFERENCES[target.family].items() if target.is_stock else ():
        if re.match(f"test_(?:{pattern})", test):
            return f"net/{target.family} {behaviour}"
    return None
