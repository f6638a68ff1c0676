// Finds a peer's business card from its IPv4 address and control port, much as ARP finds a MAC.
#pragma once

#include <map>

#include "core.h"

namespace mlxq::msg {

class Directory {
public:
    explicit Directory(Core& core) : core_(core) {}

    // As Endpoint::find_card.
    std::optional<std::string> find(uint32_t ip, uint16_t port);
    // For an inquiry or its answer.
    void on_frame(Kind kind, const BusinessCard& sender);

private:
    struct Search {
        Time give_up_at;
        Time ask_at;
        std::optional<std::string> answer = {};
    };

    void send_own_card(Kind kind, const Address& destination);

    Core& core_;
    std::map<std::pair<uint32_t, uint16_t>, Search> searches_;
};

}  // namespace mlxq::msg
