#include "rings.h"

#include <infiniband/mlx4dv.h>
#include <infiniband/mlx5dv.h>
#include <sys/mman.h>

#include "burst/mlx4/sender.h"

namespace mlxq {
namespace {

constexpr const char* find_ring = "find a queue's ring (try path=verbs)";

uint8_t* bytes(void* pointer) {
    return static_cast<uint8_t*>(pointer);
}

void set_doorbell(TxRing& ring, void* doorbell, off_t page) {
    send_doorbells[ring.port][ring.queue] = doorbell;
    ring.doorbell_page = page;
    ring.doorbell_offset = reinterpret_cast<uintptr_t>(doorbell) % sysconf(_SC_PAGESIZE);
}

// An offset says how a page is mapped, unless the kernel allocated the page on request.
bool is_uncached(const Device& device, off_t mlx5_page) {
    constexpr off_t map_uncached = 3;
    constexpr off_t first_allocated = 9;
    const off_t kind = mlx5_page / sysconf(_SC_PAGESIZE) >> 8 & 0xff;
    return kind == map_uncached ||
           (kind >= first_allocated && device.asked_for_uncached_doorbells());
}

void require_stride(unsigned found, unsigned expected) {
    if (found != expected) {
        throw Error(ENOTSUP, "a ring has %u-byte descriptors, not %u; use path=verbs", found,
                    expected);
    }
}

}  // namespace

void CqAlarm::arm(uint32_t index) const {
    const bool mlx4 = family == Family::mlx4;
    const uint32_t command =
        (sequence & 3) << 28 | (mlx4 ? MLX4_CQ_DB_REQ_NOT : MLX5_CQ_DB_REQ_NOT);
    index &= 0xffffff;
    write_record(record, command | index);
    write_doorbell(doorbell,
                   rte_cpu_to_be_64(mlx4 ? uint64_t{command | number} << 32 | index
                                         : uint64_t{command | index} << 32 | number),
                   true);
}

MappedCq map_cq(Family family, ibv_cq* cq) {
    if (family == Family::mlx4) {
        mlx4dv_cq found{.comp_mask = MLX4DV_CQ_MASK_UAR};
        mlx4dv_obj object{.cq = {cq, &found}};
        check(mlx4dv_init_obj(&object, MLX4DV_OBJ_CQ), find_ring);
        if (found.cqe_size > 64) {
            throw Error(ENOTSUP, "the card has %d-byte completions on this host; use path=verbs",
                        found.cqe_size);
        }
        return {
            {bytes(found.buf.buf), found.set_ci_db, found.cqe_cnt - 1, rte_log2_u32(found.cqe_cnt)},
            static_cast<unsigned>(found.cqe_size),
            {family, found.arm_db, bytes(found.cq_uar) + MLX4_CQ_DOORBELL, found.cqn,
             static_cast<uint32_t>(found.arm_sn)}};
    }
    mlx5dv_cq found{};
    mlx5dv_obj object{.cq = {cq, &found}};
    check(mlx5dv_init_obj(&object, MLX5DV_OBJ_CQ), find_ring);
    return {{bytes(found.buf), found.dbrec, found.cqe_cnt - 1, rte_log2_u32(found.cqe_cnt)},
            found.cqe_size,
            {family, found.dbrec + 1, bytes(found.cq_uar) + MLX5_CQ_DOORBELL, found.cqn, 0}};
}

void map_receive_queue(Family family, ibv_wq* wq, RxRing& ring) {
    if (family == Family::mlx4) {
        mlx4dv_rwq found{};
        mlx4dv_obj object{.rwq = {wq, &found}};
        check(mlx4dv_init_obj(&object, MLX4DV_OBJ_RWQ), find_ring);
        require_stride(1 << found.rq.wqe_shift, unit_size << ring.log_segments);
        ring.units = bytes(found.buf.buf) + found.rq.offset;
        ring.record = found.rdb;
        return;
    }
    mlx5dv_rwq found{};
    mlx5dv_obj object{.rwq = {wq, &found}};
    check(mlx5dv_init_obj(&object, MLX5DV_OBJ_RWQ), find_ring);
    require_stride(found.stride, unit_size << ring.log_segments);
    ring.units = bytes(found.buf);
    ring.record = found.dbrec + MLX5_RCV_DBR;
}

void map_send_queue(const Device& device, ibv_qp* qp, TxRing& ring) {
    ring.queue_number = qp->qp_num;
    if (device.can().is_mlx4()) {
        mlx4dv_qp found{.comp_mask = MLX4DV_QP_MASK_UAR_MMAP_OFFSET};
        mlx4dv_obj object{.qp = {qp, &found}};
        check(mlx4dv_init_obj(&object, MLX4DV_OBJ_QP), find_ring);
        require_stride(1 << found.sq.wqe_shift, block_size);
        ring.blocks = bytes(found.buf.buf) + found.sq.offset;
        ring.block_mask = found.sq.wqe_cnt - 1;
        ring.usable_blocks = found.sq.wqe_cnt - mlx4::prefetched_blocks;
        set_doorbell(ring, found.sdb, found.uar_mmap_offset);
        return;
    }
    mlx5dv_qp found{.comp_mask = MLX5DV_QP_MASK_UAR_MMAP_OFFSET};
    mlx5dv_obj object{.qp = {qp, &found}};
    check(mlx5dv_init_obj(&object, MLX5DV_OBJ_QP), find_ring);
    require_stride(found.sq.stride, block_size);
    ring.blocks = bytes(found.sq.buf);
    ring.block_mask = found.sq.wqe_cnt - 1;
    ring.usable_blocks = found.sq.wqe_cnt;
    ring.record = found.dbrec + MLX5_SND_DBR;
    ring.flush_doorbell = !is_uncached(device, found.uar_mmap_offset);
    set_doorbell(ring, found.bf.reg, found.uar_mmap_offset);
}

TsoAtRingEnd find_ring_end(ibv_qp* qp) {
    mlx5dv_qp found{};
    mlx5dv_obj object{.qp = {qp, &found}};
    check(mlx5dv_init_obj(&object, MLX5DV_OBJ_QP), "find a send queue's ring");
    return {found.dbrec + MLX5_SND_DBR, found.sq.wqe_cnt};
}

RecordSpacers::~RecordSpacers() {
    destroy();
    if (!ring_.empty()) {
        munmap(ring_.data(), ring_.size());
    }
}

void RecordSpacers::destroy() {
    device_.share_ring(ring_);
    qps_.clear();
    cqs_.clear();
    device_.share_ring({});
}

// They only help speed, so a VF's quota or the locked-memory limit just ends them.
void RecordSpacers::add(bool for_receive_queue) {
    try {
        if (device_.can().is_mlx4() && !refused_) {
            create(for_receive_queue);
        }
    } catch (const std::exception& error) {
        log(RTE_LOG_INFO, "queues will share cache lines: %s", error.what());
        refused_ = true;
        destroy();
    }
}

void RecordSpacers::create(bool for_receive_queue) {
    constexpr unsigned cq_records = RTE_CACHE_LINE_SIZE / 8;
    constexpr unsigned rq_records = RTE_CACHE_LINE_SIZE / 4;
    // These rings take from two to four pages, and so differ from a page of records.
    const size_t page = sysconf(_SC_PAGESIZE);
    if (ring_.empty()) {
        void* const low = reinterpret_cast<void*>(1 << 20);
        void* ring =
            mmap(low, 4 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (ring == MAP_FAILED) {
            throw std::bad_alloc();
        }
        ring_ = {bytes(ring), 4 * page};
    }
    const unsigned entries = page / 16;
    device_.share_ring(ring_);
    for (unsigned count = 1; count < cq_records; ++count) {
        cqs_.push_back(device_.create_cq({.entries = entries}));
    }
    for (unsigned count = 1; for_receive_queue && count < rq_records; ++count) {
        qps_.push_back(
            device_.create_qp(cqs_.back().get(), {.max_recv_wr = entries, .max_recv_sge = 1}));
    }
    device_.share_ring({});
}

}  // namespace mlxq
