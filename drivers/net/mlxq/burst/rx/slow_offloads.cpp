#include "slow_offloads.h"

#include <rte_ether.h>

#include <algorithm>
#include <span>
#include <utility>

namespace mlxq {
namespace {

constexpr unsigned addresses_size = 2 * RTE_ETHER_ADDR_LEN;

void chain_segments(const RxRing& ring, rte_mbuf& packet, rte_mbuf** more) {
    packet.data_len = std::min<uint32_t>(packet.pkt_len, ring.buffer_size - RTE_PKTMBUF_HEADROOM);
    rte_mbuf* last = &packet;
    for (uint32_t left = packet.pkt_len - packet.data_len; left != 0; left -= last->data_len) {
        last = last->next = std::exchange(*more++, nullptr);
        store(&last->rearm_data, ring.rearm);
        last->data_off = 0;
        last->data_len = std::min<uint32_t>(left, ring.buffer_size);
        ++packet.nb_segs;
    }
}

const uint8_t* vlan_tag_in(const rte_mbuf& packet) {
    const auto* type = rte_pktmbuf_mtod_offset(&packet, const uint8_t*, addresses_size);
    const bool tagged = packet.data_len >= RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN &&
                        load_be16(type) == RTE_ETHER_TYPE_VLAN;
    return tagged ? type + sizeof(uint16_t) : nullptr;
}

// Untagged frames pass, and so do those with only a priority.
bool passes_vlan_filter(const RxRing& ring, const rte_mbuf& packet) {
    unsigned id = 0;
    if ((packet.ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED) != 0) {
        id = packet.vlan_tci & RTE_ETHER_MAX_VLAN_ID;
    } else if (const uint8_t* tag = vlan_tag_in(packet)) {
        id = load_be16(tag) & RTE_ETHER_MAX_VLAN_ID;
    }
    return id == 0 ||
           (__atomic_load_n(&ring.allowed_vlans[id / 64], __ATOMIC_RELAXED) >> id % 64 & 1) != 0;
}

}  // namespace

template <typename Change>
void SlowOffloads::change(Change change) {
    State before = state_.load();
    State after{};
    do {
        change(after = before);
    } while (!state_.compare_exchange_weak(before, after));
}

void SlowOffloads::set(uint8_t offload, bool on) {
    change([&](State& state) {
        state.on = on ? state.on | offload : state.on & ~offload;
        state.ending &= ~offload;
    });
}

void SlowOffloads::end_after(uint8_t offload, unsigned frames) {
    change([&](State& state) {
        if ((state.on & ~state.ending & offload) != 0) {
            state.ending |= offload;
            state.frames_until_end = frames;
        }
    });
}

void SlowOffloads::count_frames(unsigned frames) {
    if (state_.load(std::memory_order_relaxed).ending == 0) {
        return;
    }
    change([&](State& state) {
        if (frames < state.frames_until_end) {
            state.frames_until_end -= frames;
        } else {
            state.on &= ~std::exchange(state.ending, 0);
        }
    });
}

void trim_crc_and_chain(RxRing& ring, rte_mbuf** packets, unsigned count) {
    const uint8_t offloads = ring.slow_offloads.get();
    for (unsigned index = 0; index < count; ++index) {
        rte_mbuf& packet = *packets[index];
        if ((offloads & SlowOffloads::crc) != 0) {
            packet.data_len = packet.pkt_len -= RTE_ETHER_CRC_LEN;
        }
        if ((offloads & SlowOffloads::scatter) != 0) {
            chain_segments(ring, packet, ring.more_mbufs_of(ring.tail + index));
        }
    }
}

unsigned deliver_slowly(RxRing& ring, rte_mbuf** packets, unsigned count) {
    const uint8_t offloads = ring.slow_offloads.get();
    unsigned kept = 0;
    uint64_t bytes = 0;
    for (rte_mbuf* packet : std::span(packets, count)) {
        if ((offloads & SlowOffloads::filter_vlan) != 0 && !passes_vlan_filter(ring, *packet)) {
            rte_pktmbuf_free(packet);
            continue;
        }
        if ((offloads & SlowOffloads::strip_vlan) != 0) {
            rte_vlan_strip(packet);
        }
        bytes += packet->pkt_len;
        packets[kept++] = packet;
    }
    ring.slow_offloads.count_frames(count);
    ring.counters(Count::packets).add(kept);
    ring.counters(Count::bytes).add(bytes);
    ring.counters(Count::filtered).add(count - kept);
    return kept;
}

}  // namespace mlxq
