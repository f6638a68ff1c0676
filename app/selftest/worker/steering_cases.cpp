// Which frames arrive, and on which queue.
#include <rte_flow.h>

#include <algorithm>

#include "cases.h"

namespace mlxq::selftest {
namespace {

constexpr uint16_t queue_count = 4;
constexpr Mac broadcast{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};
constexpr Mac stranger_mac{0x02, 0x6d, 0x6c, 0x78, 0x71, 0x02};
constexpr Mac other_group_mac{0x03, 0x6d, 0x6c, 0x78, 0x71, 0x02};

rte_ether_addr address_of(const Mac& mac) {
    rte_ether_addr address{};
    std::ranges::copy(mac, address.addr_bytes);
    return address;
}

// These frames are not IP, because what a port refuses goes to the kernel, which must not route it.
Frames raw_to(Rig& rig, std::initializer_list<Mac> addresses) {
    Frames frames;
    for (const Mac& address : addresses) {
        frames.push_back(rig.frame({.kind = Kind::raw, .to = address}));
    }
    return frames;
}

void skip_on_connectx3_vf(Rig& rig) {
    const Job::Port& port = rig.job.ports[1];
    skip_if(port.is_connectx3 && port.is_vf, "a ConnectX-3's VF cannot do this");
}

void mac_filter(Rig& rig) {
    skip_on_connectx3_vf(rig);
    rig.start();
    const Mac own = rig.b().mac;
    rte_ether_addr spare = address_of(spare_mac);
    rig.admit_only(raw_to(rig, {own, broadcast}), raw_to(rig, {spare_mac, stranger_mac}));
    CHECKED(rte_eth_dev_mac_addr_add, rig.b().id, &spare, 0);
    rig.admit_only(raw_to(rig, {own, spare_mac}), raw_to(rig, {stranger_mac}));
    CHECKED(rte_eth_dev_mac_addr_remove, rig.b().id, &spare);
    rig.admit_only(raw_to(rig, {own}), raw_to(rig, {spare_mac}));
}

void promiscuous(Rig& rig) {
    skip_on_connectx3_vf(rig);
    rig.start();
    const Mac own = rig.b().mac;
    CHECKED(rte_eth_promiscuous_enable, rig.b().id);
    rig.admit_only(raw_to(rig, {own, stranger_mac, group_mac, broadcast}), {});
    CHECKED(rte_eth_promiscuous_disable, rig.b().id);
    rig.admit_only(raw_to(rig, {own, broadcast}), raw_to(rig, {stranger_mac, group_mac}));
}

void multicast(Rig& rig) {
    skip_on_connectx3_vf(rig);
    rig.start();
    rte_ether_addr group = address_of(group_mac);
    CHECKED(rte_eth_dev_set_mc_addr_list, rig.b().id, &group, 1);
    rig.admit_only(raw_to(rig, {group_mac, broadcast}), raw_to(rig, {other_group_mac}));
    CHECKED(rte_eth_allmulticast_enable, rig.b().id);
    rig.admit_only(raw_to(rig, {group_mac, other_group_mac, broadcast}),
                   raw_to(rig, {stranger_mac}));
    CHECKED(rte_eth_allmulticast_disable, rig.b().id);
    CHECKED(rte_eth_dev_set_mc_addr_list, rig.b().id, nullptr, 0);
    rig.admit_only(raw_to(rig, {broadcast}), raw_to(rig, {group_mac, other_group_mac}));
}

void vlan_filter(Rig& rig) {
    rig.start({.rx_offloads = RTE_ETH_RX_OFFLOAD_VLAN_FILTER});
    CHECKED(rte_eth_dev_vlan_filter, rig.b().id, 100, 1);
    rig.admit_only(rig.frames(2, {.kind = Kind::raw, .vlan = 100}),
                   rig.frames(2, {.kind = Kind::raw, .vlan = 101}));
}

Frames many_flows(Rig& rig, std::span<const Kind> kinds, Recipe recipe = {}) {
    Frames frames;
    for (const Kind kind : kinds) {
        recipe.kind = kind;
        for (recipe.flow = 0; recipe.flow < 32; ++recipe.flow) {
            frames.push_back(rig.frame(recipe));
        }
    }
    return frames;
}

void expect_queue(const Frame& frame, const Arrival& arrival, unsigned queue) {
    expect(arrival.queue == queue, "{} came on queue {}, not {}", frame.describe(), arrival.queue,
           queue);
}

void expect_spread(Rig& rig, const Frames& frames, const RssKey& key,
                   const std::vector<uint16_t>& table = {0, 1, 2, 3}) {
    const Arrivals arrivals = rig.carry(frames);
    for (size_t index = 0; index < frames.size(); ++index) {
        const uint32_t hash = frames[index].hash(key);
        // net/mlx4 leaves the hash in the card's byte order.
        if ((arrivals[index].flags & RTE_MBUF_F_RX_RSS_HASH) != 0 && !rig.b().is("net_mlx4")) {
            expect(arrivals[index].hash == hash, "{} has the hash {:#x}, not {:#x}",
                   frames[index].describe(), arrivals[index].hash, hash);
        }
        expect_queue(frames[index], arrivals[index], table[hash % table.size()]);
    }
}

RssKey start_spreading(Rig& rig, bool with_tunnel_offloads = false) {
    skip_if(rig.job.stock && rig.job.ports[1].is_connectx3, "net/mlx4 ignores the port's key");
    rig.start({.rx_offloads = with_tunnel_offloads ? RTE_ETH_RX_OFFLOAD_CHECKSUM : 0,
               .tx_offloads = with_tunnel_offloads ? RTE_ETH_TX_OFFLOAD_OUTER_IPV4_CKSUM : 0,
               .rx_queues = queue_count,
               .rss_key = make_key(1)});
    return make_key(1);
}

void rss(Rig& rig) {
    const RssKey key = start_spreading(rig);
    expect_spread(rig, many_flows(rig, transport_kinds), key);
    expect_spread(rig, many_flows(rig, std::array{Kind::other4}), key);
    rig.carry(raw_to(rig, {rig.b().mac, broadcast}));
}

void rss_update(Rig& rig) {
    rig.skip_unless_mlxq("the stock drivers take no new key while they run");
    start_spreading(rig);
    RssKey key = make_key(2);
    rte_eth_rss_conf conf{};
    CHECKED(rte_eth_dev_rss_hash_conf_get, rig.b().id, &conf);
    conf.rss_key = key.data();
    conf.rss_key_len = key.size();
    CHECKED(rte_eth_dev_rss_hash_update, rig.b().id, &conf);
    expect_spread(rig, many_flows(rig, transport_kinds), key);
}

void rss_table(Rig& rig) {
    skip_if(rig.job.ports[1].is_connectx3, "a ConnectX-3 has no redirection table");
    const RssKey key = start_spreading(rig);
    CHECKED(rte_eth_dev_info_get, rig.b().id, &rig.b().info);
    std::vector<uint16_t> table(rig.b().info.reta_size);
    std::vector<rte_eth_rss_reta_entry64> groups(table.size() / RTE_ETH_RETA_GROUP_SIZE + 1);
    for (size_t index = 0; index < table.size(); ++index) {
        rte_eth_rss_reta_entry64& group = groups[index / RTE_ETH_RETA_GROUP_SIZE];
        group.mask |= uint64_t{1} << index % RTE_ETH_RETA_GROUP_SIZE;
        group.reta[index % RTE_ETH_RETA_GROUP_SIZE] = table[index] = 3 - index % 3;
    }
    CHECKED(rte_eth_dev_rss_reta_update, rig.b().id, groups.data(), table.size());
    expect_spread(rig, many_flows(rig, transport_kinds), key, table);
}

void rss_multicast(Rig& rig) {
    skip_on_connectx3_vf(rig);
    const RssKey key = start_spreading(rig);
    CHECKED(rte_eth_allmulticast_enable, rig.b().id);
    rig.await_filters();
    expect_spread(rig, many_flows(rig, transport_kinds, {.to = group_mac}), key);
}

void rss_vxlan(Rig& rig) {
    skip_if(rig.job.ports[1].is_connectx3, "a ConnectX-3 Pro may hash the inner packet");
    const RssKey key = start_spreading(rig, /*with_tunnel_offloads=*/true);
    expect_spread(rig, many_flows(rig, transport_kinds, {.tunnel = Tunnel::vxlan}), key);
}

// A rule for B's IPv4 frames or, with a flow's number, for the UDP frames of that flow.
rte_flow* add_rule(Rig& rig, std::optional<unsigned> flow, std::vector<rte_flow_action> actions,
                   unsigned priority = 0) {
    rte_flow_item_eth ethernet{};
    rte_flow_item_eth ethernet_mask{};
    ethernet.hdr.dst_addr = address_of(rig.b().mac);
    ethernet_mask.hdr.dst_addr = address_of(broadcast);
    rte_flow_item_udp udp{};
    rte_flow_item_udp udp_mask{};
    udp.hdr.dst_port = rte_cpu_to_be_16(first_udp_port + flow.value_or(0));
    udp_mask.hdr.dst_port = UINT16_MAX;
    const rte_flow_item pattern[] = {
        {RTE_FLOW_ITEM_TYPE_ETH, &ethernet, nullptr, &ethernet_mask},
        {RTE_FLOW_ITEM_TYPE_IPV4},
        flow ? rte_flow_item{RTE_FLOW_ITEM_TYPE_UDP, &udp, nullptr, &udp_mask} : rte_flow_item{},
        {RTE_FLOW_ITEM_TYPE_END},
    };
    actions.push_back({RTE_FLOW_ACTION_TYPE_END});
    const rte_flow_attr attributes{.priority = priority, .ingress = 1};
    rte_flow_error error{};
    rte_flow* rule = rte_flow_create(rig.b().id, &attributes, pattern, actions.data(), &error);
    expect(rule != nullptr, "rte_flow_create failed: {}",
           error.message != nullptr ? error.message : rte_strerror(rte_errno));
    return rule;
}

rte_flow_action to_queue(uint16_t index) {
    static constexpr rte_flow_action_queue queues[queue_count] = {{0}, {1}, {2}, {3}};
    return {RTE_FLOW_ACTION_TYPE_QUEUE, &queues[index]};
}

void expect_landing(Rig& rig, const Recipe& recipe, unsigned queue) {
    const Frame frame = rig.frame(recipe);
    expect_queue(frame, rig.carry({frame})[0], queue);
}

void flow_queue(Rig& rig) {
    rig.start({.rx_queues = queue_count});
    add_rule(rig, std::nullopt, {to_queue(1)}, 1);
    rte_flow* urgent = add_rule(rig, 5, {to_queue(2)});
    add_rule(rig, 6, {to_queue(3)});
    expect_landing(rig, {.flow = 5}, 2);
    expect_landing(rig, {.flow = 6}, 3);
    expect_landing(rig, {.flow = 7}, 1);
    expect_landing(rig, {.kind = Kind::tcp4, .flow = 5}, 1);
    rte_flow_error error{};
    CHECKED(rte_flow_destroy, rig.b().id, urgent, &error);
    expect_landing(rig, {.flow = 5}, 1);
}

void flow_drop(Rig& rig) {
    rig.start();
    add_rule(rig, 5, {{RTE_FLOW_ACTION_TYPE_DROP}});
    rig.admit_only(rig.frames(2, {.flow = 6}), rig.frames(100, {.flow = 5}));
    rte_flow_error error{};
    CHECKED(rte_flow_flush, rig.b().id, &error);
    rig.carry(rig.frames(2, {.flow = 5}));
}

void flow_rss(Rig& rig) {
    rig.start({.rx_queues = queue_count});
    const RssKey key = make_key(3);
    const std::vector<uint16_t> queues{2, 3};
    const rte_flow_action_rss spread{.types = RTE_ETH_RSS_IPV4 | RTE_ETH_RSS_NONFRAG_IPV4_UDP,
                                     .key_len = sizeof key,
                                     .queue_num = 2,
                                     .key = key.data(),
                                     .queue = queues.data()};
    add_rule(rig, std::nullopt, {{RTE_FLOW_ACTION_TYPE_RSS, &spread}});
    expect_spread(rig, many_flows(rig, std::array{Kind::udp4}), key, queues);
}

// The runs of frames are long enough for the card to compress their CQEs.
void flow_mark(Rig& rig) {
    skip_if(rig.job.ports[1].is_connectx3, "a ConnectX-3 cannot mark");
    rig.start();
    constexpr std::array<rte_flow_action_mark, 3> marks{{{0}, {7}, {0xabcdef}}};
    for (unsigned flow = 0; flow < marks.size(); ++flow) {
        add_rule(rig, flow, {{RTE_FLOW_ACTION_TYPE_MARK, &marks[flow]}, to_queue(0)});
    }
    Frames frames;
    for (unsigned index = 0; index < 1000; ++index) {
        frames.push_back(rig.frame({.flow = index / 13 % 4}));
    }
    const Arrivals arrivals = rig.carry(frames, {.tx_burst = longest_burst});
    for (size_t index = 0; index < frames.size(); ++index) {
        const unsigned flow = frames[index].recipe.flow;
        const Arrival& arrival = arrivals[index];
        const bool marked = (arrival.flags & RTE_MBUF_F_RX_FDIR_ID) != 0;
        expect(flow < marks.size() ? marked && arrival.mark == marks[flow].id : !marked,
               "a frame of rule {} has the mark {:#x} and the flags {:#x}", flow, arrival.mark,
               arrival.flags);
    }
}

void flow_isolate(Rig& rig) {
    rig.start();
    rte_flow_error error{};
    CHECKED(rte_eth_dev_stop, rig.b().id);
    CHECKED(rte_flow_isolate, rig.b().id, 1, &error);
    CHECKED(rte_eth_dev_start, rig.b().id);
    add_rule(rig, 5, {to_queue(0)});
    rig.admit_only(rig.frames(2, {.flow = 5}), raw_to(rig, {rig.b().mac, broadcast}));
}

}  // namespace

Cases steering_cases() {
    return {
        {"mac-filter", "Only the port's addresses and broadcast arrive", mac_filter},
        {"promiscuous", "Every address arrives, once", promiscuous},
        {"multicast", "The multicast list, and all-multicast", multicast},
        {"vlan-filter", "Only listed VLANs arrive", vlan_filter},
        {"rss", "Hashes and queues are those that software predicts", rss},
        {"rss-update", "The same after a new key", rss_update},
        {"rss-table", "The same after a new redirection table", rss_table},
        {"rss-multicast", "The same for multicast", rss_multicast},
        {"rss-vxlan", "A tunnel is spread by its outer headers", rss_vxlan},
        {"flow-queue", "Rules pick queues, by priority", flow_queue},
        {"flow-drop", "A rule drops", flow_drop},
        {"flow-rss", "A rule spreads with its own key and queues", flow_rss},
        {"flow-mark", "Rules mark runs of frames", flow_mark},
        {"flow-isolate", "An isolated port gets only what its rules match", flow_isolate},
    };
}

}  // namespace mlxq::selftest
