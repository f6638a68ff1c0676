// Every Tx burst. This file is compiled once for each instruction set.
#include "burst/bursts.h"
#include "burst/common/mlx4_cqe.h"
#include "burst/common/mlx5_cqe.h"
#include "direct.h"
#include "mlx4.h"
#include "mlx5.h"
#include "verbs.h"

namespace mlxq {
namespace {

template <typename Sender, typename Cqe, auto post_plain>
constexpr TxBursts direct_bursts{direct::transmit<Sender, Cqe, post_plain>,
                                 direct::reap<Sender, Cqe>, direct::signal_tail<Sender>,
                                 direct::count_in_flight<Cqe>, direct::discard_cqes<Cqe>};

template <size_t cqe_size>
constexpr auto& mlx4_bursts =
    direct_bursts<mlx4::Sender, mlx4::Cqe<cqe_size>, mlx4::Sender::post_plain>;

// These are in the order of SendStyle.
template <size_t cqe_size>
constexpr std::array mlx5_bursts{
    direct_bursts<mlx5::Sender, mlx5::Cqe<cqe_size>, mlx5::post_singly>,
    direct_bursts<mlx5::Sender, mlx5::Cqe<cqe_size>, mlx5::post_together<mlx5::post_pointers>>,
    direct_bursts<mlx5::Sender, mlx5::Cqe<cqe_size>, mlx5::post_together<mlx5::post_inlined>>,
};

// Verbs has no NOP to signal a tail with, and the provider discards a reset queue's CQEs itself.
constexpr TxBursts verbs_bursts{verbs::transmit, verbs::reap, [](TxRing&) { return false; },
                                verbs::count_in_flight, [](TxRing&) {}};

}  // namespace

template <>
const TxBursts& bursts_in<Isa::MLXQ_ISA>(const TxChoice& choice) {
    const bool is_64 = choice.cqe_size == 64;
    switch (choice.format) {
    case RingFormat::mlx4:
        return is_64 ? mlx4_bursts<64> : mlx4_bursts<32>;
    case RingFormat::mlx5:
        return (is_64 ? mlx5_bursts<64> : mlx5_bursts<128>)[static_cast<size_t>(choice.send_style)];
    default:
        return verbs_bursts;
    }
}

}  // namespace mlxq
