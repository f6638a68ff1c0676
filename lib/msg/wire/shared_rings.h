// Frames from one process to another: a ring for each lane, in a memfd that both have mapped.
#pragma once

#include <atomic>
#include <memory>

#include "protocol/wire.h"
#include "system_call.h"

namespace mlxq::msg {

class SharedRings {
public:
    // The writer makes the file, and gives it to the reader. Both then map it.
    static FileDescriptor make_file();
    // Returns null unless the file has the size and the seals that make_file() gives it.
    static std::unique_ptr<SharedRings> map(const FileDescriptor& file);
    SharedRings(const SharedRings&) = delete;
    SharedRings& operator=(const SharedRings&) = delete;
    ~SharedRings();

    // Works as Wire::add does. The reader sees nothing before `publish`.
    std::byte* add(Lane lane, size_t size);
    void publish();
    unsigned poll(Lane lane, const Address& source, FrameSink& sink);
    bool is_drained() const;

private:
    struct Ring;
    explicit SharedRings(Ring* rings) : rings_(rings) {}

    Ring* rings_;
    // Positions count bytes, and never wrap.
    std::array<uint64_t, 2> written_{};
    // In the writer, this is a cached copy of the reader's position.
    std::array<uint64_t, 2> read_{};
};

}  // namespace mlxq::msg
