#pragma once

#include <algorithm>

#include "burst/common/mbuf_fields.h"
#include "burst/common/ring.h"

namespace mlxq {

constexpr unsigned scratch_size = 32;

// TCP's and UDP's flags share this bit, and the cards find the protocol themselves.
constexpr uint64_t l4_checksum_flag = RTE_MBUF_F_TX_TCP_CKSUM & RTE_MBUF_F_TX_UDP_CKSUM;

// A set of tunnels has one bit for each value of ol_flags' tunnel field.
template <std::integral... Flags>
constexpr uint16_t tunnel_set(Flags... flags) {
    return (... | (1U << (flags & RTE_MBUF_F_TX_TUNNEL_MASK) / RTE_MBUF_F_TX_TUNNEL_VXLAN));
}

// `mbufs` holds each packet until a CQE says that it has left. Only some WQEs are signalled (ask
// for a CQE), and that CQE covers every WQE before them too.
//
//   tail ....... completed ....... signalled ....... head
//    can be freed    a CQE will come     no CQE is asked for yet
struct alignas(RTE_CACHE_LINE_SIZE) TxRing : Ring {
    uint32_t completed = 0;
    uint32_t signalled = 0;
    uint32_t signal_interval = 0;  // At most half the ring, which thus never fills unsignalled.
    bool signal_each_call = false;
    bool fast_free = false;
    uint64_t flag_mask = 0;  // The ol_flags that this queue acts on.

    // Each packet has `scratch_size` bytes of registered memory, for a header that the driver must
    // put together and the card cannot take inline.
    uint8_t* scratch = nullptr;
    uint32_t scratch_lkey = 0;
    uint32_t max_tso_payload = 0;
    uint16_t max_segments = 0;
    uint16_t tunnels = 0;         // Those that offloads reach into,
    uint16_t parser_tunnels = 0;  // and those of them that take mlx5's software parser.

    bool needs_parser(uint64_t ol_flags) const {
        return (tunnel_set(ol_flags & flag_mask) & parser_tunnels) != 0;
    }
    unsigned room() const { return size() - (head - tail); }
    unsigned unsignalled() const { return head - signalled; }
    unsigned until_signal() const { return signal_interval - unsignalled(); }
    uint8_t* scratch_of(uint32_t at) const { return scratch + size_t{at & mask} * scratch_size; }

    // Keeps packets whose WQEs are written.
    MLXQ_INLINE void hold(rte_mbuf* const* packets, unsigned count) {
        rte_mbuf** slots = mbufs + (head & mask);
        if (count == 1) {
            *slots = *packets;
        } else if (count % 8 == 0 && count <= until_end(head)) [[likely]] {
            for (size_t index = 0; index != count; index += 8) {
                copy_pointers<8>(slots + index, packets + index);
            }
        } else {
            hold_any(packets, count);
        }
        head += count;
    }

    void count_sent(unsigned frames, uint64_t bytes) {
        counters(Count::packets).add(frames);
        counters(Count::bytes).add(bytes);
    }

    // Frees the next `count` packets, which must have completed.
    void free_packets(unsigned count);

    MLXQ_INLINE void free_completed() {
        const unsigned count = completed - tail;
        if (count == 0) {
            return;
        }
        if (!fast_free || count > until_end(tail)) {
            free_packets(count);
            return;
        }
        rte_mbuf** packets = mbufs + (tail & mask);
        tail += count;
        rte_mempool_put_bulk(packets[0]->pool, reinterpret_cast<void**>(packets), count);
    }

    // Frees and counts a packet that no card could send.
    [[gnu::cold]] void drop(rte_mbuf* packet);

    // Call this only once the card has let go of the ring.
    void free_all();

private:
    void hold_any(rte_mbuf* const* packets, unsigned count);
};

}  // namespace mlxq
