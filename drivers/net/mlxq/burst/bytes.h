// Access to descriptor and packet fields, at any alignment.
#pragma once

#include <rte_byteorder.h>

#include <cstdint>
#include <cstring>

#define MLXQ_INLINE [[gnu::always_inline]] inline

// The bursts are compiled once for each variant, under names that the linker keeps apart.
#ifdef MLXQ_AVX2
#define MLXQ_VARIANT avx2
#else
#define MLXQ_VARIANT portable
#endif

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

// Calls `step(0)` to `step(count - 1)`, unrolled.
template <size_t count, typename Step>
MLXQ_INLINE void repeat(Step step) {
#pragma GCC unroll 16
    for (size_t index = 0; index < count; ++index) {
        step(index);
    }
}

// In whole vector registers, which memcpy of a small size does not get.
template <size_t count, typename Object>
MLXQ_INLINE void copy_pointers(Object** to, Object* const* from) {
    using Four [[gnu::vector_size(32), gnu::aligned(8), gnu::may_alias]] = uint64_t;
    repeat<count / 4>([&](size_t index) {
        reinterpret_cast<Four*>(to)[index] = reinterpret_cast<const Four*>(from)[index];
    });
}

static_assert(RTE_BYTE_ORDER == RTE_LITTLE_ENDIAN && sizeof(void*) == 8,
              "mlxq needs a 64-bit little-endian host");

// Descriptors of both families are made of 16-byte units, and send rings of 64-byte blocks.
constexpr unsigned unit_size = 16;
constexpr unsigned block_size = 64;

constexpr unsigned units_for(unsigned bytes) {
    return (bytes + unit_size - 1) / unit_size;
}

constexpr unsigned blocks_for(unsigned units) {
    return (units * unit_size + block_size - 1) / block_size;
}

}  // namespace mlxq
