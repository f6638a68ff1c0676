#include "card/receive_queue.h"

#include <zlib.h>

namespace mlxq::sim {
namespace {

constexpr size_t address_bytes = 12;

}  // namespace

// Without DevX, net/mlx5 assumes this least buffer (MLX5_MPRQ_LOG_MIN_STRIDE_WQE_SIZE).
bool Strides::suit(const CardType& card, uint32_t wqe_size) const {
    constexpr unsigned least_log_buffer = 14;
    return card.has_strides() && log_size >= least_log_size && log_size <= most_log_size &&
           log_count >= least_log_count(card) && log_count <= most_log_count &&
           log_size + log_count >= least_log_buffer && wqe_size == 2 * DataSegment::size;
}

void ReceiveQueue::set_state(QueueState state) {
    state_ = state;
    if (state == QueueState::reset) {
        consumed_ = next_stride_ = 0;
    }
}

uint32_t ReceiveQueue::posted() {
    if (ring_.lost()) {
        return 0;
    }
    const uint32_t doorbell_record = acquire_be32(ring_.doorbell_record());
    const uint16_t count = doorbell_record - consumed_;
    if (count <= ring_.count()) {
        return count;
    }
    if (state_ == QueueState::ready) {
        violation("rq_overrun",
                  "receive queue {:#x} of {} WQEs: its doorbell record is {}, with the card "
                  "at {}",
                  number_, ring_.count(), doorbell_record & 0xffff, consumed_ & 0xffff);
        state_ = QueueState::error;
    }
    return 0;
}

bool ReceiveQueue::strips(const Arrival& arrival) const {
    return options.strips_vlan && arrival.headers.outer.tags[0].kind == Tag::customer;
}

bool ReceiveQueue::starved(const Arrival& arrival) {
    const size_t length = arrival.frame.size() - (strips(arrival) ? vlan_tag_size : 0) +
                          (options.keeps_crc ? crc_size : 0);
    return state_ == QueueState::ready && posted() < (needs_filler(length) ? 2 : 1);
}

std::optional<Drop> ReceiveQueue::receive(const Arrival& arrival, unsigned port) {
    if ((starved(arrival) || run().faults.active(Fault::rx_stall, port)) &&
        state_ == QueueState::ready) {
        if (out_of_buffer) {
            out_of_buffer->add();
        }
        return Drop::no_buffer;
    }
    if (state_ != QueueState::ready) {
        return state_ == QueueState::reset ? Drop::queue_not_ready : Drop::queue_error;
    }
    const bool strip = strips(arrival);
    const Bytes data = as_delivered(arrival, strip);
    if (needs_filler(data.size())) {
        complete_strides(arrival, {.length = 0, .vlan_stripped = strip, .is_filler = true},
                         strides->count() - next_stride_);
    }
    run().descriptor_bytes[Direction::rx].add(next_stride_ == 0 ? ring_.stride() : 0);
    try {
        if (run().faults.strikes(Fault::rx_error, port)) {
            throw WqeError{Syndrome::protection, "a staged fault"};
        }
        if (run().faults.strikes(Fault::rx_length_error, port) || (!strides && !scatter(data))) {
            // A length error consumes the WQE, but does not put the queue in error.
            fail({Syndrome::length, fmt::format("no room for a frame of {} bytes", data.size())});
            return Drop::over_buffer;
        }
        if (strides) {
            write_to_strides(data);
        }
    } catch (const WqeError& error) {
        fail(error);
        state_ = QueueState::error;
        return Drop::queue_error;
    }
    const Placement placement{static_cast<uint32_t>(data.size()), strip,
                              run().faults.strikes(Fault::bad_fcs, port)};
    if (strides) {
        complete_strides(arrival, placement, strides_for(data.size()));
    } else {
        completions_.received(origin(), arrival, placement);
        next_wqe();
    }
    return std::nullopt;
}

void ReceiveQueue::finish() {
    if (run().config.until_drained && state_ == QueueState::ready && completions_.backlog() != 0) {
        run().rounds_with_unread.add();
    }
    while (state_ == QueueState::error && options.flushes && posted() != 0) {
        fail({Syndrome::flushed, ""});
    }
}

void ReceiveQueue::fail(const WqeError& error) {
    completions_.failed(origin(), Direction::rx, error);
    next_wqe();
}

void ReceiveQueue::next_wqe() {
    ++consumed_;
    next_stride_ = 0;
}

Bytes ReceiveQueue::as_delivered(const Arrival& arrival, bool strip) {
    const Bytes frame = arrival.frame;
    if (!strip && !options.keeps_crc) {
        return frame;
    }
    edited_.assign(frame.begin(), frame.end());
    if (strip) {
        const auto tag = edited_.begin() + address_bytes;
        edited_.erase(tag, tag + vlan_tag_size);
    }
    if (options.keeps_crc) {
        edited_.resize(edited_.size() + crc_size);
        store<uint32_t>(&edited_[edited_.size() - crc_size],
                        htole32(crc32_z(0, frame.data(), frame.size())));
    }
    return edited_;
}

bool ReceiveQueue::scatter(Bytes data) {
    const uint8_t* wqe = ring_.entry(consumed_);
    for (size_t at = 0; at < ring_.stride() && !data.empty(); at += DataSegment::size) {
        const DataSegment segment(wqe + at);
        if (segment.lkey == DataSegment::end_of_list) {
            break;
        }
        const PacketBuffer buffer = domain_.resolve(segment, true);
        const size_t size = std::min(buffer.size, data.size());
        write_padded(buffer, segment.address, 0, data.first(size));
        data = data.subspan(size);
    }
    return data.empty();
}

void ReceiveQueue::write_padded(const PacketBuffer& buffer, uint64_t address, size_t at,
                                Bytes data) const {
    buffer.write(at, data);
    if (options.pads_end) {
        static constexpr std::array<uint8_t, cache_line> zeros{};
        const size_t end = at + data.size();
        const size_t padded = round_up(address + end, cache_line) - address;
        buffer.write(end, Bytes(zeros).first(std::min(padded, buffer.size) - end));
    }
}

uint32_t ReceiveQueue::strides_for(size_t length) const {
    return round_up(length, size_t{1} << strides->log_size) >> strides->log_size;
}

bool ReceiveQueue::needs_filler(size_t length) const {
    return strides && next_stride_ + strides_for(length) > strides->count();
}

// A buffer holds any frame that the largest MTU lets in.
void ReceiveQueue::write_to_strides(Bytes data) {
    const auto current = load<decltype(open_segment_)>(ring_.entry(consumed_) + DataSegment::size);
    if (next_stride_ == 0) {
        open_segment_ = current;
    } else if (current != open_segment_) {
        violation("rq_overrun", "receive queue {:#x}: WQE {} changed with the card at stride {}",
                  number_, consumed_ & 0xffff, next_stride_);
    }
    const DataSegment segment(open_segment_.data());
    if (segment.length != strides->count() << strides->log_size) {
        violation("descriptor_size",
                  "receive queue {:#x}: a buffer of {} bytes, for {} strides of {}", number_,
                  segment.length, strides->count(), 1U << strides->log_size);
        throw WqeError{Syndrome::length, ""};
    }
    write_padded(domain_.resolve(segment, true), segment.address,
                 size_t{next_stride_} << strides->log_size, data);
}

void ReceiveQueue::complete_strides(const Arrival& arrival, Placement placement, uint32_t count) {
    placement.first_stride = next_stride_;
    placement.strides = count;
    completions_.received(origin(), arrival, placement);
    if ((next_stride_ += count) == strides->count()) {
        next_wqe();
    }
}

}  // namespace mlxq::sim
