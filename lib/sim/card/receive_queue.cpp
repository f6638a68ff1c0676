#include "card/receive_queue.h"

#include <zlib.h>

namespace mlxq::sim {
namespace {

constexpr size_t address_bytes = 12;

}  // namespace

void ReceiveQueue::set_state(QueueState state) {
    state_ = state;
    if (state == QueueState::reset) {
        consumed_ = 0;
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

std::optional<Drop> ReceiveQueue::receive(const Arrival& arrival, unsigned port) {
    if ((starved() || run().faults.active(Fault::rx_stall, port)) && state_ == QueueState::ready) {
        if (out_of_buffer) {
            out_of_buffer->add();
        }
        return Drop::no_buffer;
    }
    if (state_ != QueueState::ready) {
        return state_ == QueueState::reset ? Drop::queue_not_ready : Drop::queue_error;
    }
    run().descriptor_bytes[Direction::rx].add(ring_.stride());
    const bool strip = options.strips_vlan && arrival.headers.outer.first_tag == Tag::customer;
    const Bytes data = as_delivered(arrival, strip);
    try {
        if (run().faults.strikes(Fault::rx_error, port)) {
            throw WqeError{Syndrome::protection, "a staged fault"};
        }
        if (run().faults.strikes(Fault::rx_length_error, port) || !scatter(data)) {
            // A length error consumes the WQE, but does not put the queue in error.
            fail({Syndrome::length, fmt::format("no room for a frame of {} bytes", data.size())});
            return Drop::over_buffer;
        }
    } catch (const WqeError& error) {
        fail(error);
        state_ = QueueState::error;
        return Drop::queue_error;
    }
    completions_.received(
        origin(), arrival,
        {static_cast<uint32_t>(data.size()), strip, run().faults.strikes(Fault::bad_fcs, port)});
    ++consumed_;
    return std::nullopt;
}

void ReceiveQueue::finish() {
    if (run().config.until_drained && state_ == QueueState::ready && completions_.backlog() != 0) {
        run().rounds_with_unread.add();
    }
    while (state_ == QueueState::error && posted() != 0) {
        fail({Syndrome::flushed, ""});
    }
}

void ReceiveQueue::fail(const WqeError& error) {
    completions_.failed(origin(), Direction::rx, error);
    ++consumed_;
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
        buffer.write(0, data.first(size));
        data = data.subspan(size);
        if (options.pads_end) {
            static constexpr std::array<uint8_t, cache_line> zeros{};
            const size_t padded = round_up(segment.address + size, cache_line) - segment.address;
            buffer.write(size, Bytes(zeros).first(std::min(padded, buffer.size) - size));
        }
    }
    return data.empty();
}

}  // namespace mlxq::sim
