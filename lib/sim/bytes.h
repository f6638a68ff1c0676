#pragma once

#include <endian.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <span>

namespace mlxq::sim {

using Bytes = std::span<const uint8_t>;
using Mac = std::array<uint8_t, 6>;

constexpr Mac broadcast_mac{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

template <typename T>
T load(const void* from) {
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

template <typename T>
void store(void* to, const T& value) {
    std::memcpy(to, &value, sizeof value);
}

template <typename T>
Bytes bytes_of(const T& value) {
    return {reinterpret_cast<const uint8_t*>(&value), sizeof value};
}

inline uint16_t load_be16(const void* from) {
    return be16toh(load<uint16_t>(from));
}

inline uint32_t load_be32(const void* from) {
    return be32toh(load<uint32_t>(from));
}

inline void store_be16(void* to, uint16_t value) {
    store(to, htobe16(value));
}

inline void store_be32(void* to, uint32_t value) {
    store(to, htobe32(value));
}

// Reads a big-endian word by which the program publishes what it wrote before.
inline uint32_t acquire_be32(const void* from) {
    return be32toh(__atomic_load_n(static_cast<const uint32_t*>(from), __ATOMIC_ACQUIRE));
}

constexpr size_t round_up(size_t value, size_t unit) {
    return (value + unit - 1) / unit * unit;
}

constexpr bool is_multicast(const Mac& mac) {
    return (mac[0] & 1) != 0;
}

}  // namespace mlxq::sim
