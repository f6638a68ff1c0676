#include "card/memory.h"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include "state.h"

namespace mlxq::sim {
namespace {

[[noreturn]] void deny(const DataSegment& segment, const char* why) {
    throw DescriptorError{Syndrome::protection,
                          fmt::format("{} bytes at {:#x} with key {:#x}: {}", segment.length,
                                      segment.address, segment.key, why)};
}

}  // namespace

DataSegment::DataSegment(const uint8_t* entry)
    : length(load_be32(entry)),
      key(load_be32(entry + 4)),
      address(be64toh(load<uint64_t>(entry + 8))) {
    if (length == 0) {
        length = 1U << 31;  // To a card, zero means 2 GiB.
    }
}

RecentWrites& recent_writes() {
    static auto* const writes = new RecentWrites;  // The card outlives static destructors.
    return *writes;
}

bool RecentWrites::evict() const {
#ifdef __x86_64__
    for (const Bytes written : spans_) {
        for (size_t at = 0; at < written.size(); at += cache_line) {
            _mm_clflush(&written[at]);
        }
        _mm_clflush(&written.back());
    }
    _mm_mfence();
    return true;
#else
    return false;
#endif
}

void ProtectionDomain::add(uint32_t key, Range memory, uint64_t card_address, bool writable) {
    regions_[key] = {memory, card_address, writable, {}};
}

void ProtectionDomain::remove(uint32_t key) {
    regions_.erase(key);
}

void ProtectionDomain::unmapped(Range range) {
    for (auto& [key, region] : regions_) {
        if (range.overlaps(region.memory)) {
            region.holes.push_back(range);
        }
    }
}

std::span<uint8_t> ProtectionDomain::resolve(const DataSegment& segment, bool write) const {
    const auto found = regions_.find(segment.key);
    if (found == regions_.end()) {
        deny(segment, "the queue's protection domain has no such key");
    }
    const Region& region = found->second;
    const uint64_t offset = segment.address - region.card_address;
    if (offset > region.memory.size || segment.length > region.memory.size - offset) {
        deny(segment, "outside the key's region");
    }
    if (write && !region.writable) {
        deny(segment, "the region was registered without local write access");
    }
    const Range wanted{region.memory.start + offset, segment.length};
    for (const Range& hole : region.holes) {
        if (hole.overlaps(wanted)) {
            violation("stale_key", "key {:#x} is used for {:#x}, unmapped since it was registered",
                      segment.key, segment.address);
            deny(segment, "the memory was unmapped");
        }
    }
    return {reinterpret_cast<uint8_t*>(wanted.start), wanted.size};
}

}  // namespace mlxq::sim
