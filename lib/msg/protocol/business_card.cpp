#include "business_card.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <mlxq/msg.h>

#include <algorithm>
#include <cstdio>

namespace mlxq::msg {

std::string BusinessCard::text() const {
    char ip[INET_ADDRSTRLEN];
    inet_ntop(AF_INET, &address.ip, ip, sizeof ip);
    return fmt::format("mlxq1:{:02x}:{}:{}:{}:{:08x}:{}", fmt::join(address.mac, ""), ip,
                       fmt::join(address.ports, ":"), fragment_size, incarnation, crc ? 'c' : 'n');
}

std::optional<BusinessCard> BusinessCard::parse(std::string_view text) {
    constexpr std::string_view padding(" \t\r\n\0", 5);
    text.remove_prefix(std::min(text.find_first_not_of(padding), text.size()));
    text = text.substr(0, text.find_last_not_of(padding) + 1);
    if (text.size() > max_card_length) {
        return std::nullopt;
    }
    std::string lower(text);
    std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });

    BusinessCard business_card;
    auto& [mac, ip, ports] = business_card.address;
    char dotted[INET_ADDRSTRLEN] = "";
    char check = 0;
    std::sscanf(lower.c_str(),
                "mlxq1:%2hhx%2hhx%2hhx%2hhx%2hhx%2hhx:%15[0-9.]:%5hu:%5hu:%4hu:%8x:%c", &mac[0],
                &mac[1], &mac[2], &mac[3], &mac[4], &mac[5], dotted, &ports[0], &ports[1],
                &business_card.fragment_size, &business_card.incarnation, &check);
    inet_pton(AF_INET, dotted, &ip);
    business_card.crc = check == 'c';

    // Formatting it again and comparing catches any field that is missing, extra or out of range.
    const bool is_valid = business_card.text() == lower && ports[0] != 0 && ports[1] != 0 &&
                          business_card.fragment_size >= min_fragment_size &&
                          business_card.fragment_size <= max_fragment_size;
    return is_valid ? std::optional(business_card) : std::nullopt;
}

}  // namespace mlxq::msg
