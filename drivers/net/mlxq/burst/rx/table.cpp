// Every Rx burst. This file is compiled once for each instruction set.
#include "burst/bursts.h"
#include "direct.h"
#include "mlx4_metadata.h"
#include "striding.h"
#include "verbs.h"

namespace mlxq {
namespace {

template <typename Cqe>
constexpr RxBursts direct_bursts{direct::receive<Cqe>, Refill<SegmentFormat::wqe>::fill_first,
                                 direct::hand_over_wqes, direct::count_waiting<Cqe>,
                                 direct::discard_cqes<Cqe>};

template <typename Cqe>
constexpr RxBursts striding_bursts{striding::receive<Cqe>, striding::fill_first,
                                   striding::post_first, striding::count_waiting<Cqe>,
                                   direct::discard_cqes<Cqe>};

constexpr RxBursts verbs_bursts{verbs::receive, Refill<SegmentFormat::sge>::fill_first,
                                verbs::post_first, verbs::count_waiting, verbs::discard_cqes};

}  // namespace

template <>
const RxBursts& bursts_in<Isa::MLXQ_ISA>(const RxChoice& choice) {
    const bool is_64 = choice.cqe_size == 64;
    if (choice.is_striding) {
        return is_64 ? striding_bursts<mlx5::RxCqe<64>> : striding_bursts<mlx5::RxCqe<128>>;
    }
    switch (choice.format) {
    case RingFormat::mlx4:
        return is_64 ? direct_bursts<mlx4::RxCqe<64>> : direct_bursts<mlx4::RxCqe<32>>;
    case RingFormat::mlx5:
        return is_64 ? direct_bursts<mlx5::RxCqe<64>> : direct_bursts<mlx5::RxCqe<128>>;
    default:
        return verbs_bursts;
    }
}

}  // namespace mlxq
