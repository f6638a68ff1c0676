// Access to the fields of WQEs, CQEs and packets, at any alignment.
#pragma once

#include <rte_byteorder.h>

#include <cstdint>
#include <cstring>

#define MLXQ_INLINE [[gnu::always_inline]] inline

// A loop of a burst that has the registers to itself. Its lambdas are inlined early, as GCC would
// otherwise keep all that they capture on the stack.
#define MLXQ_LOOP [[gnu::noinline, gnu::flatten]]

namespace mlxq {

template <typename Value>
MLXQ_INLINE Value load(const void* from) {
    Value value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

template <typename Value>
MLXQ_INLINE void store(void* to, const Value& value) {
    std::memcpy(to, &value, sizeof value);
}

MLXQ_INLINE uint16_t load_be16(const void* from) {
    return __builtin_bswap16(load<uint16_t>(from));
}

MLXQ_INLINE uint32_t load_be32(const void* from) {
    return __builtin_bswap32(load<uint32_t>(from));
}

MLXQ_INLINE void store_be16(void* to, uint16_t value) {
    store(to, __builtin_bswap16(value));
}

MLXQ_INLINE void store_be32(void* to, uint32_t value) {
    store(to, __builtin_bswap32(value));
}

// Builds a mask of flags, one condition at a time.
constexpr uint64_t when(bool condition, uint64_t bits) {
    return condition ? bits : 0;
}

// Calls `step(0)` to `step(count - 1)`, unrolled.
template <size_t count, typename Step>
MLXQ_INLINE void repeat(Step step) {
#pragma GCC unroll 16
    for (size_t index = 0; index < count; ++index) {
        step(index);
    }
}

// This uses a whole vector register, which a memcpy of so few bytes would not get.
MLXQ_INLINE void copy_32_bytes(void* to, const void* from) {
    using Bytes [[gnu::vector_size(32), gnu::aligned(1), gnu::may_alias]] = uint64_t;
    *static_cast<Bytes*>(to) = *static_cast<const Bytes*>(from);
}

template <size_t count, typename Object>
MLXQ_INLINE void copy_pointers(Object** to, Object* const* from) {
    repeat<count / 4>([&](size_t index) { copy_32_bytes(to + 4 * index, from + 4 * index); });
}

// Copies at least 16 bytes, with no call and none read or written past the end.
MLXQ_INLINE void copy_short(uint8_t* to, const uint8_t* from, size_t length) {
    if (length < 32) [[unlikely]] {
        std::memcpy(to, from, 16);
        std::memcpy(to + length - 16, from + length - 16, 16);
        return;
    }
    const size_t last = length - 32;
    copy_32_bytes(to, from);
    for (size_t at = 32; at < last; at += 32) {
        copy_32_bytes(to + at, from + at);
        asm("");  // This keeps the compiler from turning the loop back into a call.
    }
    copy_32_bytes(to + last, from + last);
}

static_assert(RTE_BYTE_ORDER == RTE_LITTLE_ENDIAN && sizeof(void*) == 8,
              "mlxq needs a 64-bit little-endian host");

}  // namespace mlxq
