// The memory that an endpoint exposes, and what short accesses do to it.
#pragma once

#include <unordered_map>

#include "buffers.h"
#include "frame.h"

namespace mlxq::msg {

class Regions {
public:
    // False if the key is in use.
    bool add(uint64_t key, Region region);
    void remove(uint64_t key) { regions_.erase(key); }

    // The memory that an access names, if it may have it. The list lasts until the next call.
    std::optional<std::span<const iovec>> find(const Access& access);
    // Carries a short access out on what `find` gave. Its results last until the next call.
    Bytes apply(const Access& access, std::span<const iovec> memory, Bytes operands);

private:
    std::unordered_map<uint64_t, Region> regions_;
    std::vector<iovec> found_;
    Buffers memory_;
    std::array<std::byte, max_ordered_size> results_;
};

}  // namespace mlxq::msg
