#pragma once

#include <algorithm>

#include "ring.h"

namespace mlxq {

struct VerbsTx;

// The least that a ConnectX-4 takes inline. Shorter frames are padded to it on every card.
constexpr unsigned min_send_length = 18;
constexpr unsigned max_tso_header = 192;
constexpr unsigned scratch_size = 32;
constexpr unsigned max_descriptor_size = 1024;
constexpr unsigned max_packets_per_descriptor = 32;

// TCP's and UDP's flags share this bit, and the cards find the protocol themselves.
constexpr uint64_t l4_checksum_flag = RTE_MBUF_F_TX_TCP_CKSUM & RTE_MBUF_F_TX_UDP_CKSUM;

// A place in a send queue, counted in packets and in blocks.
struct SendPosition {
    uint32_t packets = 0;
    uint32_t blocks = 0;
};

// `mbufs` holds each packet until a completion says that it has left. A packet that was inlined
// whole is freed at once, and leaves a null there.
struct alignas(RTE_CACHE_LINE_SIZE) TxRing : Ring {
    SendPosition completed;  // The mbufs from `tail` up to here can be freed.
    uint32_t free_threshold = 0;
    uint32_t freed_early = 0;  // How many nulls lie between `tail` and `head`.
    bool fast_free = false;
    bool signal_each_call = false;
    uint32_t signal_interval = 0;  // At most half the ring, which so never fills unsignalled.
    SendPosition signalled;        // Just past the last descriptor that asks for a completion.
    uint64_t flag_mask = 0;        // The mbuf flags that this queue acts on.
    VerbsTx* verbs = nullptr;

    // The direct paths' descriptors.
    uint8_t* blocks = nullptr;
    uint32_t block_mask = 0;
    uint32_t block_head = 0;
    uint32_t block_tail = 0;
    uint32_t usable_blocks = 0;
    uint8_t* last_descriptor = nullptr;
    SendPosition* promised = nullptr;  // What each entry of the completion queue will mean.
    uint32_t promises = 0;
    uint32_t queue_number = 0;

    // mlx5
    rte_be32_t* record = nullptr;
    uint16_t inline_min = 0;    // Of every frame.
    uint16_t inline_send = 0;   // Whole frames up to this long, in a descriptor of their own,
    uint16_t inline_multi = 0;  // and in a multi-packet one.
    bool flush_doorbell = false;

    // mlx4
    bool repeat_destination = false;  // With SR-IOV, the embedded switch reads it from the WQE.
    uint32_t held_word = 0;           // The first of `last_descriptor`, if the card lacks it yet.

    // Registered memory, for each packet, where a header that cannot be inlined is put together.
    uint8_t* scratch = nullptr;
    uint32_t scratch_lkey = 0;
    uint32_t max_tso_payload = 0;
    uint16_t max_segments = 0;

    // Where a secondary process finds the doorbell, in the device's command descriptor.
    off_t doorbell_page = 0;
    uint32_t doorbell_offset = 0;

    // A descriptor that cannot be written in place is put together here.
    alignas(block_size) uint8_t staging[max_descriptor_size];

    unsigned room() const { return size() - (head - tail); }
    unsigned free_blocks() const { return usable_blocks - (block_head - block_tail); }
    unsigned blocks_until_end() const { return block_mask + 1 - (block_head & block_mask); }
    uint8_t* block(uint32_t at) const { return blocks + size_t{at & block_mask} * block_size; }
    uint8_t* scratch_of(uint32_t at) const { return scratch + size_t{at & mask} * scratch_size; }
    unsigned unsignalled() const { return head - signalled.packets; }

    // Keeps packets whose descriptors are written.
    void hold(rte_mbuf* const* packets, unsigned count) {
        if (count == 1) {
            mbufs[head & mask] = *packets;
        } else if (const unsigned first = until_end(head); count <= first) [[likely]] {
            std::copy_n(packets, count, mbufs + (head & mask));
        } else {
            std::copy_n(packets, first, mbufs + (head & mask));
            std::copy_n(packets + first, count - first, mbufs);
        }
        head += count;
    }

    // In place of `hold`, for packets that their WQEs hold whole.
    void free_inlined(rte_mbuf* const* packets, unsigned count);

    // The same for those of up to `longest` bytes, among others.
    void hold_or_free(rte_mbuf* const* packets, unsigned count, unsigned longest);

    void count_sent(unsigned frames, uint64_t bytes) {
        counters(Count::packets).add(frames);
        counters(Count::bytes).add(bytes);
    }

    // Frees the next `count` packets, which must have completed.
    void free_packets(unsigned count);

    MLXQ_INLINE void free_completed() {
        const unsigned count = completed.packets - tail;
        if (count == 0) {
            return;
        }
        if (!fast_free || freed_early != 0 || count > until_end(tail)) {
            free_packets(count);
            return;
        }
        rte_mbuf** packets = mbufs + (tail & mask);
        tail += count;
        rte_mempool_put_bulk(packets[0]->pool, reinterpret_cast<void**>(packets), count);
    }

    // For a packet that no card could send.
    [[gnu::cold]] void drop(rte_mbuf* packet);

    // Once the card has let go of the ring.
    void free_all();
};

}  // namespace mlxq
