// The direct Rx burst, for either family. `Cqe` is mlx4::RxCqe or mlx5::RxCqe. A burst
//
//   1. takes runs of CQEs, plain or compressed, and fills an mbuf from each;
//   2. gives those CQEs back to the card, by the CQ's doorbell record;
//   3. once enough WQEs are empty, refills them and advances the RQ's doorbell record.
#pragma once

#include <rte_prefetch.h>

#include "mlx5_compressed.h"
#include "refill.h"
#include "slow_offloads.h"

namespace mlxq::direct {
inline namespace MLXQ_ISA {

// Takes a run of packets, four at a time. A CQE is ready, and is a packet's, if its last byte (the
// owner bit and the opcode) equals that of the first CQE, which the caller has checked.
// A bad FCS ends the run.
template <typename Cqe, bool with_hash>
MLXQ_INLINE Taken take_packets(DirectRxRing& ring, const uint8_t* cqe, rte_mbuf** packets,
                               unsigned wanted) {
    // Every other CQE is prefetched, which does as well as all of them.
    // Prefetching frames would cost a program that never reads them more than it saves others.
    constexpr size_t lookahead = 8;
    const uint8_t op_own = cqe[Cqe::size - 1];
    rte_mbuf* const* mbufs = ring.mbufs + (ring.tail & ring.mask);
    const uint32_t type_mask = ring.type_mask;
    const size_t limit = std::min(wanted, ring.cq.until_end());
    MbufWriter<with_hash> writer(ring.rearm);

    const auto is_ready = [&](size_t ahead) {
        return cqe[ahead * Cqe::stride + Cqe::size - 1] == op_own;
    };
    size_t count = 0;
    const auto take = [&](size_t ahead) {
        const uint8_t* each = cqe + ahead * Cqe::stride;
        writer.template write<Cqe>(mbufs[count + ahead], Cqe::type(each, type_mask), each);
    };
    const size_t fours = limit & ~size_t{3};
    while (count != fours && is_ready(0) && is_ready(1) && is_ready(2) && is_ready(3)) {
        order_owner_before_cqe();
        if (Cqe::has_bad_fcs(cqe, 4)) [[unlikely]] {
            break;
        }
        rte_prefetch0(cqe + lookahead * Cqe::stride);
        rte_prefetch0(cqe + (lookahead + 2) * Cqe::stride);
        repeat<4>(take);
        copy_pointers<4>(packets + count, mbufs + count);
        count += 4;
        cqe += 4 * Cqe::stride;
    }
    for (; count < limit && is_ready(0); ++count, cqe += Cqe::stride) {
        order_owner_before_cqe();
        if (Cqe::has_bad_fcs(cqe, 1)) [[unlikely]] {
            break;
        }
        take(0);
        packets[count] = mbufs[count];
    }
    ring.cq.index += count;
    return {static_cast<uint32_t>(count), writer.bytes()};
}

// `step` is the distance between the packets' CQEs. It is 0 in a compressed session, whose packets
// all share the title.
template <typename Cqe>
[[gnu::noinline]] void add_slow_offloads(DirectRxRing& ring, const uint8_t* cqe, size_t step,
                                         rte_mbuf** packets, unsigned count) {
    Cqe::add_slow_offloads(ring, {cqe, step, {packets, count}});
    trim_crc_and_chain(ring, packets, count);
}

// Takes an error CQE, or one with a bad FCS. Returns whether the queue carries on.
template <typename Cqe>
[[gnu::cold, gnu::noinline]] bool take_error(DirectRxRing& ring, CqeStatus status) {
    const uint8_t* cqe = ring.cq.cqe<Cqe>(ring.cq.index++);
    if (status != CqeStatus::failure) {
        ring.drop_frame();
        return true;
    }
    ring.counters(Count::errors).add(cqe[Cqe::syndrome_at] == Cqe::flush_syndrome ? 0 : 1);
    ring.fail("syndrome", cqe[Cqe::syndrome_at], cqe[Cqe::syndrome_at - 1]);
    return false;
}

// Gives the card the WQEs up to `head`, which cannot fail here as it can through verbs.
inline bool hand_over_wqes(RxRing& ring) {
    order_wqe_before_handover();
    write_doorbell_record(static_cast<DirectRxRing&>(ring).doorbell_record, ring.head & 0xffff);
    ring.counters(Count::doorbells).add(1);
    return true;
}

[[gnu::noinline]] inline void post_wqes(DirectRxRing& ring) {
    if (refill<SegmentFormat::wqe>(ring, ring.refillable_wqes()) != 0) {
        hand_over_wqes(ring);
    }
}

MLXQ_INLINE void refill_if_due(DirectRxRing& ring) {
    if (ring.refillable_wqes() >= ring.refill_threshold) {
        post_wqes(ring);
    }
}

MLXQ_INLINE uint16_t end_burst(DirectRxRing& ring, rte_mbuf** packets, Taken taken, unsigned cqes) {
    ring.cq.release();
    ring.counters(Count::completions).add(cqes);
    const unsigned count = deliver(ring, packets, taken.packets, taken.bytes);
    refill_if_due(ring);
    return count;
}

// The burst, once it has seen a first CQE with this status.
template <typename Cqe, bool with_hash>
MLXQ_LOOP uint16_t take_cqes(DirectRxRing& ring, rte_mbuf** packets, unsigned wanted,
                             CqeStatus status) {
    const uint32_t first = ring.cq.index;
    Taken all{};
    while (true) {
        const uint8_t* cqe = ring.cq.cqe<Cqe>(ring.cq.index);
        const unsigned limit = std::min(wanted - all.packets, ring.until_end(ring.tail));
        rte_mbuf** next = packets + all.packets;
        Taken run{};
        if (status == CqeStatus::done) [[likely]] {
            run = take_packets<Cqe, with_hash>(ring, cqe, next, limit);
            if (unlikely(run.packets == 0) && Cqe::has_bad_fcs(cqe, 1)) {
                take_error<Cqe>(ring, status);
            }
        } else if (status == CqeStatus::compressed) {
            if constexpr (Cqe::compresses) {
                run = mlx5::take_session<Cqe, with_hash>(ring, cqe, next, limit);
            }
        } else if (!take_error<Cqe>(ring, status)) {
            break;
        }
        if ((ring.slow_offloads.get() & ~SlowOffloads::filter_vlan) != 0) [[unlikely]] {
            add_slow_offloads<Cqe>(ring, cqe, status == CqeStatus::done ? Cqe::stride : 0, next,
                                   run.packets);
        }
        ring.tail += run.packets;
        all = {all.packets + run.packets, all.bytes + run.bytes};
        if (likely(all.packets == wanted) ||
            likely((status = ring.cq.status<Cqe>(ring.cq.index)) == CqeStatus::none)) {
            break;
        }
    }
    return end_burst(ring, packets, all, ring.cq.index - first);
}

// Whether a packet needs no slow offload, and the next CQE is yet to come. The comparison of their
// last bytes is only a quick way to say no.
template <typename Cqe>
MLXQ_INLINE bool is_lone(const DirectRxRing& ring, const uint8_t* cqe) {
    const uint32_t next = ring.cq.index + 1;
    const uint8_t op_own =
        __atomic_load_n(ring.cq.cqe<Cqe>(next) + Cqe::size - 1, __ATOMIC_RELAXED);
    return unlikely(op_own != cqe[Cqe::size - 1]) &&
           !Cqe::is_written(op_own, next >> ring.cq.log_size) && ring.slow_offloads.get() == 0 &&
           !Cqe::has_bad_fcs(cqe, 1);
}

// A lone plain packet, as a lightly loaded queue mostly gets, skips the set-up of a run.
template <typename Cqe, bool with_hash>
MLXQ_LOOP uint16_t take_lone(DirectRxRing& ring, rte_mbuf** packets, const uint8_t* cqe) {
    MbufWriter<with_hash> writer(ring.rearm);
    rte_mbuf* mbuf = packets[0] = ring.mbufs[ring.tail++ & ring.mask];
    writer.template write<Cqe>(mbuf, Cqe::type(cqe, ring.type_mask), cqe);
    ++ring.cq.index;
    return end_burst(ring, packets, {1, writer.bytes()}, 1);
}

template <typename Cqe>
uint16_t receive(void* queue, rte_mbuf** packets, uint16_t wanted) {
    auto& ring = *static_cast<DirectRxRing*>(queue);
    if (!ring.is_usable()) {
        return 0;
    }
    const CqeStatus status = ring.cq.status<Cqe>(ring.cq.index);
    if (status == CqeStatus::none) {
        refill_if_due(ring);
        return 0;
    }
    const uint8_t* cqe = ring.cq.cqe<Cqe>(ring.cq.index);
    if (status == CqeStatus::done && is_lone<Cqe>(ring, cqe) && wanted != 0) [[unlikely]] {
        return ring.with_hash ? take_lone<Cqe, true>(ring, packets, cqe)
                              : take_lone<Cqe, false>(ring, packets, cqe);
    }
    return ring.with_hash ? take_cqes<Cqe, true>(ring, packets, wanted, status)
                          : take_cqes<Cqe, false>(ring, packets, wanted, status);
}

template <typename Cqe>
MLXQ_RACY_QUERY unsigned count_waiting(RxRing& base) {
    const auto& ring = static_cast<DirectRxRing&>(base);
    const Cq cq = ring.cq;
    unsigned count = 0;
    while (count < ring.size()) {
        const CqeStatus status = cq.status<Cqe>(cq.index + count);
        if (status == CqeStatus::none || status == CqeStatus::failure) {
            break;
        }
        const uint32_t length = load_be32(cq.cqe<Cqe>(cq.index + count) + Cqe::length_at);
        count += status == CqeStatus::compressed ? std::clamp(length, 1U, ring.size() - count) : 1;
    }
    return count - std::min(count, ring.session_position);
}

template <typename Cqe>
void discard_cqes(RxRing& ring) {
    Cq& cq = static_cast<DirectRxRing&>(ring).cq;
    for (CqeStatus status; (status = cq.status<Cqe>(cq.index)) != CqeStatus::none;) {
        if (status == CqeStatus::compressed) {
            mlx5::close_session<Cqe>(cq, load_be32(cq.cqe<Cqe>(cq.index) + Cqe::length_at));
        } else {
            ++cq.index;
        }
    }
    cq.release();
    static_cast<DirectRxRing&>(ring).session_position = 0;
}

}  // namespace MLXQ_ISA
}  // namespace mlxq::direct
