#include "regions.h"

#include "atomics.h"

namespace mlxq::msg {

bool Regions::add(uint64_t key, Region region) {
    return regions_.emplace(key, std::move(region)).second;
}

// The arithmetic cannot wrap, and is on integers because MPICH's dynamic windows are one region
// that starts at the null pointer and spans the address space.
std::optional<std::span<const iovec>> Regions::find(const Access& access) {
    const auto entry = regions_.find(access.key);
    if (entry == regions_.end()) {
        return std::nullopt;
    }
    const Region& region = entry->second;
    const size_t size = size_of(region.buffers);
    uint64_t skipped = access.offset - region.start;
    if ((access.reads() && !region.is_readable) || (access.writes() && !region.is_writable) ||
        access.offset < region.start || skipped > size || access.size > size - skipped) {
        return std::nullopt;
    }
    found_.clear();
    size_t rest = access.size;
    for (const iovec& buffer : region.buffers) {
        const size_t from = std::min(skipped, buffer.iov_len);
        const size_t length = std::min(rest, buffer.iov_len - from);
        if (length > 0) {
            found_.push_back(
                {reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(buffer.iov_base) + from),
                 length});
        }
        skipped -= from;
        rest -= length;
    }
    return found_;
}

Bytes Regions::apply(const Access& access, std::span<const iovec> memory, Bytes operands) {
    const std::span results(results_.data(), access.size);
    if (access.is_atomic()) {
        apply_atomic(access.atomic, memory, operands, results);
    } else if (access.verb == Access::Verb::write) {
        memory_.assign(memory);
        memory_.write(0, operands);
    } else {
        gather(memory, results.data());
    }
    return access.reads() ? results : Bytes();
}

}  // namespace mlxq::msg
