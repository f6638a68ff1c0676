// The frames for one endpoint from all others on its port, in a memfd that each of them maps. Its
// size is fixed, so memory grows with the endpoints and not with their pairs, and a poll costs the
// same for any number of senders.
//
// The file has a few bays, each with a lock and a ring for each lane. A writer holds one bay from
// its first frame until it publishes. One that is stopped or killed meanwhile has published
// nothing, and blocks only that bay. The reader takes no lock.
#pragma once

#include <atomic>
#include <memory>

#include "protocol/wire.h"
#include "system_call.h"

namespace mlxq::msg {

class SharedRings {
public:
    // The reader makes the file, and gives it to each writer with a number that is not 0.
    static FileDescriptor make_file();
    // Returns null unless the file has the size and the seals that make_file() gives it.
    static std::unique_ptr<SharedRings> map(const FileDescriptor& file, uint32_t writer = 0);
    SharedRings(const SharedRings&) = delete;
    SharedRings& operator=(const SharedRings&) = delete;
    ~SharedRings();

    // For a writer. `add` works as Wire::add does, and the reader sees nothing before `publish`.
    std::byte* add(const Address& source, Lane lane, size_t size);
    void publish();

    // For the reader, whose address gives the frames' sources their MAC address.
    unsigned poll(Lane lane, Address source, FrameSink& sink);
    // Frees any bay that a writer held when it went.
    void evict(uint32_t writer);

private:
    struct Ring;
    struct Bay;
    SharedRings(Bay* bays, uint32_t writer);

    bool enter_a_bay();
    bool has_unread_frames() const;

    Bay* const bays_;
    const uint32_t writer_;
    unsigned bay_;  // The one that this writer uses.
    bool holds_bay_ = false;
    // Where that bay's rings stood when the writer last looked. Positions count bytes, and never
    // wrap.
    std::array<uint64_t, 2> written_{};
    std::array<uint64_t, 2> read_{};
};

}  // namespace mlxq::msg
