#include "shared_rings.h"

#include <fcntl.h>
#include <rte_pause.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>

#include "protocol/frame.h"

namespace mlxq::msg {
namespace {

constexpr unsigned bay_count = 4;
constexpr unsigned tries_for_a_bay = 16;
constexpr size_t ring_size = 256 << 10;
constexpr unsigned ring_batch = 16;
// With these seals, nobody can shrink the file under another's mapping.
constexpr int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

// Each entry of a ring starts on a cache line: | Entry | frame | padding |
struct Entry {
    uint16_t size;
    uint16_t source_port;
    uint32_t source_ip;
};

constexpr size_t footprint(size_t size) {
    return (sizeof(Entry) + size + cache_line - 1) / cache_line * cache_line;
}

}  // namespace

struct SharedRings::Ring {
    alignas(cache_line) std::atomic<uint64_t> written;
    alignas(cache_line) std::atomic<uint64_t> read;
    // A frame that starts near the end runs on past it, so none is ever split.
    alignas(cache_line) std::byte bytes[ring_size + footprint(max_frame_size)];
};

struct SharedRings::Bay {
    alignas(cache_line) std::atomic<uint32_t> holder;
    std::array<Ring, lanes.size()> rings;
};

FileDescriptor SharedRings::make_file() {
    FileDescriptor file(memfd_create("mlxq-msg", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    const bool is_made = file && ftruncate(file.get(), bay_count * sizeof(Bay)) == 0 &&
                         fcntl(file.get(), F_ADD_SEALS, seals) == 0;
    return is_made ? std::move(file) : FileDescriptor();
}

std::unique_ptr<SharedRings> SharedRings::map(const FileDescriptor& file, uint32_t writer) {
    struct stat status {};
    const int sealed = fcntl(file.get(), F_GET_SEALS);
    if (sealed < 0 || (sealed & seals) != seals || fstat(file.get(), &status) != 0 ||
        status.st_size != bay_count * sizeof(Bay)) {
        return nullptr;
    }
    void* memory = mmap(nullptr, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    return std::unique_ptr<SharedRings>(
        memory != MAP_FAILED ? new SharedRings(static_cast<Bay*>(memory), writer) : nullptr);
}

SharedRings::SharedRings(Bay* bays, uint32_t writer)
    : bays_(bays), writer_(writer), bay_(writer % bay_count) {}

SharedRings::~SharedRings() {
    munmap(bays_, bay_count * sizeof(Bay));
}

bool SharedRings::has_unread_frames() const {
    return std::ranges::any_of(lanes, [&](Lane lane) {
        return bays_[bay_].rings[lane].read.load(std::memory_order_relaxed) < written_[lane];
    });
}

// A writer moves on from a held bay only once its frames there are read, so they stay in order.
bool SharedRings::enter_a_bay() {
    for (unsigned tries = 0; tries < tries_for_a_bay; ++tries) {
        Bay& bay = bays_[bay_];
        if (uint32_t nobody = 0;
            bay.holder.compare_exchange_strong(nobody, writer_, std::memory_order_acquire)) {
            for (const Lane lane : lanes) {
                written_[lane] = bay.rings[lane].written.load(std::memory_order_relaxed);
            }
            return holds_bay_ = true;
        }
        if (!has_unread_frames()) {
            bay_ = (bay_ + 1) % bay_count;
            written_ = read_ = {};
        }
        rte_pause();
    }
    return false;
}

std::byte* SharedRings::add(const Address& source, Lane lane, size_t size) {
    if (!holds_bay_ && !enter_a_bay()) {
        return nullptr;
    }
    Ring& ring = bays_[bay_].rings[lane];
    const uint64_t end = written_[lane] + footprint(size);
    if (end - read_[lane] > ring_size) {
        read_[lane] = ring.read.load(std::memory_order_acquire);
        if (end - read_[lane] > ring_size) {
            return nullptr;
        }
    }
    return put(ring.bytes + std::exchange(written_[lane], end) % ring_size,
               Entry{static_cast<uint16_t>(size), source.ports[control_lane], source.ip});
}

void SharedRings::publish() {
    if (!std::exchange(holds_bay_, false)) {
        return;
    }
    Bay& bay = bays_[bay_];
    for (const Lane lane : lanes) {
        if (bay.rings[lane].written.load(std::memory_order_relaxed) != written_[lane]) {
            bay.rings[lane].written.store(written_[lane], std::memory_order_release);
        }
    }
    bay.holder.store(0, std::memory_order_release);
}

unsigned SharedRings::poll(Lane lane, Address source, FrameSink& sink) {
    unsigned total = 0;
    for (Bay& bay : std::span(bays_, bay_count)) {
        Ring& ring = bay.rings[lane];
        const uint64_t written = ring.written.load(std::memory_order_acquire);
        uint64_t read = ring.read.load(std::memory_order_relaxed);
        unsigned count = 0;
        for (; read < written && count < ring_batch; ++count) {
            const std::byte* place = ring.bytes + read % ring_size;
            Entry entry{};
            std::memcpy(&entry, place, sizeof entry);
            const size_t size = std::min<size_t>(entry.size, max_frame_size);
            source.ip = entry.source_ip;
            source.ports = {entry.source_port, 0};
            sink.on_frame(source, {place + sizeof entry, size});
            read += footprint(size);
        }
        if (count > 0) {
            ring.read.store(read, std::memory_order_release);
        }
        total += count;
    }
    return total;
}

void SharedRings::evict(uint32_t writer) {
    for (Bay& bay : std::span(bays_, bay_count)) {
        uint32_t holder = writer;
        bay.holder.compare_exchange_strong(holder, 0);
    }
}

}  // namespace mlxq::msg
