#include "wire/inbox.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace mlxq::sim {
namespace {

// A label with this length means that the next frame is at the start of the buffer.
constexpr uint32_t wraps = UINT32_MAX;

constexpr uint32_t room_for(uint32_t length) {
    return round_up(sizeof(Inbox::Label) + length, sizeof(Inbox::Label));
}

}  // namespace

void make_shared_mutex(pthread_mutex_t& mutex) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

void Inbox::open() {
    if (!was_opened_) {
        make_shared_mutex(writing_);
    }
    read_ = written_.load();
    was_opened_ = true;
}

// A writer that died holding the lock has published nothing, so the lock can be taken over. A
// writer that is stopped costs one wait of a second, and later calls do not wait for it.
bool Inbox::lock() {
    timespec deadline{};
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += writer_is_stuck_ ? 0 : 1;
    const int error = pthread_mutex_timedlock(&writing_, &deadline);
    const bool locked =
        error == 0 || (error == EOWNERDEAD && pthread_mutex_consistent(&writing_) == 0);
    writer_is_stuck_ = !locked;
    return locked;
}

bool Inbox::push(unsigned port, unsigned overtakers, Bytes frame) {
    if (!lock()) {
        return false;
    }
    const bool fitted = append({static_cast<uint32_t>(frame.size()), static_cast<uint16_t>(port),
                                static_cast<uint16_t>(overtakers)},
                               frame);
    pthread_mutex_unlock(&writing_);
    return fitted;
}

void Inbox::wake_reader() {
    if (reader_sleeps_.exchange(false)) {
        syscall(SYS_futex, &written_, FUTEX_WAKE, 1, nullptr, nullptr, 0);
    }
}

bool Inbox::append(Label label, Bytes frame) {
    const uint32_t position = written_;
    const uint32_t size = room_for(label.length);
    const uint32_t to_end = capacity - position % capacity;
    const uint32_t skipped = size > to_end ? to_end : 0;
    if (position - read_ + skipped + size > capacity) {
        return false;
    }
    if (skipped != 0) {
        store(&bytes_[position % capacity], Label{wraps, 0, 0});
    }
    uint8_t* const place = &bytes_[(position + skipped) % capacity];
    store(place, label);
    std::ranges::copy(frame, place + sizeof label);
    written_ = position + skipped + size;
    return true;
}

Inbox::Label Inbox::label_at(uint32_t position) const {
    return load<Label>(&bytes_[position % capacity]);
}

std::optional<Inbox::Letter> Inbox::front() {
    if (read_ == written_) {
        return std::nullopt;
    }
    if (label_at(read_).length == wraps) {
        read_ += capacity - read_ % capacity;
    }
    const Label label = label_at(read_);
    return Letter{label, {bytes_.data() + read_ % capacity + sizeof label, label.length}};
}

void Inbox::pop() {
    read_ += room_for(label_at(read_).length);
}

void Inbox::wait(std::chrono::microseconds patience) {
    const timespec timeout{patience.count() / 1'000'000, patience.count() % 1'000'000 * 1000};
    reader_sleeps_ = true;
    syscall(SYS_futex, &written_, FUTEX_WAIT, read_.load(), &timeout, nullptr, 0);
    reader_sleeps_ = false;
}

}  // namespace mlxq::sim
