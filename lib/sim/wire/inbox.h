// A queue of frames in shared memory, which any process may write and one reads.
#pragma once

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <optional>

#include "bytes.h"

namespace mlxq::sim {

// Sets up a mutex that processes share, and that can be taken over from one that has died.
void make_shared_mutex(pthread_mutex_t& mutex);

// It lives in a file that starts as zeros, so it has no constructor. It must survive a writer that
// dies, or is stopped, at any point.
class Inbox {
public:
    struct Label {
        uint32_t length;
        uint16_t port;
        uint16_t overtakers;  // Later frames that are to pass this one.
    };
    struct Letter {
        Label label;
        Bytes frame;
    };

    // Prepares it for a new reader, and discards the frames that were meant for the previous one.
    void open();

    // False if there is no room.
    bool push(unsigned port, unsigned overtakers, Bytes frame);
    void wake_reader();

    // The oldest frame, which stays valid until it is popped.
    std::optional<Letter> front();
    void pop();
    // Returns early if there is a frame.
    void wait(std::chrono::microseconds patience);

private:
    static constexpr uint32_t capacity = 4U << 20;

    bool lock();
    bool append(Label label, Bytes frame);
    Label label_at(uint32_t position) const;

    pthread_mutex_t writing_;
    std::atomic<bool> was_opened_;
    std::atomic<bool> writer_is_stuck_;
    std::atomic<bool> reader_sleeps_;
    std::atomic<uint32_t> written_;  // Also the reader's futex.
    alignas(64) std::atomic<uint32_t> read_;
    alignas(64) std::array<uint8_t, capacity> bytes_;
};

}  // namespace mlxq::sim
