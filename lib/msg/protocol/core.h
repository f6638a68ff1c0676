// What all of an endpoint's peers and connections share.
#pragma once

#include <unordered_map>

#include "business_card.h"
#include "counters.h"
#include "matcher.h"
#include "pools.h"

namespace mlxq::msg {

class Connection;

struct Core {
    Core(const Settings& settings, const BusinessCard& business_card, Wire& wire)
        : settings(settings),
          business_card(business_card),
          wire(wire),
          fast_set(settings.fast_peers),
          last_connection(business_card.incarnation) {}

    void finish(Request& request, Status status) {
        outstanding_sends -= request.is_send ? 1 : 0;
        request.state = Request::State::finished;
        request.result.status = status;
        if (request.callback) {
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

    void unpost_and_finish(Request& receive, Status status) {
        matcher.unpost(receive);
        finish(receive, status);
    }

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

    std::unordered_map<uint32_t, Connection*> connections;
    // The busiest peers, which get short headers, more credits and reserved buffers.
    std::vector<Connection*> fast_set;
    uint32_t last_connection;
    // Fragments that hold out-of-order frames of peers outside the fast set.
    unsigned shared_fragments = 0;
    unsigned bulk_senders = 0;  // Peers that have been cleared to send.
    unsigned bulk_credits = 0;  // The credits that those peers hold together.
    bool is_leaving = false;
};

}  // namespace mlxq::msg
