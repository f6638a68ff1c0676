// A caller's iovecs, as one run of bytes.
#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "wire.h"

namespace mlxq::msg {

inline size_t size_of(std::span<const iovec> parts) {
    size_t size = 0;
    for (const iovec& part : parts) {
        size += part.iov_len;
    }
    return size;
}

inline void gather(std::span<const iovec> parts, std::byte* to) {
    for (const iovec& part : parts) {
        to = std::copy_n(static_cast<const std::byte*>(part.iov_base), part.iov_len, to);
    }
}

class Buffers {
public:
    void assign(std::span<const iovec> parts) {
        if (parts.size() == 1) [[likely]] {
            parts_.clear();
            only_ = static_cast<std::byte*>(parts[0].iov_base);
            size_ = parts[0].iov_len;
            return;
        }
        parts_.assign(parts.begin(), parts.end());
        size_ = size_of(parts);
        index_ = start_ = 0;
    }

    size_t size() const { return size_; }
    // For a list of one buffer.
    iovec part(size_t offset, size_t size) const { return {only_ + offset, size}; }

    void read(size_t offset, std::byte* to, size_t size) {
        walk(offset, size, [&](std::byte* part, size_t done, size_t length) {
            std::memcpy(to + done, part, length);
        });
    }

    // Starts to load what will be read next, so that it arrives during the CRC of what was just
    // read. More lines than a core has fill buffers would only make it wait.
    void prefetch(size_t offset) const {
        constexpr size_t lines = 16;
        const size_t end = parts_.empty() ? std::min(offset + lines * cache_line, size_) : 0;
        for (; offset < end; offset += cache_line) {
            __builtin_prefetch(only_ + offset, 0, 2);
        }
    }

    // Bytes that do not fit in the buffers are dropped.
    void write(size_t offset, Bytes from) {
        walk(offset, std::min(from.size(), size_ - std::min(offset, size_)),
             [&](std::byte* part, size_t done, size_t length) {
                 std::memcpy(part, from.data() + done, length);
             });
    }

private:
    // Goes on from the last part that was used, so that many small parts cost no search.
    void walk(size_t offset, size_t size, const auto& copy) {
        if (parts_.empty() && size > 0) [[likely]] {
            copy(only_ + offset, 0, size);
            return;
        }
        for (size_t done = 0; done < size;) {
            const size_t at = offset + done;
            while (at < start_) {
                start_ -= parts_[--index_].iov_len;
            }
            while (at - start_ >= parts_[index_].iov_len) {
                start_ += parts_[index_++].iov_len;
            }
            const iovec& part = parts_[index_];
            const size_t length = std::min(size - done, part.iov_len - (at - start_));
            copy(static_cast<std::byte*>(part.iov_base) + (at - start_), done, length);
            done += length;
        }
    }

    std::vector<iovec> parts_;  // It is empty if there is only one part, which is in `only_`.
    std::byte* only_ = nullptr;
    size_t size_ = 0;
    size_t index_ = 0;
    size_t start_ = 0;  // The offset of parts_[index_].
};

}  // namespace mlxq::msg
