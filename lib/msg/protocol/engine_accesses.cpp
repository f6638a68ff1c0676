// What a program asks of the engine: regions, and accesses to those of its peers.
#include <fmt/core.h>

#include "engine.h"

namespace mlxq::msg {

void Engine::expose(uint64_t key, Region region) {
    if (!core_.regions.add(key, std::move(region))) {
        throw Error(fmt::format("the key {} is in use; conceal its region, or take another", key));
    }
}

// Long accesses that are under way run to their end without the memory.
void Engine::conceal(uint64_t key) {
    core_.regions.remove(key);
    for (Request* service = core_.services.front(); service != nullptr;
         service = service->pattern_link.next()) {
        const bool needs_memory =
            service->state != Request::State::answering && service->access.key == key;
        if (needs_memory) {
            service->is_revoked = true;
            service->buffers.assign({});
        }
    }
}

void Engine::read(const Location& from, std::span<const iovec> buffers, Callback callback) {
    const Access access{.size = size_of(buffers), .verb = Access::Verb::read};
    const std::span<const iovec> none;
    submit(from, access, access.is_long() ? buffers : none, access.is_long() ? none : buffers,
           std::move(callback));
}

void Engine::write(const Location& to, std::span<const iovec> buffers, Callback callback,
                   std::optional<uint64_t> data) {
    const Access access{.size = size_of(buffers),
                        .data = data.value_or(0),
                        .verb = Access::Verb::write,
                        .has_data = data.has_value()};
    submit(to, access, buffers, {}, std::move(callback));
}

void Engine::atomic(const Location& at, Atomic atomic, std::span<const iovec> operands,
                    std::span<const iovec> comparands, std::span<const iovec> results,
                    Callback callback) {
    const bool only_reads = atomic.op == Atomic::Op::read;
    const Access access{.size = size_of(only_reads ? results : operands),
                        .verb = results.empty() ? Access::Verb::update : Access::Verb::fetch,
                        .atomic = atomic};
    if (!access.is_valid() || (atomic.compares() && size_of(comparands) != access.size) ||
        (access.reads() && size_of(results) != access.size)) {
        throw Error(
            fmt::format("an atomic needs an operation that its type has, and lists of one "
                        "size: whole elements, and {} bytes at most",
                        max_ordered_size));
    }
    std::vector<iovec> both;
    if (atomic.compares()) {
        both.assign(operands.begin(), operands.end());
        both.insert(both.end(), comparands.begin(), comparands.end());
    }
    submit(at, access, only_reads || atomic.compares() ? both : operands, results,
           std::move(callback));
}

void Engine::submit(const Location& location, Access access, std::span<const iovec> buffers,
                    std::span<const iovec> results, Callback callback) {
    Peer& peer = peer_at(location.peer);
    Request& request = core_.new_request(Request::Role::access, buffers, std::move(callback));
    access.key = location.key;
    access.offset = location.offset;
    request.access = access;
    request.results.assign(results);
    request.state = Request::State::waiting;
    request.describe(peer.id(), {}, access.size);
    if (core_.is_leaving || peer.failure() != Status::ok) {
        core_.finish(request, core_.is_leaving ? Status::cancelled : peer.failure());
        return;
    }
    peer.initiator.submit(request);
    serve_now(peer);
}

}  // namespace mlxq::msg
