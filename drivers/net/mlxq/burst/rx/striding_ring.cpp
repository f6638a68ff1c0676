#include "striding_ring.h"

#include <algorithm>

namespace mlxq {

bool StrideBuffer::is_free() {
    for (; lent_from != lent_to; ++lent_from) {
        if (rte_mbuf_ext_refcnt_read(&shared_infos[lent_from]) > 1) {
            return false;
        }
    }
    // Whoever freed a frame must have finished with it before the card overwrites it.
    std::atomic_thread_fence(std::memory_order_acquire);
    lent_from = lent_to = 0;
    return true;
}

void StridingRxRing::write_wqe(uint32_t index) {
    const size_t slot = index & (wqe_count - 1);
    store_data_segment(
        segments + slot * wqe_size + ds_size,
        {reinterpret_cast<uintptr_t>(buffers[slot]->strides), buffer_bytes(), buffers[slot]->lkey});
}

void StridingRxRing::replace_buffer_if_lent() {
    if (spare != nullptr && !buffer->is_free()) {
        std::swap(buffers[wqe & (wqe_count - 1)], *spare);
        write_wqe(wqe);
    }
}

// Taking the first free spare keeps the fewest buffers in the caches.
void StridingRxRing::open_buffer() {
    StrideBuffer** const end = buffers + wqe_count + spare_count.get();
    spare = std::ranges::find_if(buffers + wqe_count, end, &StrideBuffer::is_free);
    spare = spare != end ? spare : nullptr;
    buffer = buffers[wqe & (wqe_count - 1)];
    stride = 0;
}

void StridingRxRing::next_wqe() {
    replace_buffer_if_lent();
    ++wqe;
    open_buffer();
}

void StridingRxRing::rewind() {
    replace_buffer_if_lent();
    for (uint32_t index = 0; index < wqe_count; ++index) {
        write_wqe(index);
    }
    wqe = 0;
    open_buffer();
}

void StridingRxRing::repost(uint32_t index) {
    reposted = index;
    order_wqe_before_handover();
    write_doorbell_record(doorbell_record, (index + wqe_count) & 0xffff);
    counters(Count::doorbells).add(1);
}

bool StridingRxRing::take_mbufs() {
    auto** const to = reinterpret_cast<void**>(mbufs + (head & mask));
    for (unsigned count = std::min(refill_threshold, until_end(head)); count != 0; count /= 2) {
        if (rte_mempool_get_bulk(pool, to, count) == 0) {
            head += count;
            return true;
        }
    }
    counters(Count::no_mbuf).add(1);
    return false;
}

// As on a plain queue, only the first segment has headroom, and a kept CRC follows the last one as
// far as that has room.
bool StridingRxRing::copy_long(rte_mbuf& packet, const uint8_t* frame) {
    uint32_t left = packet.pkt_len;
    if (left + crc_size > longest_frame) {
        counters(Count::errors).add(1);
        return false;
    }
    for (rte_mbuf* last = &packet;; last = last->next) {
        const uint32_t room = buffer_size - last->data_off;
        std::memcpy(rte_pktmbuf_mtod(last, void*), frame, std::min(left + crc_size, room));
        last->data_len = std::min(left, room);
        if (left <= room) {
            return true;
        }
        frame += room;
        left -= room;
        if ((last->next = rte_pktmbuf_alloc(pool)) == nullptr) {
            counters(Count::no_mbuf).add(1);
            return false;
        }
        last->next->data_off = 0;
        ++packet.nb_segs;
    }
}

}  // namespace mlxq
