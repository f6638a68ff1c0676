#include "burst/bursts.h"
#include "rx.h"
#include "tx.h"

namespace mlxq {
namespace {

// The provider itself clears a reset queue's completions out.
void discard_completions(Ring& ring) {
    if (ring.direction == Direction::rx) {
        VerbsRx& path = *static_cast<RxRing&>(ring).verbs;
        path.next = path.fetched = 0;
    }
}

}  // namespace

Bursts verbs_bursts() {
    return {
        .mode = "verbs",
        .variant = "portable",
        .receive = verbs::receive,
        .post_first = verbs::post_first,
        .count_waiting = verbs::count_waiting,
        .transmit = verbs::transmit,
        .reap = verbs::reap,
        .signal_tail = [](TxRing&) { return false; },  // Verbs has no send without a frame.
        .discard_completions = discard_completions,
    };
}

}  // namespace mlxq
