// The engine's table of peers.
#include <fmt/core.h>

#include "engine.h"

namespace mlxq::msg {

Peer& Engine::peer_at(PeerId peer) const {
    if (peer >= peers_.size()) {
        throw Error(fmt::format("there is no peer {}; use a number that add_peer gave", peer));
    }
    return *peers_[peer];
}

Peer* Engine::find_or_add(const BusinessCard& business_card) {
    std::string text = business_card.text();
    if (const auto known = peers_by_business_card_.find(text);
        known != peers_by_business_card_.end()) {
        return peers_[known->second].get();
    }
    const PeerId id = reclaim_peer().value_or(peers_.size());
    if (id == core_.settings.max_peers) {
        return nullptr;
    }
    peers_.resize(std::max<size_t>(peers_.size(), id + 1));
    peers_[id] = std::make_unique<Peer>(core_, id, business_card);
    peers_by_business_card_.emplace(std::move(text), id);
    if (forgets_strangers_) {
        removed_.append(*peers_[id], peers_[id]->removed_link);
    }
    return peers_[id].get();
}

PeerId Engine::add_peer(std::string_view text) {
    const auto business_card = BusinessCard::parse(text);
    if (!business_card) {
        std::string shown(text.substr(0, max_card_length + 1));
        std::ranges::replace_if(
            shown, [](char c) { return c < ' ' || c > '~'; }, '?');
        throw Error(
            fmt::format("'{}' is no business card; pass all that the peer's card() gave, "
                        "which looks like {}",
                        shown, core_.business_card.text()));
    }
    Peer* peer = find_or_add(*business_card);
    if (peer == nullptr) {
        throw Error(fmt::format("there are {} peers already; remove some, or raise max_peers",
                                peers_.size()));
    }
    peer->removed_link.leave();
    // Its closing may have failed since it was removed.
    if (std::exchange(peer->was_removed, false)) {
        has_lost_messages_ |= peer->has_lost_messages();
        peer->forget_failure();
    }
    return peer->id();
}

std::optional<std::string> Engine::find_card(uint32_t ip, uint16_t udp_port) {
    core_.now = clock_.now();
    return directory_.find(ip, udp_port);
}

std::optional<std::string> Engine::card_of_sender(uint32_t ip, uint16_t udp_port) const {
    for (const auto& peer : peers_) {
        const Address& address = peer->business_card().address;
        if (address.ip == ip && address.ports[control_lane] == udp_port && !peer->was_removed &&
            peer->inbox.has_messages()) {
            return peer->business_card().text();
        }
    }
    return std::nullopt;
}

void Engine::remove_peer(PeerId id) {
    disconnect(id);
    peers_[id]->was_removed = true;
    removed_.append(*peers_[id], peers_[id]->removed_link);
}

// Each new peer looks at a few removed ones, which keeps the table within a small multiple of those
// that are still needed. A full table is searched to its end.
std::optional<PeerId> Engine::reclaim_peer() {
    core_.now = clock_.now();
    const auto is_named_by_a_completion = [&](PeerId id) {
        const Request* request = core_.finished.front();
        for (; request != nullptr && request->result.peer != id; request = request->link.next()) {
        }
        return request != nullptr;
    };
    size_t looks = peers_.size() == core_.settings.max_peers ? peers_.size() : 4;
    for (; looks > 0 && !removed_.empty(); --looks) {
        Peer& peer = *removed_.front();
        if (peer.may_be_forgotten() && !is_named_by_a_completion(peer.id())) {
            has_lost_messages_ |= peer.has_lost_messages();
            alarms_.erase({peer.alarm, peer.id()});
            peers_by_business_card_.erase(peer.business_card().text());
            return peer.id();
        }
        removed_.append(peer, peer.removed_link);
    }
    return std::nullopt;
}

}  // namespace mlxq::msg
