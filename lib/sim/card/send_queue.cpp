#include "card/send_queue.h"

#include <utility>

#include "card/port.h"
#include "shapes.h"

namespace mlxq::sim {
namespace {

// An inline segment is a 4-byte length with this bit set, then the data, padded to 16 bytes.
constexpr uint32_t inline_flag = 1U << 31;
constexpr size_t max_tso_header = 1024;

size_t digest_of(Bytes data) {
    return std::hash<std::string_view>()({reinterpret_cast<const char*>(data.data()), data.size()});
}

}  // namespace

void SendQueue::set_state(QueueState state) {
    state_ = state;
    if (state == QueueState::reset) {
        consumed_ = released_ = 0;
        awake_ = stalled_ = woken_by_poll_ = false;
        rung_end_.reset();
        sealed_.clear();
        lent_.clear();
    }
}

void SendQueue::wake(unsigned writes) {
    if (ring_.lost()) {
        return;
    }
    if (state_ == QueueState::reset) {
        if (writes != 0) {
            violation("queue_state",
                      "send queue {:#x}: its doorbell rang before it was ready to send", number_);
        }
        return;
    }
    // Another queue may have overwritten this one's doorbell, so new WQEs count as a doorbell too.
    const bool was_awake = std::exchange(awake_, true);
    woken_by_poll_ = true;
    rung_end_.reset();
    latch();
    run().doorbells.add(std::max(writes, !was_awake && next_is_rung() ? 1U : 0U));
}

void SendQueue::wake_exactly(uint64_t written) {
    const uint32_t begin = rung_end_.value_or(consumed_);
    const bool begin_is_known = !woken_by_poll_;
    wake(1);
    if (state_ != QueueState::ready || ring_.lost()) {
        return;
    }
    const uint32_t end = posted_end();
    check_doorbell(written, end != begin || !begin_is_known);
    for (uint32_t slot = begin; slot != end && slot - begin < ring_.count(); ++slot) {
        sealed_.push_back({slot, digest_of_slot(slot)});
    }
    woken_by_poll_ = false;
    rung_end_ = end;
}

unsigned SendQueue::service(unsigned budget) {
    frames_ = 0;
    if (awake_ && port_ != nullptr && run().faults.active(Fault::tx_stall, port_->index())) {
        return 0;
    }
    for (; awake_; --budget) {
        awake_ = !stalled_ && !ring_.lost() && consumed_ != rung_end_ && next_is_rung();
        if (!awake_ || budget == 0 || (state_ == QueueState::ready && port_->is_paused())) {
            break;
        }
        run_wqe();
    }
    return frames_;
}

void SendQueue::check_nothing_unrung() {
    if (state_ == QueueState::ready && !awake_ && !ring_.lost() && next_is_posted()) {
        violation("doorbell_missing",
                  "send queue {:#x}: WQE {} was posted, but no doorbell followed it", number_,
                  consumed_ & 0xffff);
    }
}

void SendQueue::run_wqe() {
    SendWqe wqe;
    uint32_t slots = 0;
    try {
        fetch(wqe);
        slots = claim_slots(wqe.size);
        run().descriptor_bytes[Direction::tx].add(
            static_cast<int64_t>(round_up(wqe.size, SendWqe::wqebb_size)));
        if (state_ == QueueState::ready) {
            check_seals(slots);
            if (run().faults.strikes(Fault::tx_error, port_->index())) {
                throw WqeError{Syndrome::protection, "a staged fault"};
            }
            packet_.clear();
            execute(wqe);
            if (wqe.signalled) {
                check_lent_buffers();
                released_ = consumed_ + slots;
                completions_.sent(origin(), wqe.opcode);
                run().tx_completions.add();
            }
        } else if (wqe.signalled || wqe.reports_flush) {
            released_ = consumed_ + slots;
            completions_.failed(origin(), Direction::tx, {Syndrome::flushed, ""});
        }
    } catch (const WqeError& error) {
        state_ = QueueState::error;
        stalled_ = slots == 0;
        released_ = consumed_ + slots;
        completions_.failed(origin(), Direction::tx, error);
    }
    consumed_ += slots;
}

// Only a CQE tells the program that a slot is free again, so any slot after the last CQE is in
// flight.
uint32_t SendQueue::claim_slots(size_t size) const {
    const uint32_t slots = round_up(size, ring_.stride()) / ring_.stride();
    const size_t in_flight = size_t{consumed_ + slots - released_} * ring_.stride();
    if (in_flight + headroom() > ring_.size()) {
        reject("sq_overrun", "{} bytes await a CQE, in a ring of {} with {} of headroom", in_flight,
               ring_.size(), headroom());
    }
    return slots;
}

size_t SendQueue::digest_of_slot(uint32_t index) const {
    return digest_of({ring_.entry(index), ring_.stride()});
}

void SendQueue::check_seals(uint32_t slots) {
    while (!sealed_.empty() && sealed_.front().index - consumed_ < slots) {
        const SealedSlot sealed = sealed_.front();
        sealed_.pop_front();
        if (sealed.digest != digest_of_slot(sealed.index)) {
            reject("descriptor_changed", "it was written to after its doorbell");
        }
    }
}

void SendQueue::check_lent_buffers() {
    for (const LentBuffer& buffer : std::exchange(lent_, {})) {
        segment_.clear();
        domain_.resolve(buffer.segment, false).append_to(segment_);
        if (digest_of(segment_) != buffer.digest) {
            violation("buffer_reused",
                      "send queue {:#x}: the buffer at {:#x} changed before a CQE gave it back",
                      number_, buffer.segment.address);
        }
    }
}

void SendQueue::reject_with(const char* check, const std::string& message) const {
    violation(check, "send queue {:#x}, WQE {}: {}", number_, consumed_ & 0xffff, message);
    throw WqeError{Syndrome::operation, ""};
}

void SendQueue::copy_from_ring(SendWqe& wqe, size_t size) const {
    for (size_t at = 0; at < size; at += SendWqe::wqebb_size) {
        const uint8_t* wqebb = ring_.entry(consumed_ + at / ring_.stride()) + at % ring_.stride();
        std::memcpy(&wqe.bytes[at], wqebb, SendWqe::wqebb_size);
    }
    wqe.size = size;
}

void SendQueue::begin_shape(const char* name) {
    shape_name_ = name;
    last_segment_ = "start";
}

// The shape records pairs of neighbouring segments. They show the order, and there are few of them
// however long the WQEs are.
void SendQueue::note_segment(const char* kind) {
    note_shape("{} segments={}>{}", shape_name_, std::exchange(last_segment_, kind), kind);
}

void SendQueue::gather_inline(const SendWqe& wqe, size_t at, size_t length) {
    if (at + length > wqe.size) {
        reject("descriptor_size", "{} inline bytes at offset {} overrun its {} bytes", length, at,
               wqe.size);
    }
    const uint8_t* data = wqe.bytes.data() + at;
    packet_.insert(packet_.end(), data, data + length);
}

size_t SendQueue::gather_segment(const SendWqe& wqe, size_t at) {
    if (const uint32_t count = load_be32(&wqe.bytes[at]); (count & inline_flag) != 0) {
        const size_t length = count & ~inline_flag;
        note_segment(length != 0 ? "inline" : "empty");
        gather_inline(wqe, at + sizeof count, length);
        return round_up(at + sizeof count + length, SendWqe::ds_size);
    }
    note_segment("pointer");
    const DataSegment segment(&wqe.bytes[at]);
    if (packet_.size() + segment.length > card_.max_tso() + max_tso_header) {
        throw WqeError{Syndrome::length, fmt::format("a segment of {} bytes makes the packet "
                                                     "too long (0 stands for 2 GiB)",
                                                     segment.length)};
    }
    domain_.resolve(segment, false).append_to(packet_);
    if (reads_late_) {
        lent_.push_back({segment, digest_of(Bytes(packet_).last(segment.length))});
    }
    return at + DataSegment::size;
}

Headers SendQueue::parse_packet() const {
    if ((given_outer_.l3 | given_outer_.l4 | given_inner_.l3 | given_inner_.l4) == 0) {
        return parse_headers(packet_, card_.last_tunnel(last_tunnel_on_send));
    }
    const std::optional<Headers> headers = headers_as_given(packet_, given_outer_, given_inner_);
    if (!headers) {
        reject("software_parser", "the frame has no such headers at {} and {}, and {} and {}",
               given_outer_.l3, given_outer_.l4, given_inner_.l3, given_inner_.l4);
    }
    return *headers;
}

void SendQueue::check_offered(bool wanted, const char* offload) const {
    // mlx5e does not load without these offloads, so a guest's card always has them.
    if (wanted && !card_.has_options && !run().config.has_guest) {
        reject("unsupported_offload", "it asks for {}, which the card did not offer", offload);
    }
}

void SendQueue::send(Checksums checksums) {
    check_offered(checksums.any(), "checksums");
    if (packet_.size() < ethernet_header_size) {
        reject("frame_size", "a frame of {} bytes has no Ethernet header", packet_.size());
    }
    if (checksums.any() && !run().faults.active(Fault::bad_offloads, port_->index())) {
        fill_checksums(packet_, parse_packet(), checksums);
    }
    transmit(packet_);
    packet_.clear();
}

void SendQueue::send_segmented(Checksums checksums, size_t header_size, size_t mss) {
    check_offered(true, "segmentation");
    if (mss == 0 || header_size < ethernet_header_size) {
        reject("tso", "segmentation with an MSS of {} and {} bytes of headers", mss, header_size);
    }
    const Headers headers = parse_packet();
    // mlx5e has the card segment UDP too.
    const Layer& last = headers.innermost();
    if (!last.whole_transport() || last.payload != header_size ||
        (card_.is_mlx4() && last.transport != Transport::tcp)) {
        reject("tso", "its {} bytes of headers do not end with a TCP header", header_size);
    }
    if (packet_.size() - header_size > card_.max_tso()) {
        throw WqeError{Syndrome::length, fmt::format("{} bytes are too many to segment",
                                                     packet_.size() - header_size)};
    }
    // net/mlx4 asks for no checksum when an IPv6 packet is only marked for segmentation.
    if (card_.is_mlx4()) {
        (headers.has_inner ? checksums.inner_transport : checksums.transport) = true;
    }
    for (Segmenter segmenter(packet_, headers, mss); segmenter.next(segment_);) {
        if (!run().faults.active(Fault::bad_offloads, port_->index())) {
            fill_checksums(segment_, segmenter.headers(), checksums);
        }
        transmit(segment_);
    }
}

void SendQueue::transmit(std::vector<uint8_t>& frame) {
    if (frame.size() < min_frame_size) {
        frame.resize(min_frame_size);
    }
    if (run().faults.strikes(Fault::corrupt, port_->index())) {
        frame.back() ^= 1;
    }
    if (run().faults.strikes(Fault::chatter, port_->index())) {
        port_->chatter();
    }
    port_->transmit(frame, wqe_destination_.value_or(load<Mac>(frame.data())));
    ++frames_;
}

}  // namespace mlxq::sim
