// Frames of every size and shape cross the cable unchanged.
#include <dlfcn.h>
#include <rte_version.h>
#include <zlib.h>

#include <filesystem>

#include "cases.h"

namespace mlxq::selftest {
namespace {

constexpr uint16_t jumbo_mtu = 9000;
constexpr unsigned jumbo_frame = jumbo_mtu + RTE_ETHER_HDR_LEN;

Frames of_sizes(Rig& rig, unsigned first, unsigned last, unsigned step = 1) {
    Frames frames;
    for (unsigned size = first; size <= last; size += step) {
        frames.push_back(rig.frame({.kind = Kind::raw, .size = size}));
    }
    return frames;
}

void cable(Rig& rig) {
    rig.start();
    say(word::fact, "driver", rig.a().info.driver_name);
    say(word::fact, "DPDK", rte_version());
    // The file's name ends in rdma-core's release.
    if (Dl_info verbs{}; dladdr(verbs_function("ibv_get_device_list"), &verbs) != 0) {
        say(word::fact, "rdma-core",
            std::filesystem::canonical(verbs.dli_fname).filename().c_str());
    }
    if (const std::string mode = rig.a().tx_burst_mode(); !mode.empty()) {
        say(word::fact, "Tx burst", mode);
    }
    if (const std::string mode = rig.b().rx_burst_mode(); !mode.empty()) {
        say(word::fact, "Rx burst", mode);
    }
    if (rte_eth_link link{}; rte_eth_link_get_nowait(rig.a().id, &link) == 0) {
        say(word::fact, "link", rte_eth_link_speed_to_str(link.link_speed));
    }
}

void every_size(Rig& rig, const std::string& devargs) {
    skip_if(!devargs.empty() && rig.job.ports[0].is_connectx3, "a ConnectX-3 has no such mode");
    rig.start({.devargs = devargs});
    rig.carry(of_sizes(rig, shortest_frame, longest_frame));
}

void short_frames(Rig& rig) {
    rig.start();
    rig.carry(of_sizes(rig, RTE_ETHER_HDR_LEN + sizeof(uint32_t), shortest_frame));
}

void bursts(Rig& rig) {
    rig.start();
    for (const unsigned size : {1U, 2U, 3U, 5U, 31U, 32U, 33U, 65U, longest_burst}) {
        // net/mlx5 returns nothing to a burst of under four.
        const unsigned rx_size = rig.job.stock ? std::max(size, 4U) : size;
        rig.carry(rig.frames(300), {.tx_burst = size});
        rig.carry(rig.frames(300), {.tx_burst = longest_burst, .rx_burst = rx_size});
    }
}

// WQEs of many lengths wrap round a short ring, and overwrite the remains of longer ones.
void chains(Rig& rig) {
    rig.start({.tx_offloads = RTE_ETH_TX_OFFLOAD_MULTI_SEGS, .tx_size = 64});
    // net/mlx4 does not say what its limit is.
    const unsigned most =
        rig.a().is("net_mlx4") ? 4 : std::min<unsigned>(rig.a().info.tx_desc_lim.nb_seg_max, 30);
    Frames frames = rig.frames(600, {.size = longest_frame});
    for (unsigned index = 0; index < frames.size(); ++index) {
        frames[index].first_segments.assign(index * 7 % most, 18 + index % 31);
    }
    rig.carry(frames);
}

void short_segments(Rig& rig) {
    rig.start({.tx_offloads = RTE_ETH_TX_OFFLOAD_MULTI_SEGS});
    Frames frames = rig.frames(40, {.size = 200});
    for (unsigned index = 0; index < frames.size(); ++index) {
        frames[index].first_segments = {index / 2 + 1, index % 2 + 1};
    }
    rig.carry(frames);
}

void jumbo(Rig& rig) {
    rte_mempool* pool = rig.add_pool(1023, 9216);
    rig.start({.rx_size = 256, .tx_size = 128, .mtu = jumbo_mtu, .rx_pool = pool, .tx_pool = pool});
    rig.carry(of_sizes(rig, jumbo_frame - 100 * 89, jumbo_frame, 89));
}

void scatter(Rig& rig) {
    rig.start({.rx_offloads = RTE_ETH_RX_OFFLOAD_SCATTER,
               .tx_offloads = RTE_ETH_TX_OFFLOAD_MULTI_SEGS,
               .mtu = jumbo_mtu});
    constexpr unsigned first = RTE_MBUF_DEFAULT_DATAROOM;
    for (const unsigned edge : {first, first + RTE_MBUF_DEFAULT_BUF_SIZE, 2 * first}) {
        rig.carry(of_sizes(rig, edge - 5, edge + 5));
    }
    const Arrivals arrivals = rig.carry(of_sizes(rig, jumbo_frame - 200 * 43, jumbo_frame, 43));
    expect(arrivals.back().segments > 1, "a jumbo frame came in one small mbuf");
}

void mtu(Rig& rig) {
    rte_mempool* pool = rig.add_pool(1023, 9216);
    rig.start({.rx_size = 256, .tx_size = 128, .mtu = jumbo_mtu, .rx_pool = pool, .tx_pool = pool});
    const auto set_mtu = [&](uint16_t mtu) {
        CHECKED(rte_eth_dev_stop, rig.b().id);
        CHECKED(rte_eth_dev_set_mtu, rig.b().id, mtu);
        CHECKED(rte_eth_dev_start, rig.b().id);
        rig.await_cable();
    };
    // A VF's port has the MTU of its host.
    if (!rig.job.ports[1].is_vf) {
        set_mtu(RTE_ETHER_MTU);
        rig.admit_only({rig.frame({.size = longest_frame})}, rig.frames(4, {.size = 3000}));
    }
    set_mtu(4000);
    rig.carry(rig.frames(4, {.size = 4000 + RTE_ETHER_HDR_LEN}));
}

void crc(Rig& rig) {
    rig.start({.rx_offloads = RTE_ETH_RX_OFFLOAD_KEEP_CRC});
    const Frames frames = of_sizes(rig, shortest_frame, longest_frame, 37);
    const Arrivals arrivals = rig.carry(frames);
    for (size_t index = 0; index < frames.size(); ++index) {
        const Bytes& bytes = frames[index].bytes;
        const uint32_t right = crc32_z(0, bytes.data(), bytes.size());
        expect(arrivals[index].crc == right, "{} is followed by {:#010x}, not its CRC {:#010x}",
               frames[index].describe(), arrivals[index].crc, right);
    }
}

}  // namespace

Cases frame_cases() {
    return {
        {cable_case, "The ports start, and frames cross both ways", cable},
        {"sizes", "Every size from 60 to 1,514 bytes", [](Rig& rig) { every_size(rig, ""); }},
        {"single-sends", "The same without multi-packet descriptors",
         [](Rig& rig) { every_size(rig, "txq_mpw_en=0"); }},
        {"inlining", "The same with frames copied into descriptors",
         [](Rig& rig) { every_size(rig, "txqs_min_inline=0"); }},
        {"single-inlining", "The same with both of those",
         [](Rig& rig) { every_size(rig, "txqs_min_inline=0,txq_mpw_en=0"); }},
        {"padded-writes", "The same with Rx writes padded to a cache line",
         [](Rig& rig) { every_size(rig, "rxq_pkt_pad_en=1"); }},
        {"short-frames", "Frames under 60 bytes are padded", short_frames},
        {"bursts", "Tx and Rx bursts of 1 to 256", bursts},
        {"chains", "Chains of up to 30 mbufs, round a short ring", chains},
        {"short-segments", "Chains that split the Ethernet header", short_segments},
        {"jumbo", "Frames of up to 9,014 bytes in one mbuf", jumbo},
        {"scatter", "Jumbo frames in chains of small mbufs", scatter},
        {"mtu", "A new MTU decides which frames arrive", mtu},
        {"crc", "A kept CRC follows the frame", crc},
    };
}

}  // namespace mlxq::selftest
