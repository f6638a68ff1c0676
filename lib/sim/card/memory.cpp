#include "card/memory.h"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#include "state.h"

namespace mlxq::sim {
namespace {

[[noreturn]] void deny(const DataSegment& segment, const char* why) {
    throw WqeError{Syndrome::protection,
                   fmt::format("{} bytes at {:#x} with lkey {:#x}: {}", segment.length,
                               segment.address, segment.lkey, why)};
}

}  // namespace

DataSegment::DataSegment(const uint8_t* entry)
    : length(load_be32(entry)),
      lkey(load_be32(entry + 4)),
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

void ProtectionDomain::add(uint32_t lkey, Range memory, uint64_t card_address, bool writable) {
    mrs_[lkey] = {memory, card_address, writable, {}};
}

void ProtectionDomain::remove(uint32_t lkey) {
    mrs_.erase(lkey);
}

void ProtectionDomain::unmapped(Range range) {
    for (auto& [lkey, mr] : mrs_) {
        if (range.overlaps(mr.memory)) {
            mr.holes.push_back(range);
        }
    }
}

std::span<uint8_t> ProtectionDomain::resolve(const DataSegment& segment, bool write) const {
    const auto found = mrs_.find(segment.lkey);
    if (found == mrs_.end()) {
        deny(segment, "the queue's protection domain has no such lkey");
    }
    const MemoryRegion& mr = found->second;
    const uint64_t offset = segment.address - mr.card_address;
    if (offset > mr.memory.size || segment.length > mr.memory.size - offset) {
        deny(segment, "outside the lkey's MR");
    }
    if (write && !mr.writable) {
        deny(segment, "the MR was registered without local write access");
    }
    const Range wanted{mr.memory.start + offset, segment.length};
    for (const Range& hole : mr.holes) {
        if (hole.overlaps(wanted)) {
            violation("stale_key", "lkey {:#x} is used for {:#x}, unmapped since it was registered",
                      segment.lkey, segment.address);
            deny(segment, "the memory was unmapped");
        }
    }
    return {reinterpret_cast<uint8_t*>(wanted.start), wanted.size};
}

}  // namespace mlxq::sim
