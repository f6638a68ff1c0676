#include "slow_offloads.h"

#include <rte_ether.h>

#include <algorithm>
#include <span>
#include <utility>

namespace mlxq {
namespace {

constexpr unsigned addresses_size = 2 * RTE_ETHER_ADDR_LEN;

// A tag with only a priority passes.
MLXQ_INLINE bool is_allowed(const uint64_t* allowed, uint32_t tci) {
    const uint64_t word = __atomic_load_n(&allowed[tci / 64 % 64], __ATOMIC_RELAXED);
    return likely((word >> tci % 64 & 1) != 0) || (tci & RTE_ETHER_MAX_VLAN_ID) == 0;
}

// Untagged frames pass, and so do those too short to hold a tag.
template <bool card_strips>
MLXQ_INLINE bool passes_vlan_filter(const uint64_t* allowed, const rte_mbuf& packet) {
    if (card_strips && (packet.ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED) != 0) {
        return is_allowed(allowed, packet.vlan_tci);
    }
    const auto* frame = static_cast<const uint8_t*>(packet.buf_addr) + RTE_PKTMBUF_HEADROOM;
    const uint32_t tci = load_be32(frame + addresses_size) - (uint32_t{RTE_ETHER_TYPE_VLAN} << 16);
    return tci > UINT16_MAX || is_allowed(allowed, tci) ||
           packet.data_len < RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN;
}

// Frees the packets of other VLANs, and takes their lengths off `bytes`. Returns how many remain.
template <bool card_strips>
unsigned filter_vlans(RxRing& ring, rte_mbuf** packets, unsigned count, uint64_t& bytes) {
    const auto passes = [allowed = ring.allowed_vlans](const rte_mbuf* packet) {
        return passes_vlan_filter<card_strips>(allowed, *packet);
    };
    rte_mbuf** const end = packets + count;
    rte_mbuf** kept = std::find_if_not(packets, end, passes);
    if (kept == end) [[likely]] {
        return count;
    }
    for (rte_mbuf* packet : std::span(kept, end)) {
        if (passes(packet)) {
            *kept++ = packet;
        } else {
            bytes -= packet->pkt_len;
            rte_pktmbuf_free(packet);
        }
    }
    ring.counters(Count::filtered).add(end - kept);
    return kept - packets;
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

void chain_segments(const RxRing& ring, std::span<rte_mbuf*> packets) {
    const uint32_t room = ring.buffer_size;
    RearmData rearm = ring.rearm;
    rearm.rearm_data &= ~uint64_t{UINT16_MAX};  // Later segments have a data_off of 0.
    uint32_t index = ring.tail;
    for (rte_mbuf* packet : packets) {
        rte_mbuf** const more = ring.more_mbufs_of(index++);
        rte_mbuf** next = more;
        rte_mbuf* last = packet;
        uint32_t left = packet->pkt_len;
        for (uint32_t fits = room - RTE_PKTMBUF_HEADROOM; left > fits; fits = room) {
            prefetch_for_store(&last->next);
            last->data_len = fits;
            left -= fits;
            last = last->next = std::exchange(*next++, nullptr);
            prefetch_for_store(last);
            store(&last->rearm_data, rearm);
        }
        last->data_len = left;
        packet->nb_segs = 1 + (next - more);
    }
}

unsigned deliver_slowly(RxRing& ring, rte_mbuf** packets, unsigned count, uint64_t bytes) {
    const uint8_t offloads = ring.slow_offloads.get();
    ring.slow_offloads.count_frames(count);
    if ((offloads & SlowOffloads::crc) != 0) [[unlikely]] {
        bytes -= uint64_t{count} * RTE_ETHER_CRC_LEN;
    }
    if ((offloads & SlowOffloads::filter_vlan) != 0) {
        count = (offloads & SlowOffloads::stripped_vlan) != 0
                    ? filter_vlans<true>(ring, packets, count, bytes)
                    : filter_vlans<false>(ring, packets, count, bytes);
    }
    if ((offloads & SlowOffloads::strip_vlan) != 0) {
        for (rte_mbuf* packet : std::span(packets, count)) {
            bytes -= rte_vlan_strip(packet) == 0 ? RTE_VLAN_HLEN : 0;
        }
    }
    ring.counters(Count::packets).add(count);
    ring.counters(Count::bytes).add(bytes);
    return count;
}

}  // namespace mlxq
