// What all of an endpoint's peers and connections share.
#pragma once

#include <unordered_map>

#include "business_card.h"
#include "counters.h"
#include "matcher.h"
#include "pools.h"
#include "regions.h"

namespace mlxq::msg {

class Connection;

struct Core {
    Core(const Settings& settings, const BusinessCard& business_card, Wire& wire)
        : settings(settings),
          business_card(business_card),
          wire(wire),
          fast_set(settings.fast_peers),
          last_connection(business_card.incarnation) {}

    Request& new_request(Request::Role role, std::span<const iovec> buffers, Callback callback) {
        Request& request = requests.take();
        request.buffers.assign(buffers);
        request.callback = std::move(callback);
        request.role = role;
        request.moved = request.result.offset = 0;
        request.is_shared = request.is_revoked = false;
        request.portion_of = nullptr;
        return request;
    }

    void finish(Request& request, Status status) {
        outstanding_sends -= request.role == Request::Role::send ? 1 : 0;
        request.state = Request::State::finished;
        request.result.status = status;
        if (request.afterwards != nullptr) [[unlikely]] {
            request.state = Request::State::answering;
            std::exchange(request.afterwards, nullptr)->append(request, request.link);
        } else if (request.callback) {
            finished.append(request, request.link);
        } else {
            request.link.leave();
            requests.give_back(request);
        }
    }

    void finish_all(List<Request>& list, Status status) {
        while (Request* request = list.front()) {
            finish(*request, status);
        }
    }

    void unpost_and_finish(Request& receive, Status status);
    // Cuts the room for one message from a shared receive.
    Request& take_portion(Request& shared, size_t size);
    // Called as a portion's callback is handed over. Returns whether another callback will follow.
    bool end_portion(Request& shared);

    // Divides the control lane's receive queue anew, when a connection or a fast peer comes or
    // goes.
    void share_credits();
    // How long a peer may be silent.
    Duration patience() const;

    const Settings settings;
    const BusinessCard business_card;
    Wire& wire;
    Time now;
    Counters counters;

    FragmentPool fragments;
    Table<Request, Ticket> requests;
    Table<Arrival, Claim> arrivals;
    Matcher matcher;
    List<Request> finished;
    size_t outstanding_sends = 0;
    // What all peers together hold in unexpected messages, or have been allowed to send.
    size_t allowed_bytes = 0;
    size_t allowed_messages = 0;

    Regions regions;
    List<Request> services;
    Callback on_write;
    size_t notices = 0;  // Finished services, whose `on_write` has yet to run.

    std::unordered_map<uint32_t, Connection*> connections;
    // The busiest peers, which get short headers, more credits and reserved buffers.
    std::vector<Connection*> fast_set;
    uint32_t last_connection;
    // Fragments that hold out-of-order frames of peers outside the fast set.
    unsigned shared_fragments = 0;
    unsigned bulk_senders = 0;       // Peers that have been cleared to send.
    unsigned bulk_credits = 0;       // The credits that those peers hold together.
    unsigned wired_connections = 0;  // Those whose frames come through the port.
    unsigned control_credits = 0;    // The ordinary credits that they hold together.
    struct Shares {
        unsigned pool = 0;      // Ordinary credits, in all.
        unsigned ordinary = 0;  // For each connection.
        unsigned fast = 0;      // What a member of the fast set gets besides.
        bool have_shrunk = false;
    } shares;
    bool is_leaving = false;
};

}  // namespace mlxq::msg
