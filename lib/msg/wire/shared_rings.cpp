#include "shared_rings.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>

#include "protocol/frame.h"

namespace mlxq::msg {
namespace {

constexpr size_t cache_line = 64;
constexpr size_t ring_size = 256 << 10;
constexpr unsigned ring_batch = 16;
// With these seals, neither side can shrink the file under the other's mapping.
constexpr int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

// Each entry of a ring starts on a cache line: | size (4 bytes) | frame | padding |
using Size = uint32_t;
constexpr size_t footprint(size_t size) {
    return (sizeof(Size) + size + cache_line - 1) / cache_line * cache_line;
}

}  // namespace

struct SharedRings::Ring {
    alignas(cache_line) std::atomic<uint64_t> written;
    alignas(cache_line) std::atomic<uint64_t> read;
    // A frame that starts near the end runs on past it, so none is ever split.
    alignas(cache_line) std::byte bytes[ring_size + footprint(max_frame_size)];
};

FileDescriptor SharedRings::make_file() {
    FileDescriptor file(memfd_create("mlxq-msg", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    const bool is_made = file && ftruncate(file.get(), lanes.size() * sizeof(Ring)) == 0 &&
                         fcntl(file.get(), F_ADD_SEALS, seals) == 0;
    return is_made ? std::move(file) : FileDescriptor();
}

std::unique_ptr<SharedRings> SharedRings::map(const FileDescriptor& file) {
    struct stat status {};
    const int sealed = fcntl(file.get(), F_GET_SEALS);
    if (sealed < 0 || (sealed & seals) != seals || fstat(file.get(), &status) != 0 ||
        status.st_size != lanes.size() * sizeof(Ring)) {
        return nullptr;
    }
    void* memory = mmap(nullptr, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    return std::unique_ptr<SharedRings>(
        memory != MAP_FAILED ? new SharedRings(static_cast<Ring*>(memory)) : nullptr);
}

SharedRings::~SharedRings() {
    munmap(rings_, lanes.size() * sizeof(Ring));
}

std::byte* SharedRings::add(Lane lane, size_t size) {
    Ring& ring = rings_[lane];
    const uint64_t end = written_[lane] + footprint(size);
    if (end - read_[lane] > ring_size) {
        read_[lane] = ring.read.load(std::memory_order_acquire);
        if (end - read_[lane] > ring_size) {
            return nullptr;
        }
    }
    return put(ring.bytes + std::exchange(written_[lane], end) % ring_size,
               static_cast<Size>(size));
}

void SharedRings::publish() {
    for (const Lane lane : lanes) {
        if (rings_[lane].written.load(std::memory_order_relaxed) != written_[lane]) {
            rings_[lane].written.store(written_[lane], std::memory_order_release);
        }
    }
}

unsigned SharedRings::poll(Lane lane, const Address& source, FrameSink& sink) {
    Ring& ring = rings_[lane];
    const uint64_t written = ring.written.load(std::memory_order_acquire);
    unsigned count = 0;
    for (uint64_t& read = read_[lane]; read < written && count < ring_batch; ++count) {
        const std::byte* entry = ring.bytes + read % ring_size;
        Size size = 0;
        std::memcpy(&size, entry, sizeof size);
        size = std::min<Size>(size, max_frame_size);
        sink.on_frame(source, {entry + sizeof size, size});
        read += footprint(size);
    }
    if (count > 0) {
        ring.read.store(read_[lane], std::memory_order_release);
    }
    return count;
}

bool SharedRings::is_drained() const {
    return std::ranges::all_of(lanes, [&](Lane lane) {
        return read_[lane] >= rings_[lane].written.load(std::memory_order_acquire);
    });
}

}  // namespace mlxq::msg
