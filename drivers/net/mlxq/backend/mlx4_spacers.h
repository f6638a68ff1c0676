#pragma once

#include <unistd.h>

#include "backend.h"

namespace mlxq {

// libmlx4 packs the doorbell records of many queues into one cache line, which cores would then
// fight over. So idle queues are made after each real one, to push the next real one's records off
// that line, and are destroyed when all are there.
//
// Once a stock driver has loaded, libibverbs reads /proc/self/smaps up to each ring that comes or
// goes, which takes milliseconds in EAL's memory. The idle queues therefore share one ring, at the
// bottom of the address space.
class DoorbellRecordSpacers : public QueueBatch {
public:
    explicit DoorbellRecordSpacers(Device& device) : device_(device) {}
    ~DoorbellRecordSpacers() override { destroy(); }

    // They only help speed, so a VF's quota or the locked-memory limit just ends them.
    void between_queues(bool both_are_rx) override try {
        if (!refused_) {
            create(both_are_rx);
        }
    } catch (const std::exception& error) {
        log(RTE_LOG_INFO, "queues will share cache lines: %s", error.what());
        refused_ = true;
        destroy();
    }

private:
    void create(bool with_rq_records) {
        constexpr unsigned cq_records_per_line = RTE_CACHE_LINE_SIZE / 8;
        constexpr unsigned rq_records_per_line = RTE_CACHE_LINE_SIZE / 4;
        // These rings take from two to four pages, which tells them from a page of doorbell
        // records.
        const size_t page = sysconf(_SC_PAGESIZE);
        const unsigned entries = page / 16;
        if (ring_.empty()) {
            void* const low = reinterpret_cast<void*>(1 << 20);
            pages_ = own_pages(
                mmap(low, 4 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                4 * page, "a ring");
            ring_ = {pages_.get(), 4 * page};
        }
        device_.share_ring(ring_);
        for (unsigned count = 1; count < cq_records_per_line; ++count) {
            cqs_.push_back(device_.create_cq({.cqes = entries}));
        }
        for (unsigned count = 1; with_rq_records && count < rq_records_per_line; ++count) {
            qps_.push_back(
                device_.create_qp(cqs_.back().get(), {.max_recv_wr = entries, .max_recv_sge = 1}));
        }
        device_.share_ring({});
    }

    void destroy() {
        device_.share_ring(ring_);
        qps_.clear();
        cqs_.clear();
        device_.share_ring({});
    }

    Device& device_;
    bool refused_ = false;
    std::shared_ptr<uint8_t> pages_;
    std::span<uint8_t> ring_;
    std::vector<Owned<ibv_cq>> cqs_;
    std::vector<Owned<ibv_qp>> qps_;
};

}  // namespace mlxq
