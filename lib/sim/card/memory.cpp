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
    : length(load_be32(entry) & ~may_pad_start),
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
#elif defined(__aarch64__)
    for (const Bytes written : spans_) {
        for (size_t at = 0; at < written.size(); at += cache_line) {
            asm volatile("dc civac, %0" : : "r"(&written[at]) : "memory");
        }
        asm volatile("dc civac, %0" : : "r"(&written.back()) : "memory");
    }
    asm volatile("dsb sy" : : : "memory");
    return true;
#else
    return false;
#endif
}

Pages Pages::from(uint64_t offset) const {
    Pages rest = *this;
    rest.start_ += offset;
    return rest;
}

void PacketBuffer::append_to(std::vector<uint8_t>& packet) const {
    for (size_t at = 0; at < size;) {
        const Bytes piece = pages.piece(offset + at, size - at);
        packet.insert(packet.end(), piece.begin(), piece.end());
        at += piece.size();
    }
}

void PacketBuffer::write(size_t at, Bytes data) const {
    while (!data.empty()) {
        const std::span<uint8_t> piece = pages.piece(offset + at, data.size());
        std::memcpy(piece.data(), data.data(), piece.size());
        recent_writes().note(piece);
        data = data.subspan(piece.size());
        at += piece.size();
    }
}

void ProtectionDomain::add(uint32_t lkey, Pages memory, Range addresses, bool writable) {
    mrs_.insert_or_assign(lkey, MemoryRegion{std::move(memory), addresses, writable, {}});
}

void ProtectionDomain::remove(uint32_t lkey) {
    mrs_.erase(lkey);
}

void ProtectionDomain::unmapped(Range range) {
    for (auto& [lkey, mr] : mrs_) {
        if (range.overlaps(mr.in_program(0, mr.addresses.size))) {
            mr.holes.push_back(range);
        }
    }
}

PacketBuffer ProtectionDomain::resolve(const DataSegment& segment, bool write) const {
    const auto found = mrs_.find(segment.lkey);
    if (found == mrs_.end()) {
        deny(segment, "the queue's protection domain has no such lkey");
    }
    const MemoryRegion& mr = found->second;
    const uint64_t offset = segment.address - mr.addresses.start;
    if (offset > mr.addresses.size || segment.length > mr.addresses.size - offset) {
        deny(segment, "outside the lkey's MR");
    }
    if (write && !mr.writable) {
        deny(segment, "the MR was registered without local write access");
    }
    for (const Range& hole : mr.holes) {
        if (hole.overlaps(mr.in_program(offset, segment.length))) {
            violation("stale_key", "lkey {:#x} is used for {:#x}, unmapped since it was registered",
                      segment.lkey, segment.address);
            deny(segment, "the memory was unmapped");
        }
    }
    return {mr.memory, offset, segment.length};
}

}  // namespace mlxq::sim
