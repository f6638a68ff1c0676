// Makes the queues of a ConnectX-4 or later, and finds their rings and doorbells.
#include <unistd.h>

#include "burst/rx/mlx5_metadata.h"
#include "burst/tx/mlx5_wqe.h"
#include "mlx5.h"
#include "mlx5_min_inline.h"

namespace mlxq {
namespace {

// The shortest length, of `base` plus whole steps, that is not less than `wanted`.
constexpr unsigned round_up(unsigned wanted, unsigned base, unsigned step) {
    return base + RTE_ALIGN_CEIL(std::max(wanted, base) - base, step);
}

}  // namespace

Owned<ibv_cq> Mlx5Backend::create_rx_cq(CqRequest request) {
    if (!caps_.is_direct) {
        request.fields |= IBV_WC_EX_WITH_FLOW_TAG;
    }
    // The packets of a compressed session would share one timestamp, which is such a field.
    if (request.fields != 0 || !compresses()) {
        return create_cq(request);
    }
    ibv_cq_init_attr_ex attributes = request.attributes();
    mlx5dv_cq_init_attr compression{
        .comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE,
        .cqe_comp_res_format = MLX5DV_CQE_RES_FORMAT_HASH,
    };
    return own(ibv_cq_ex_to_cq(mlx5dv_create_cq(context(), &attributes, &compression)),
               "create a completion queue");
}

TsoAtRingEnd Mlx5Backend::find_ring_end(ibv_qp* qp) const {
    mlx5dv_qp found{};
    mlx5dv_obj object{.qp = {qp, &found}};
    check(mlx5dv_init_obj(&object, MLX5DV_OBJ_QP), "find a send queue's ring");
    return {found.dbrec + MLX5_SND_DBR, found.sq.wqe_cnt};
}

MappedCq Mlx5Backend::map_cq(ibv_cq* cq) const {
    mlx5dv_cq found{};
    mlx5dv_obj object{.cq = {cq, &found}};
    check(mlx5dv_init_obj(&object, MLX5DV_OBJ_CQ), find_ring);
    return {{static_cast<uint8_t*>(found.buf), found.dbrec, found.cqe_cnt - 1,
             rte_log2_u32(found.cqe_cnt)},
            found.cqe_size,
            found.dbrec + 1,
            static_cast<uint8_t*>(found.cq_uar) + MLX5_CQ_DOORBELL,
            found.cqn,
            0};
}

// The doorbell is | command and consumer index | CQ number |, as in libmlx5's mlx5_arm_cq.
void Mlx5Backend::arm_cq(const MappedCq& cq, uint32_t index) const {
    const uint32_t command = (cq.arm_sequence & 3) << 28 | MLX5_CQ_DB_REQ_NOT | index;
    write_doorbell_record(cq.arm_record, command);
    write_doorbell(cq.doorbell, rte_cpu_to_be_64(uint64_t{command} << 32 | cq.number), true);
}

void Mlx5Backend::map_rq(ibv_wq* wq, DirectRxRing& ring) const {
    map_wqes(wq, ring, ds_size << ring.log_segments);
}

Owned<ibv_wq> Mlx5Backend::create_striding_rq(ibv_cq* cq, StridingRxRing& ring, uint32_t flags) {
    ibv_wq_init_attr attributes = wq_attributes(cq, ring.wqe_count, 1, flags);
    mlx5dv_wq_init_attr strides{
        .comp_mask = MLX5DV_WQ_INIT_ATTR_MASK_STRIDING_RQ,
        .striding_rq_attrs = {.single_stride_log_num_of_bytes = ring.log_stride_size,
                              .single_wqe_log_num_of_strides = rte_log2_u32(ring.stride_count)},
    };
    Owned<ibv_wq> wq = own(mlx5dv_create_wq(context(), &attributes, &strides),
                           "create a striding receive queue (try mprq_en=0)");
    map_wqes(wq.get(), ring, StridingRxRing::wqe_size);
    return wq;
}

std::shared_ptr<TxRing> Mlx5Backend::make_tx_ring(int socket) const {
    return make_in_eal<Mlx5TxRing>(socket);
}

Owned<ibv_qp> Mlx5Backend::create_sq(ibv_cq* cq, DirectTxRing& base, unsigned queue_count,
                                     SendStyle& style) {
    auto& ring = static_cast<Mlx5TxRing&>(base);
    style = plan_inlining(ring, queue_count);
    Owned<ibv_qp> qp = create_direct_qp(cq, ring, ring.inline_send > min_send_length);
    mlx5dv_qp found{.comp_mask = MLX5DV_QP_MASK_UAR_MMAP_OFFSET};
    mlx5dv_obj object{.qp = {qp.get(), &found}};
    check(mlx5dv_init_obj(&object, MLX5DV_OBJ_QP), find_ring);
    require_stride(found.sq.stride, wqebb_size);
    ring.wqebbs = static_cast<uint8_t*>(found.sq.buf);
    ring.wqebb_mask = found.sq.wqe_cnt - 1;
    ring.usable_wqebbs = found.sq.wqe_cnt;
    ring.doorbell_record = found.dbrec + MLX5_SND_DBR;
    ring.flush_doorbell = !is_uncached(found.uar_mmap_offset);
    set_doorbell(ring, found.bf.reg, found.uar_mmap_offset);
    return qp;
}

void Mlx5Backend::map_wqes(ibv_wq* wq, DirectRxRing& ring, unsigned wqe_size) {
    mlx5dv_rwq found{};
    mlx5dv_obj object{.rwq = {wq, &found}};
    check(mlx5dv_init_obj(&object, MLX5DV_OBJ_RWQ), find_ring);
    require_stride(found.stride, wqe_size);
    ring.segments = static_cast<uint8_t*>(found.buf);
    ring.doorbell_record = found.dbrec + MLX5_RCV_DBR;
    ring.type_mask = mlx5::type_mask((ring.offloads & RTE_ETH_RX_OFFLOAD_CHECKSUM) != 0);
}

bool Mlx5Backend::compresses() const {
    const char* cqe_size = getenv("MLX5_CQE_SIZE");  // libmlx5 goes by this.
    const bool has_long_cqes = cqe_size != nullptr && atoi(cqe_size) == 128;
    return devargs_.rxq_cqe_comp_en != 0 && card_.cqe_comp_caps.max_num != 0 &&
           (card_.cqe_comp_caps.supported_format & MLX5DV_CQE_RES_FORMAT_HASH) != 0 &&
           (!has_long_cqes || (card_.flags & MLX5DV_CONTEXT_FLAGS_CQE_128B_COMP) != 0);
}

// This follows net/mlx5's rules. Each length is rounded up to what fills the same WQEBBs.
SendStyle Mlx5Backend::plan_inlining(Mlx5TxRing& ring, unsigned queue_count) const {
    constexpr unsigned longest = mlx5::max_inline - 2 * ds_size;
    constexpr uint64_t empw = MLX5DV_CONTEXT_FLAGS_MPW_ALLOWED | MLX5DV_CONTEXT_FLAGS_ENHANCED_MPW;
    const unsigned least = std::max(min_inline_, devargs_.txq_inline_min);
    const bool inlines_header = least != 0;
    const bool inlines_frames =
        devargs_.txq_inline_max != 0 && queue_count >= devargs_.txqs_min_inline;
    const auto up_to = [&](unsigned wanted, unsigned base) {
        return inlines_frames && wanted != 0 ? std::min(round_up(wanted, base, wqebb_size), longest)
                                             : 0;
    };
    ring.inline_min = inlines_header ? round_up(least, min_send_length, ds_size) : 0;
    ring.inline_send = std::max<unsigned>(up_to(devargs_.txq_inline_max, min_send_length + ds_size),
                                          ring.inline_min);
    ring.inline_multi = up_to(devargs_.txq_inline_mpw, ds_size - sizeof(uint32_t) + wqebb_size);
    if ((card_.flags & empw) != empw || devargs_.txq_mpw_en == 0 || inlines_header) {
        return SendStyle::single;
    }
    return inlines_frames ? SendStyle::multi_packet_inlined : SendStyle::multi_packet;
}

// Bits 8 to 15 of a UAR's page offset are mlx5_ib's mmap command. They say how the page is
// mapped, unless the kernel allocated it on request.
bool Mlx5Backend::is_uncached(off_t uar_offset) const {
    constexpr off_t map_uncached = 3;
    constexpr off_t first_allocated = 9;
    const off_t command = uar_offset / sysconf(_SC_PAGESIZE) >> 8 & 0xff;
    return command == map_uncached || (command >= first_allocated && asked_for_uncached_);
}

}  // namespace mlxq
