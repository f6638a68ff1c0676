// The card's manual (the PRM) and the kernel's mlx5_ifc.h place each field of a command, a context
// or a match by its bit offset. Bits count from the top of the first big-endian 32-bit word.
#pragma once

#include "bytes.h"

namespace mlxq::sim {

// A field of up to 32 bits lies within one word. One of 64 bits takes two.
struct BitField {
    unsigned offset;
    unsigned width;

    // The same field in a structure that starts at bit `base`.
    constexpr BitField in(unsigned base) const { return {base + offset, width}; }
    constexpr size_t end_byte() const { return round_up(offset + width, 32) / 8; }

    uint64_t get(const uint8_t* layout) const {
        const uint8_t* word = layout + offset / 32 * 4;
        return width == 64 ? be64toh(load<uint64_t>(word)) : (load_be32(word) & mask()) >> shift();
    }

    void set(uint8_t* layout, uint64_t value) const {
        uint8_t* word = layout + offset / 32 * 4;
        if (width == 64) {
            store(word, htobe64(value));
        } else {
            store_be32(word, (load_be32(word) & ~mask()) | (value << shift() & mask()));
        }
    }

private:
    constexpr unsigned shift() const { return 32 - offset % 32 - width; }
    constexpr uint32_t mask() const { return ((uint64_t{1} << width) - 1) << shift(); }
};

}  // namespace mlxq::sim
