// Which of lib/msg's peers stands behind each address of an endpoint's vector.
#include "endpoint.h"

namespace mlxq::fabric {

// A socket address waits for its first use, since nobody may be there yet.
void Endpoint::add_peer(fi_addr_t address, const std::string& name) {
    if (!domain_->names().socket_to_find(name)) {
        connect_address(address, name);
    }
}

void Endpoint::connect_address(fi_addr_t address, const std::string& business_card) {
    const msg::PeerId peer = port_->add_peer(business_card);
    peer_ids_.resize(std::max(peer_ids_.size(), address + 1), msg::any_peer);
    peers_.resize(std::max<size_t>(peers_.size(), peer + 1));
    peer_ids_[address] = peer;
    peers_[peer] = {address, false, peers_[peer].addresses + 1};
}

void Endpoint::remove_peer(fi_addr_t address) {
    if (const msg::PeerId peer = peer_at(address); peer != msg::any_peer) {
        peer_ids_[address] = msg::any_peer;
        if (--peers_[peer].addresses == 0) {
            peers_[peer] = {};
            port_->remove_peer(peer);
        } else {
            peers_[peer].address = std::ranges::find(peer_ids_, peer) - peer_ids_.begin();
        }
    }
}

[[gnu::noinline]] int Endpoint::seek(fi_addr_t address, bool for_receive) {
    const std::string* name = addresses_ ? (*addresses_)->name_at(address) : nullptr;
    const auto socket = name != nullptr ? domain_->names().socket_to_find(*name) : std::nullopt;
    if (!socket) {
        return -FI_EINVAL;
    }
    progress();
    const uint32_t ip = socket->sin_addr.s_addr;
    const uint16_t udp_port = ntohs(socket->sin_port);
    auto business_card = for_receive ? port_->card_of_sender(ip, udp_port) : std::nullopt;
    try {
        if (!business_card) {
            business_card = port_->find_card(ip, udp_port);
        }
    } catch (const msg::Error& error) {
        throw Error(FI_EHOSTUNREACH, error.what());
    }
    if (!business_card) {
        return -FI_EAGAIN;
    }
    connect_address(address, *business_card);
    return 0;
}

// A peer may send before this end has used its socket address.
fi_addr_t Endpoint::address_of(msg::PeerId peer) const {
    if (peer < peers_.size() && peers_[peer].address != FI_ADDR_NOTAVAIL) [[likely]] {
        return peers_[peer].address;
    }
    if ((caps_ & FI_SOURCE) == 0 || !addresses_ || peer == msg::any_peer) {
        return FI_ADDR_NOTAVAIL;
    }
    return (*addresses_)->address_of(domain_->names().of_socket_in(port_->card_of(peer)));
}

}  // namespace mlxq::fabric
