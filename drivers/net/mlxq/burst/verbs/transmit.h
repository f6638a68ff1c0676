// The verbs send burst.
#pragma once

#include <span>

#include "burst/frame.h"
#include "burst/plain_packets.h"
#include "tx.h"

namespace mlxq::verbs {
inline namespace MLXQ_VARIANT {

// The card computes the IP and the transport checksum together, or neither.
inline unsigned send_flags(uint64_t offloads) {
    return (offloads & (RTE_MBUF_F_TX_IP_CKSUM | l4_checksum_flag)) != 0 ? IBV_SEND_IP_CSUM : 0;
}

// The requests of one call to post_send. Nothing in the ring changes before that call answers.
class Chain {
public:
    explicit Chain(TxRing& ring) : ring_(ring), path_(*ring.verbs) {}

    // Stops early at a packet that cannot be sent, or that must begin a chain.
    MLXQ_INLINE void add(rte_mbuf* const* packets, unsigned count) {
        while (length_ < count) {
            const unsigned plain = add_plain(packets + length_, count - length_);
            if (plain == 0 && !add_other(*packets[length_])) {
                return;
            }
        }
    }

    unsigned length() const { return length_; }

    // Returns how many requests the provider took. If not all, `refusal` is why.
    MLXQ_INLINE unsigned post(rte_mbuf* const* packets, int& refusal) {
        ibv_send_wr* requests = path_.requests.data();
        const unsigned interval = ring_.signal_interval;
        const unsigned first_signal = interval - std::min(interval, ring_.unsignalled() + 1);
        for (unsigned index = first_signal; index < length_; index += interval) {
            alter(index).send_flags |= IBV_SEND_SIGNALED;
        }
        ibv_send_wr& last = alter(length_ - 1);
        last.send_flags |= ring_.signal_each_call ? IBV_SEND_SIGNALED : 0;
        last.next = nullptr;

        ibv_send_wr* refused = nullptr;
        refusal = path_.post_send(path_.qp, requests, &refused);
        const unsigned posted = refusal == 0 ? length_ : refused - requests;
        if (refusal != 0) [[unlikely]] {
            uncount(packets, posted);
        }
        for (const uint16_t index : path_.altered) {
            if (index < posted && (requests[index].send_flags & IBV_SEND_SIGNALED) != 0 &&
                static_cast<int32_t>(ring_.head + index + 1 - ring_.signalled.packets) > 0) {
                ring_.signalled.packets = ring_.head + index + 1;
            }
            path_.restore(index);
        }
        path_.altered.clear();
        ring_.hold(packets, posted);
        ring_.count_sent(frames_, bytes_);
        ring_.counters(Count::doorbells).add(posted != 0 ? 1 : 0);
        return posted;
    }

private:
    ibv_send_wr& alter(unsigned index) {
        path_.altered.push_back(index);
        return path_.requests[index];
    }

    MLXQ_INLINE unsigned add_plain(rte_mbuf* const* packets, unsigned limit) {
        ibv_send_wr* requests = &path_.requests[length_];
        auto* buffers = reinterpret_cast<uint8_t*>(&path_.buffers[length_]);
        const uint64_t first = uint64_t{ring_.head} + length_;
        PlainRun run(ring_, *packets[0]);
        const unsigned count = run.point_at<Layout::verbs>(
            packets, limit, buffers, [=](size_t index) { requests[index].wr_id = first + index; });
        if (const unsigned flags = send_flags(run.flags())) {
            for (unsigned index = 0; index < count; ++index) {
                alter(length_ + index).send_flags = flags;
            }
        }
        length_ += count;
        frames_ += count;
        bytes_ += run.bytes();
        return count;
    }

    bool add_other(const rte_mbuf& packet);
    bool may_add_tso(unsigned header) const;
    [[gnu::cold]] void uncount(rte_mbuf* const* packets, unsigned from);

    TxRing& ring_;
    VerbsTx& path_;
    unsigned length_ = 0;
    unsigned frames_ = 0;
    uint64_t bytes_ = 0;
};

// On a ConnectX-4, libmlx5 inlines 18 bytes of a send. If that uses up an SGE, it skips the first
// SGE of a TSO request that follows in the same call too, as it never resets its sg_copy_ptr.
inline bool Chain::may_add_tso(unsigned header) const {
    return length_ == 0 || (!path_.ring_end.could_cross(header, length_) &&
                            path_.requests[length_ - 1].sg_list[0].length != min_send_length);
}

inline bool Chain::add_other(const rte_mbuf& packet) {
    Frame frame(ring_, packet);
    const bool is_tso = frame.segment_size() != 0;
    const unsigned header_length = frame.header_length();
    if (!frame.is_sendable() || (is_tso && !may_add_tso(header_length))) {
        return false;
    }
    // The first SGE is kept for a header.
    ibv_sge* list = &path_.gather_lists[length_ * path_.max_buffers];
    uint8_t* header = is_tso ? &path_.tso_headers[length_ * max_tso_header]
                             : ring_.scratch_of(ring_.head + length_);
    if (header_length != 0) {
        frame.copy_header(header);
    }
    const int buffers = frame.for_each_buffer(
        ring_.lkeys, path_.max_buffers - 1, [&](unsigned index, Buffer buffer) {
            list[1 + index] = {buffer.address, buffer.length, buffer.lkey};
        });
    if (buffers < 0) {
        return false;
    }
    ibv_send_wr& request = alter(length_);
    request.wr_id = ring_.head + length_;
    request.sg_list = list + 1;
    request.num_sge = buffers;
    request.send_flags = send_flags(frame.flags());
    if (is_tso) {
        request.opcode = IBV_WR_TSO;
        request.tso = {header, static_cast<uint16_t>(header_length), frame.segment_size()};
        if (path_.ring_end.could_cross(header_length, 0) &&
            !path_.ring_end.post_first_segments(path_.qp, packet, request)) {
            path_.restore(length_);
            path_.altered.pop_back();
            return false;
        }
    } else if (header_length != 0) {
        *--request.sg_list = {reinterpret_cast<uintptr_t>(header), header_length,
                              ring_.scratch_lkey};
        ++request.num_sge;
    }
    ++length_;
    ring_.fast_free = ring_.fast_free && packet.nb_segs == 1;
    frames_ += frame.frames_on_wire();
    bytes_ += frame.bytes_on_wire();
    return true;
}

inline void Chain::uncount(rte_mbuf* const* packets, unsigned from) {
    for (const rte_mbuf* packet : std::span(packets + from, packets + length_)) {
        const Frame frame(ring_, *packet);
        frames_ -= frame.frames_on_wire();
        bytes_ -= frame.bytes_on_wire();
    }
}

// A request's id is its packet's index, and its completion speaks for all before it.
inline bool poll_sends(TxRing& ring) {
    constexpr int batch = 16;
    ibv_wc completions[batch];
    int count = 0;
    do {
        count = ring.verbs->poll_cq(ring.verbs->cq, batch, completions);
        if (count < 0) [[unlikely]] {
            ring.counters(Count::lost).add(ring.head - ring.completed.packets);
            ring.fail("poll error", -count, 0);
            return false;
        }
        for (const ibv_wc& completion : std::span(completions, count)) {
            if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
                ring.completed.packets = completion.wr_id;
                ring.counters(Count::lost).add(ring.head - ring.completed.packets);
                ring.fail("status", completion.status, completion.vendor_err);
                return false;
            }
            ring.completed.packets = completion.wr_id + 1;
        }
        ring.counters(Count::completions).add(count);
    } while (count == batch);
    return true;
}

// A query on another thread may have failed the queue since the caller looked.
inline bool reap_locked(TxRing& ring) {
    return ring.state == State::running &&
           (ring.completed.packets == ring.head || poll_sends(ring));
}

inline bool reap(TxRing& ring) {
    const std::scoped_lock lock(ring.verbs->lock);
    return reap_locked(ring);
}

inline unsigned count_in_flight(TxRing& ring) {
    const std::scoped_lock lock(ring.verbs->lock);
    return reap_locked(ring) ? ring.head - ring.completed.packets : 0;
}

inline uint16_t transmit(void* queue, rte_mbuf** packets, uint16_t offered) {
    auto& ring = *static_cast<TxRing*>(queue);
    if (!ring.is_usable()) {
        return 0;
    }
    const std::scoped_lock lock(ring.verbs->lock);
    if (!reap_locked(ring)) {
        return 0;
    }
    ring.free_completed();
    ring.lkeys.drop_stale_lkey();

    const unsigned wanted =
        std::min<unsigned>(offered, ring.verbs->capacity - (ring.head - ring.tail));
    unsigned count = 0;
    while (count < wanted) {
        Chain chain(ring);
        chain.add(packets + count, std::min(wanted - count, longest_chain));
        int refusal = EINVAL;
        if (chain.length() != 0) {
            count += chain.post(packets + count, refusal);
        }
        if (refusal == ENOMEM) {
            break;  // The provider's ring is full. The caller keeps the rest.
        }
        if (refusal != 0) {
            ring.drop(packets[count++]);
        }
    }
    return count;
}

}  // namespace MLXQ_VARIANT
}  // namespace mlxq::verbs
