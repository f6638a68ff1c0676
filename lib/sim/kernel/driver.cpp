#include "kernel/driver.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdio>

namespace mlxq::sim {
namespace {

void require_mapped(Range range) {
    const uint64_t offset = range.start % Hardware::page_size();
    require(
        msync(reinterpret_cast<void*>(range.start - offset), range.size + offset, MS_ASYNC) == 0,
        EFAULT);
}

// The kernel locks a page of doorbell records once, for all the queues that share it.
std::shared_ptr<void> lock_record_page(uint64_t record) {
    static auto& pages = *new std::map<uint64_t, std::weak_ptr<void>>;
    std::erase_if(pages, [](const auto& page) { return page.second.expired(); });
    std::weak_ptr<void>& known = pages[record / Hardware::page_size()];
    std::shared_ptr<void> locked = known.expired() ? lock_pages({record, 1}) : known.lock();
    known = locked;
    return locked;
}

}  // namespace

size_t Hardware::page_size() {
    static const size_t size = sysconf(_SC_PAGESIZE);
    return size;
}

uint32_t Driver::take_numbers(uint32_t count) {
    // Bit 23 would mark an mlx4 queue as XRC.
    constexpr uint32_t first = 0x1100;
    constexpr uint32_t limit = 1U << 23;
    static uint32_t next = first;
    const uint32_t base = round_up(next + 2 * count < limit ? next : first, count);
    next = base + count;
    return base;
}

Ring Driver::pin(Ring ring) {
    require_mapped(ring.memory());
    require_mapped(ring.doorbell_record_memory());
    require(ring.doorbell_record_memory().start % sizeof(uint32_t) == 0);
    ring.locked_pages = std::make_shared<std::array<std::shared_ptr<void>, 2>>(std::array{
        lock_pages(ring.memory()), lock_record_page(ring.doorbell_record_memory().start)});
    return ring;
}

void Driver::attach_sends(Qp& qp, std::unique_ptr<SendQueue> queue, Doorbell& doorbell) {
    qp.sends = std::move(queue);
    qp.doorbell = &doorbell;
    doorbell.attach(*qp.sends);
}

std::vector<uint32_t*> blueflame_words(uint8_t* blueflame) {
    return {reinterpret_cast<uint32_t*>(blueflame) + 1,
            reinterpret_cast<uint32_t*>(blueflame + Hardware::blueflame_size / 2) + 1};
}

void require_accessible(Range range, bool write) {
    const uint64_t wanted_end = range.start + range.size;
    require(wanted_end >= range.start);
    const std::unique_ptr<FILE, int (*)(FILE*)> maps(std::fopen("/proc/self/maps", "re"),
                                                     std::fclose);
    require(maps != nullptr, errno);
    uint64_t reached = range.start;
    uint64_t start = 0;
    uint64_t end = 0;
    std::array<char, 5> rights{};
    while (reached < wanted_end && std::fscanf(maps.get(), "%" SCNx64 "-%" SCNx64 " %4s%*[^\n]",
                                               &start, &end, rights.data()) == 3) {
        const bool can_pin = rights[1] == 'w' || (!write && rights[3] == 'p');
        if (start <= reached && reached < end && rights[0] == 'r' && can_pin) {
            reached = end;
        }
    }
    require(reached >= wanted_end, EFAULT);
}

// Like the kernel's ib_umem_get, this counts every range in full, even where ranges overlap.
std::shared_ptr<void> lock_pages(Range range) {
    static uint64_t locked = 0;
    const size_t page = Hardware::page_size();
    const uint64_t bytes = round_up(range.start % page + range.size, page);
    if (const Faults& faults = run().faults; faults.active(Fault::memlock)) {
        require(faults.memlock_bytes() != 0, EPERM);
        require(locked + bytes <= faults.memlock_bytes(), ENOMEM);
    }
    locked += bytes;
    return {&locked, [bytes](void*) { locked -= bytes; }};
}

QueueState queue_state(ibv_wq_state state) {
    if (state == IBV_WQS_ERR) {
        return QueueState::error;
    }
    return state == IBV_WQS_RDY ? QueueState::ready : QueueState::reset;
}

}  // namespace mlxq::sim
