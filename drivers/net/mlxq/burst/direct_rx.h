// The direct receive burst, over the completion format `Cqe` of either family.
#pragma once

#include <rte_prefetch.h>

#include "mbuf_writer.h"
#include "mlx5/groups.h"
#include "rx_extras.h"
#include "rx_refill.h"

namespace mlxq {
inline namespace MLXQ_VARIANT {

// Takes the completions that have the same status byte as the first, which is a packet's.
template <typename Cqe, bool hashes>
[[gnu::noinline]] Taken take_packets(RxRing& ring, const uint8_t* cqe, rte_mbuf** packets,
                                     unsigned wanted) {
    // Only completions are prefetched. Mbufs are just written, and prefetching them cost cycles.
    constexpr size_t lookahead = 8;
    const uint8_t status = cqe[Cqe::size - 1];
    rte_mbuf* const* mbufs = ring.mbufs + (ring.tail & ring.mask);
    const uint32_t kind_mask = ring.kind_mask;
    const size_t limit = std::min(wanted, ring.cq.until_end());
    MbufWriter<hashes> writer(ring);

    const auto is_ready = [&](size_t ahead) {
        return cqe[ahead * Cqe::stride + Cqe::size - 1] == status;
    };
    size_t count = 0;
    const auto take = [&](size_t ahead) {
        const uint8_t* entry = cqe + ahead * Cqe::stride;
        writer.write(mbufs[count + ahead], Cqe::kind(entry, kind_mask), entry + Cqe::length_at,
                     entry + Cqe::hash_at);
    };
    while (count + 4 <= limit && is_ready(0) && is_ready(1) && is_ready(2) && is_ready(3)) {
        order_owner_before_completion();
        if (Cqe::has_bad_fcs(cqe, 4)) [[unlikely]] {
            break;
        }
        repeat<4>([&](size_t ahead) {
            rte_prefetch0(cqe + (ahead + lookahead) * Cqe::stride);
            take(ahead);
        });
        copy_pointers<4>(packets + count, mbufs + count);
        count += 4;
        cqe += 4 * Cqe::stride;
    }
    for (; count < limit && is_ready(0); ++count, cqe += Cqe::stride) {
        order_owner_before_completion();
        if (Cqe::has_bad_fcs(cqe, 1)) [[unlikely]] {
            break;
        }
        take(0);
        packets[count] = mbufs[count];
    }
    ring.cq.index += count;
    return {static_cast<uint32_t>(count), writer.bytes()};
}

// The packets of a compressed group share one completion, which a `step` of 0 says.
template <typename Cqe>
[[gnu::noinline]] void add_extras(RxRing& ring, const uint8_t* cqe, size_t step, rte_mbuf** packets,
                                  unsigned count) {
    for (unsigned index = 0; index < count; ++index, cqe += step) {
        Cqe::add_extras(ring, cqe, *packets[index]);
    }
    shape_packets(ring, packets, count);
}

// Returns whether the queue carries on.
template <typename Cqe>
[[gnu::cold, gnu::noinline]] bool take_error(RxRing& ring, Entry entry) {
    const uint8_t* cqe = ring.cq.entry<Cqe>(ring.cq.index++);
    if (entry == Entry::bad_frame) {
        ring.drop_frame();
        return true;
    }
    ring.counters(Count::errors).add(Cqe::is_flush(cqe) ? 0 : 1);
    ring.fail("syndrome", cqe[Cqe::syndrome_at], cqe[Cqe::syndrome_at - 1]);
    return false;
}

template <typename Cqe, bool hashes>
[[gnu::noinline]] unsigned take_completions(RxRing& ring, rte_mbuf** packets, unsigned wanted,
                                            Entry entry) {
    const uint32_t first = ring.cq.index;
    Taken all{};
    while (true) {
        const uint8_t* cqe = ring.cq.entry<Cqe>(ring.cq.index);
        const unsigned limit = std::min(wanted - all.packets, ring.until_end(ring.tail));
        rte_mbuf** next = packets + all.packets;
        Taken run{};
        if (entry == Entry::done) {
            run = take_packets<Cqe, hashes>(ring, cqe, next, limit);
        } else if (entry == Entry::group) {
            if constexpr (Cqe::compresses) {
                run = mlx5::take_group<Cqe, hashes>(ring, cqe, next, limit);
            }
        } else if (!take_error<Cqe>(ring, entry)) {
            break;
        }
        if (ring.extras.get() != 0) [[unlikely]] {
            add_extras<Cqe>(ring, cqe, entry == Entry::done ? Cqe::stride : 0, next, run.packets);
        }
        ring.tail += run.packets;
        all = {all.packets + run.packets, all.bytes + run.bytes};
        if (all.packets == wanted ||
            (entry = ring.cq.classify<Cqe>(ring.cq.index)) == Entry::none) {
            break;
        }
    }
    ring.cq.release();
    ring.counters(Count::completions).add(ring.cq.index - first);
    return deliver(ring, packets, all.packets, all.bytes);
}

inline void hand_over_buffers(RxRing& ring) {
    order_descriptor_before_handover();
    write_record(ring.record, ring.head & 0xffff);
    ring.counters(Count::doorbells).add(1);
}

inline bool post_first(RxRing& ring) {
    hand_over_buffers(ring);
    return true;
}

[[gnu::noinline]] inline void post_buffers(RxRing& ring) {
    if (refill<Layout::card>(ring) != 0) {
        hand_over_buffers(ring);
    }
}

template <typename Cqe>
uint16_t receive(void* queue, rte_mbuf** packets, uint16_t wanted) {
    auto& ring = *static_cast<RxRing*>(queue);
    if (!ring.is_usable()) {
        return 0;
    }
    const Entry entry = ring.cq.classify<Cqe>(ring.cq.index);
    unsigned count = 0;
    if (entry != Entry::none) {
        count = ring.hashes ? take_completions<Cqe, true>(ring, packets, wanted, entry)
                            : take_completions<Cqe, false>(ring, packets, wanted, entry);
    }
    if (ring.vacancies() >= ring.refill_threshold) {
        post_buffers(ring);
    }
    return count;
}

// It changes nothing. Beside a burst on another thread its answer is rough, but within the ring.
template <typename Cqe>
unsigned count_waiting(RxRing& ring) {
    const CompletionRing cq = ring.cq;
    unsigned count = 0;
    while (count < ring.size()) {
        const Entry entry = cq.classify<Cqe>(cq.index + count);
        if (entry == Entry::none || entry == Entry::failure) {
            break;
        }
        const uint32_t length = entry == Entry::group ? cq.length_of<Cqe>(cq.index + count) : 1;
        count += std::clamp(length, 1U, ring.size() - count);
    }
    return count - std::min(count, ring.group_position);
}

// After a reset, of a queue in either direction.
template <typename Cqe>
void discard_completions(Ring& ring) {
    for (Entry entry; (entry = ring.cq.classify<Cqe>(ring.cq.index)) != Entry::none;) {
        if (entry == Entry::group) {
            mlx5::close_group<Cqe>(ring.cq, ring.cq.length_of<Cqe>(ring.cq.index));
        } else {
            ++ring.cq.index;
        }
    }
    ring.cq.release();
}

}  // namespace MLXQ_VARIANT
}  // namespace mlxq
