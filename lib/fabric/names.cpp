#include "names.h"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <netdb.h>

#include <cstring>
#include <memory>

namespace mlxq::fabric {
namespace {

constexpr const char* partial_card = "mlxq1::";

std::string dotted(in_addr ip) {
    char text[INET_ADDRSTRLEN];
    return inet_ntop(AF_INET, &ip, text, sizeof text);
}

sockaddr_in socket_at(const void* name) {
    sockaddr_in address{};
    std::memcpy(&address, name, sizeof address);
    return address;
}

std::string card_at(const void* name, size_t size) {
    const auto* letters = static_cast<const char*>(name);
    return {letters, strnlen(letters, size)};
}

// Takes a whole business card, or one that ends with its IPv4 address.
std::optional<sockaddr_in> socket_in_card(const std::string& card) {
    constexpr std::string_view prefix = "mlxq1:";
    const size_t start = card.find(':', prefix.size()) + 1;
    const size_t end = card.find(':', start);
    sockaddr_in address{.sin_family = AF_INET};
    if (!card.starts_with(prefix) ||
        inet_pton(AF_INET, card.substr(start, end - start).c_str(), &address.sin_addr) != 1) {
        return std::nullopt;
    }
    if (end != std::string::npos) {
        address.sin_port = htons(std::strtoul(card.c_str() + end + 1, nullptr, 10));
    }
    return address;
}

}  // namespace

std::string device_ip(const sockaddr_in& address) {
    const uint32_t ip = ntohl(address.sin_addr.s_addr);
    return ip == INADDR_ANY || ip >> 24 == IN_LOOPBACKNET ? "" : dotted(address.sin_addr);
}

std::optional<sockaddr_in> resolve(const char* node, const char* service, uint64_t flags) {
    const addrinfo wanted{.ai_flags = ((flags & FI_NUMERICHOST) != 0 ? AI_NUMERICHOST : 0) |
                                      ((flags & FI_SOURCE) != 0 ? AI_PASSIVE : 0),
                          .ai_family = AF_INET};
    addrinfo* found = nullptr;
    if (getaddrinfo(node, service, &wanted, &found) != 0) {
        return std::nullopt;
    }
    const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
    return socket_at(found->ai_addr);
}

std::string Names::read(const void* name) const {
    if (!are_sockets_) {
        return card_at(name, size());
    }
    const sockaddr_in address = socket_at(name);
    if (address.sin_family != AF_INET || device_ip(address).empty() || address.sin_port == 0) {
        throw msg::Error(as_text(name) +
                         " names no endpoint; give the IPv4 address of its interface, and a port");
    }
    return of_socket(address);
}

int Names::write(const std::string& name, void* to, size_t* room) const {
    const size_t copied = padded(name).copy(static_cast<char*>(to), std::exchange(*room, size()));
    return copied == size() ? 0 : -FI_ETOOSMALL;
}

std::string Names::as_text(const void* name) const {
    if (!are_sockets_) {
        return card_at(name, size());
    }
    const sockaddr_in address = socket_at(name);
    return fmt::format("fi_sockaddr_in://{}:{}", dotted(address.sin_addr), ntohs(address.sin_port));
}

std::string Names::of_card(const std::string& business_card) const {
    return are_sockets_ ? of_socket_in(business_card) : business_card;
}

std::string Names::of_socket_in(const std::string& business_card) const {
    return of_socket(socket_in_card(business_card).value_or(sockaddr_in{}));
}

// The padding is cleared, so that equal addresses give equal names.
std::string Names::of_socket(const sockaddr_in& address) const {
    if (!are_sockets_) {
        const std::string port = fmt::format(":{}", ntohs(address.sin_port));
        return partial_card + dotted(address.sin_addr) + (address.sin_port != 0 ? port : "");
    }
    const sockaddr_in clean{
        .sin_family = AF_INET, .sin_port = address.sin_port, .sin_addr = address.sin_addr};
    return {reinterpret_cast<const char*>(&clean), sizeof clean};
}

std::optional<sockaddr_in> Names::socket_to_find(const std::string& name) const {
    if (are_sockets_) {
        return socket_at(name.data());
    }
    const auto address = name.starts_with(partial_card) ? socket_in_card(name) : std::nullopt;
    return address && address->sin_port != 0 ? address : std::nullopt;
}

std::optional<sockaddr_in> Names::source_in(const fi_info& info) const {
    if (info.src_addr == nullptr) {
        return sockaddr_in{.sin_family = AF_INET};
    }
    if (are_sockets_) {
        const bool fits =
            info.src_addrlen >= size() && socket_at(info.src_addr).sin_family == AF_INET;
        return fits ? std::optional(socket_at(info.src_addr)) : std::nullopt;
    }
    const std::string card = card_at(info.src_addr, std::min(info.src_addrlen, size()));
    auto address = socket_in_card(card);
    if (address && !card.starts_with(partial_card)) {
        address->sin_port = 0;  // It is another endpoint's.
    }
    return address;
}

}  // namespace mlxq::fabric
