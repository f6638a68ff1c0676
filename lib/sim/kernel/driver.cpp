#include "kernel/driver.h"

#include <sys/mman.h>
#include <unistd.h>

namespace mlxq::sim {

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

Ring Driver::pin(const Ring& ring) {
    require_mapped(ring.memory());
    require_mapped(ring.record_memory());
    require(ring.record_memory().start % sizeof(uint32_t) == 0);
    return ring;
}

void Driver::attach_sends(Qp& qp, std::unique_ptr<SendQueue> queue, Doorbell& doorbell) {
    qp.sends = std::move(queue);
    qp.doorbell = &doorbell;
    doorbell.attach(*qp.sends);
}

std::vector<uint32_t*> Driver::blueflame_words(uint8_t* blueflame) {
    return {reinterpret_cast<uint32_t*>(blueflame) + 1,
            reinterpret_cast<uint32_t*>(blueflame + Hardware::blueflame_size / 2) + 1};
}

void require_mapped(Range range) {
    const uint64_t offset = range.start % Hardware::page_size();
    require(range.start + range.size >= range.start);
    require(
        msync(reinterpret_cast<void*>(range.start - offset), range.size + offset, MS_ASYNC) == 0,
        EFAULT);
}

QueueState queue_state(ibv_wq_state state) {
    if (state == IBV_WQS_ERR) {
        return QueueState::error;
    }
    return state == IBV_WQS_RDY ? QueueState::ready : QueueState::reset;
}

}  // namespace mlxq::sim
