// The back end for ConnectX-4 and later, through libmlx5.
#pragma once

#include <infiniband/mlx5dv.h>

#include "backend.h"

namespace mlxq {

struct Mlx5TxRing;

class Mlx5Backend final : public Backend {
public:
    Mlx5Backend(const Location& location, const Devargs& devargs, Capabilities& caps);

    // Queues, in mlx5_queues.cpp
    Owned<ibv_cq> create_rx_cq(CqRequest request) override;
    TsoAtRingEnd find_ring_end(ibv_qp* qp) const override;
    RingFormat ring_format() const override { return RingFormat::mlx5; }
    MappedCq map_cq(ibv_cq* cq) const override;
    void arm_cq(const MappedCq& cq, uint32_t index) const override;
    void map_rq(ibv_wq* wq, DirectRxRing& ring) const override;
    Owned<ibv_wq> create_striding_rq(ibv_cq* cq, StridingRxRing& ring, uint32_t flags) override;
    std::shared_ptr<TxRing> make_tx_ring(int socket) const override;
    Owned<ibv_qp> create_sq(ibv_cq* cq, DirectTxRing& base, unsigned queue_count,
                            SendStyle& style) override;

    // RSS and rules, in mlx5_rules.cpp
    void attach_rqs(const std::vector<ibv_wq*>& rqs, bool describes_inner) override;
    RuleOrder order_of(const Match& match) const override;
    const char* which_rules_go_last() const override;
    std::vector<Rule> expand(Rule rule) override;
    HardwareRule install(const Rule& rule) const override;

private:
    static void map_wqes(ibv_wq* wq, DirectRxRing& ring, unsigned wqe_size);
    void offer_more_tunnels();
    bool compresses() const;
    SendStyle plan_inlining(Mlx5TxRing& ring, unsigned queue_count) const;
    bool is_uncached(off_t uar_offset) const;
    Owned<ibv_qp> create_hash_qp(ibv_qp_init_attr_ex& attributes, bool parses_tunnels) override;

    mlx5dv_context card_{.comp_mask =
                             MLX5DV_CONTEXT_MASK_CQE_COMPRESION | MLX5DV_CONTEXT_MASK_STRIDING_RQ |
                             MLX5DV_CONTEXT_MASK_TUNNEL_OFFLOADS | MLX5DV_CONTEXT_MASK_SWP};
    unsigned min_inline_;
    bool asked_for_uncached_ = false;
    bool describes_inner_ = false;
};

}  // namespace mlxq
