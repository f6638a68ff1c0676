// Which of the program's descriptors are the model's. It takes no lock, as write() and close()
// must stay safe in a signal handler.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace mlxq::sim {

enum class DescriptorKind : uint8_t { other, device, events, netlink };

// The kernel's default for fs.nr_open.
inline std::array<std::atomic<DescriptorKind>, 1U << 20> descriptor_kinds;

inline DescriptorKind kind_of(int descriptor) {
    return static_cast<unsigned>(descriptor) < descriptor_kinds.size()
               ? descriptor_kinds[descriptor].load()
               : DescriptorKind::other;
}

inline void mark(int descriptor, DescriptorKind kind) {
    descriptor_kinds.at(descriptor) = kind;
}

}  // namespace mlxq::sim
