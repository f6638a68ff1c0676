// Compiled once for each variant.
#include "bursts.h"
#include "direct_rx.h"
#include "direct_tx.h"
#include "mlx4/cqe.h"
#include "mlx4/sender.h"
#include "mlx5/sender.h"
#include "verbs/receive.h"
#include "verbs/transmit.h"

namespace mlxq {
namespace {

template <typename Sender, typename Cqe>
Bursts bursts_of(const char* mode) {
    return {
        .mode = mode,
        .variant = RTE_STR(MLXQ_VARIANT),
        .receive = receive<Cqe>,
        .post_first = post_first,
        .count_waiting = count_waiting<Cqe>,
        .transmit = transmit<Sender, Cqe>,
        .reap = reap<Sender, Cqe>,
        .signal_tail = signal_tail<Sender>,
        .count_in_flight = count_in_flight<Cqe>,
        .discard_completions = discard_completions<Cqe>,
    };
}

template <typename Cqe>
Bursts mlx5_bursts(SendStyle style) {
    const char* mode = "direct mlx5 " RTE_STR(MLXQ_VARIANT);
    switch (style) {
    case SendStyle::multi_packet:
        return bursts_of<mlx5::Sender<SendStyle::multi_packet>, Cqe>(mode);
    case SendStyle::multi_packet_inlined:
        return bursts_of<mlx5::Sender<SendStyle::multi_packet_inlined>, Cqe>(mode);
    default:
        return bursts_of<mlx5::Sender<SendStyle::single>, Cqe>(mode);
    }
}

Bursts verbs_bursts() {
    return {
        .mode = "verbs " RTE_STR(MLXQ_VARIANT),
        .variant = RTE_STR(MLXQ_VARIANT),
        .receive = verbs::receive,
        .post_first = verbs::post_first,
        .count_waiting = verbs::count_waiting,
        .transmit = verbs::transmit,
        .reap = verbs::reap,
        .signal_tail = [](TxRing&) { return false; },  // Verbs has no send without a frame.
        .count_in_flight = verbs::count_in_flight,
        .discard_completions = verbs::discard_completions,
    };
}

}  // namespace

#ifdef MLXQ_AVX2
Bursts avx2_bursts(const BurstChoice& choice) {
#else
Bursts portable_bursts(const BurstChoice& choice) {
#endif
    if (choice.path == Path::verbs) {
        return verbs_bursts();
    }
    if (choice.family == Family::mlx5) {
        return choice.cqe_size == 64 ? mlx5_bursts<mlx5::Cqe<64>>(choice.send_style)
                                     : mlx5_bursts<mlx5::Cqe<128>>(choice.send_style);
    }
    const char* mode = "direct mlx4 " RTE_STR(MLXQ_VARIANT);
    return choice.cqe_size == 32 ? bursts_of<mlx4::Sender, mlx4::Cqe<32>>(mode)
                                 : bursts_of<mlx4::Sender, mlx4::Cqe<64>>(mode);
}

}  // namespace mlxq
