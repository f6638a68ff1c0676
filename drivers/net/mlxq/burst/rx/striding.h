// The Rx burst of a striding RQ, whose ring striding_ring.h describes. For each run of CQEs it
//
//   1. fills mbufs as direct.h does, which leaves each CQE's byte_cnt in pkt_len;
//   2. copies or attaches each frame, and gives the mbuf its true length.
//
// It finds a frame by adding up the strides of those before, as Linux's mlx5e can. A mini-CQE then
// need not hold the stride's index, and keeps the RSS hash.
#pragma once

#include "direct.h"
#include "striding_ring.h"

namespace mlxq::striding {
inline namespace MLXQ_ISA {

// The mbuf's buffer starts with the end of the stride before, and stops short of the next headroom.
MLXQ_INLINE void lend(StrideBuffer& buffer, uint32_t stride, size_t offset, uint32_t room,
                      rte_mbuf& packet) {
    rte_mbuf_ext_shared_info* shared = &buffer.shared_infos[stride];
    rte_mbuf_ext_refcnt_set(shared, 2);
    buffer.lent_to = stride + 1;
    packet.buf_addr = buffer.strides + offset - RTE_PKTMBUF_HEADROOM;
    rte_mbuf_iova_set(&packet, buffer.iova + offset - RTE_PKTMBUF_HEADROOM);
    packet.buf_len = room;
    packet.shinfo = shared;
    packet.ol_flags |= RTE_MBUF_F_EXTERNAL;
}

// Gives each mbuf its frame, or a pkt_len of 0 if there is none to deliver, up to the end of the
// current buffer. Returns the first mbuf that it has not reached. A frame that would not lie
// within its strides and the buffer fails the queue.
MLXQ_INLINE rte_mbuf** place_in_buffer(StridingRxRing& ring, rte_mbuf** packets, rte_mbuf** end,
                                       Taken& placed) {
    constexpr uint32_t least_copy = 32;  // Every stride and every mbuf has room for this.
    StrideBuffer& buffer = *ring.buffer;
    const uint32_t longest_lent = ring.lends() ? ring.longest_frame : 0;
    uint32_t stride = ring.stride;
    do {
        rte_mbuf& packet = **packets;
        const StrideCount cqe{packet.pkt_len};
        const uint32_t length = cqe.length();
        const uint32_t room = cqe.strides() << ring.log_stride_size;
        const size_t offset = stride << ring.log_stride_size;
        if (unlikely(cqe.is_filler()) || unlikely(length < RTE_ETHER_HDR_LEN) ||
            unlikely(length > room) || unlikely(stride + cqe.strides() > ring.stride_count))
            [[unlikely]] {
            if (!cqe.is_filler()) {
                ring.fail("byte count", cqe.word, 0);
                return packets;
            }
            packet.pkt_len = 0;
            --placed.packets;
            stride = ring.stride_count;
            continue;
        }
        packet.pkt_len = length - ring.crc_size;
        store(&packet.data_len, packet.pkt_len);  // This clears vlan_tci too.
        placed.bytes += length;
        if (length <= ring.longest_short) {
            copy_short(static_cast<uint8_t*>(packet.buf_addr) + RTE_PKTMBUF_HEADROOM,
                       buffer.strides + offset, std::max(length, least_copy));
        } else if (length <= longest_lent && length + RTE_PKTMBUF_HEADROOM <= room) {
            lend(buffer, stride, offset, room, packet);
        } else if (!ring.copy_long(packet, buffer.strides + offset)) {
            packet.pkt_len = 0;
            placed = {placed.packets - 1, placed.bytes - length};
        }
        stride += cqe.strides();
    } while (++packets != end && stride != ring.stride_count);
    ring.stride = stride;
    return packets;
}

// Returns how many mbufs got a frame, and the sum of those frames' lengths in the CQEs.
[[gnu::noinline]] inline Taken place_frames(StridingRxRing& ring, rte_mbuf** packets,
                                            unsigned count) {
    Taken placed{count, 0};
    for (rte_mbuf** const end = packets + count; packets != end;) {
        packets = place_in_buffer(ring, packets, end, placed);
        if (ring.has_failed()) [[unlikely]] {
            // No later frame can be found.
            std::for_each(packets, end, [](rte_mbuf* packet) { packet->pkt_len = 0; });
            ring.counters(Count::errors).add(end - packets);
            return {placed.packets - static_cast<uint32_t>(end - packets), placed.bytes};
        }
        if (ring.stride == ring.stride_count) {
            ring.next_wqe();
        }
    }
    return placed;
}

[[gnu::noinline]] inline void free_empty_mbufs(rte_mbuf** packets, unsigned count) {
    rte_mbuf** kept = packets;
    for (rte_mbuf* packet : std::span(packets, count)) {
        if (packet->pkt_len != 0) {
            *kept++ = packet;
        } else {
            rte_pktmbuf_free(packet);
        }
    }
}

// Takes one run of CQEs, which may hold fillers, into as many mbufs as are ready.
template <typename Cqe, bool with_hash>
MLXQ_INLINE Taken take_run(StridingRxRing& ring, CqeStatus status, rte_mbuf** packets,
                           unsigned wanted) {
    const uint8_t* cqe = ring.cq.cqe<Cqe>(ring.cq.index);
    const unsigned limit = std::min(wanted, ring.head - ring.tail);
    const bool is_session = status == CqeStatus::compressed;
    const unsigned count =
        (is_session ? mlx5::take_session<Cqe, with_hash>(ring, cqe, packets, limit)
                    : direct::take_packets<Cqe, with_hash>(ring, cqe, packets, limit))
            .packets;
    ring.tail += count;
    const Taken placed = place_frames(ring, packets, count);
    if (ring.slow_offloads.get() != 0) [[unlikely]] {
        Cqe::add_slow_offloads(ring, {cqe, is_session ? 0 : Cqe::stride, {packets, count}});
    }
    if (placed.packets != count) [[unlikely]] {
        free_empty_mbufs(packets, count);
    }
    return placed;
}

template <typename Cqe, bool with_hash>
[[gnu::noinline]] uint16_t take_cqes(StridingRxRing& ring, rte_mbuf** packets, unsigned wanted,
                                     CqeStatus status) {
    const uint32_t first = ring.cq.index;
    uint32_t finished = ring.reposted;
    Taken all{};
    do {
        if (status != CqeStatus::done && status != CqeStatus::compressed) [[unlikely]] {
            // No error CQE says how many strides it used, so even a length error takes a reset.
            direct::take_error<Cqe>(ring, CqeStatus::failure);
            break;
        }
        if (ring.head == ring.tail && !ring.take_mbufs()) {
            break;  // The frames wait in their strides.
        }
        const Taken run =
            take_run<Cqe, with_hash>(ring, status, packets + all.packets, wanted - all.packets);
        all = {all.packets + run.packets, all.bytes + run.bytes};
        // A session's CQEs stay in the CQ until it ends. Its WQEs must wait as long.
        finished = ring.session_position == 0 ? ring.wqe : finished;
    } while (all.packets != wanted && !ring.has_failed() &&
             (status = ring.cq.status<Cqe>(ring.cq.index)) != CqeStatus::none);
    ring.cq.release();
    ring.counters(Count::completions).add(ring.cq.index - first);
    if (finished != ring.reposted) {
        ring.repost(finished);
    }
    return deliver(ring, packets, all.packets, all.bytes);
}

template <typename Cqe>
uint16_t receive(void* queue, rte_mbuf** packets, uint16_t wanted) {
    auto& ring = *static_cast<StridingRxRing*>(queue);
    if (!ring.is_usable()) {
        return 0;
    }
    const CqeStatus status = ring.cq.status<Cqe>(ring.cq.index);
    if (status == CqeStatus::none) {
        return 0;
    }
    return ring.with_hash ? take_cqes<Cqe, true>(ring, packets, wanted, status)
                          : take_cqes<Cqe, false>(ring, packets, wanted, status);
}

// Fillers are no frames, so this reads every byte_cnt.
template <typename Cqe>
MLXQ_RACY_QUERY unsigned count_waiting(RxRing& base) {
    const auto& ring = static_cast<StridingRxRing&>(base);
    const Cq cq = ring.cq;
    unsigned frames = 0;
    const auto count = [&](const uint8_t* byte_cnt) {
        frames += StrideCount{load_be32(byte_cnt)}.is_filler() ? 0 : 1;
    };
    for (uint32_t at = 0, position = ring.session_position; at < ring.size(); position = 0) {
        const uint8_t* byte_cnt = cq.cqe<Cqe>(cq.index + at) + Cqe::length_at;
        const CqeStatus status = cq.status<Cqe>(cq.index + at);
        if (status == CqeStatus::done) {
            count(byte_cnt);
            ++at;
        } else if (status == CqeStatus::compressed) {
            const uint32_t length = std::clamp(load_be32(byte_cnt), 1U, ring.size() - at);
            for (; position < length; ++position) {
                const uint32_t in_slot = position % mlx5::minis_per_slot;
                count(cq.cqe<Cqe>(cq.index + at + std::max(position - in_slot, 1U)) +
                      in_slot * mlx5::mini_size + sizeof(uint32_t));
            }
            at += length;
        } else {
            break;
        }
    }
    return frames;
}

inline void fill_first(RxRing& ring, std::optional<uint32_t> /*pool_lkey*/) {
    static_cast<StridingRxRing&>(ring).rewind();
}

inline bool post_first(RxRing& ring) {
    static_cast<StridingRxRing&>(ring).repost(0);
    return true;
}

}  // namespace MLXQ_ISA
}  // namespace mlxq::striding
