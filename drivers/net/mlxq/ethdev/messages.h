// What the primary process and its secondaries say to each other, as EAL's multi-process messages.
#pragma once

#include <rte_eal.h>

#include <mutex>
#include <optional>

#include "base/bytes.h"
#include "base/error.h"
#include "burst/common/slow_path.h"

namespace mlxq {

constexpr const char* channel_name = "net_mlxq";

struct Message {
    enum class Kind : uint8_t {
        // From the primary:
        port_started,
        port_stopping,
        port_closing,
        // From a secondary:
        get_command_file,
        register_buffer,
        reset_queue,
        pool_made,
        pool_freed
    };

    Kind kind;
    uint16_t port;
    Direction direction;
    uint16_t queue;
    MrRange range;  // The buffer in a request, and with its lkey in the answer.
    const rte_mempool* pool;

    static Message in(const rte_mp_msg& envelope) { return load<Message>(envelope.param); }

    // EAL passes a copy of `descriptor` along, unless it is negative.
    rte_mp_msg wrap(int descriptor = -1) const {
        rte_mp_msg envelope{.len_param = sizeof *this, .num_fds = descriptor >= 0 ? 1 : 0};
        snprintf(envelope.name, sizeof envelope.name, "%s", channel_name);
        store(envelope.param, *this);
        envelope.fds[0] = descriptor;
        return envelope;
    }
};

// Sends a request to the other side, and returns the first answer if any comes. EAL refuses a
// second request while one is pending, so threads take turns.
inline std::optional<rte_mp_msg> exchange(rte_mp_msg request) {
    static std::mutex mutex;
    const std::scoped_lock lock(mutex);
    constexpr timespec patience{.tv_sec = 5};
    struct rte_mp_reply reply {};
    std::optional<rte_mp_msg> answer;
    if (rte_mp_request_sync(&request, &reply, &patience) == 0 && reply.nb_received != 0) {
        answer = reply.msgs[0];
    }
    free(reply.msgs);
    return answer;
}

// Without shared files (--in-memory, --no-shconf) there is no channel, and no secondary either.
inline void listen(rte_mp_t handler) {
    if (rte_mp_action_register(channel_name, handler) != 0 && rte_errno != EEXIST &&
        rte_errno != ENOTSUP) {
        throw Error(rte_errno, "cannot listen to other processes: %s", rte_strerror(rte_errno));
    }
}

}  // namespace mlxq
