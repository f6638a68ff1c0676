#include "source_address.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <memory>

#include "info.h"

namespace mlxq::fabric {
namespace {

// The wildcard and the loopback addresses name this host, and none of its devices.
std::string text_of(in_addr ip) {
    char text[INET_ADDRSTRLEN];
    const bool is_any = ip.s_addr == INADDR_ANY || ntohl(ip.s_addr) >> 24 == IN_LOOPBACKNET;
    return is_any ? "" : inet_ntop(AF_INET, &ip, text, sizeof text);
}

}  // namespace

std::optional<std::string> resolve_source(const char* node, uint64_t flags) {
    const addrinfo wanted{.ai_flags = (flags & FI_NUMERICHOST) != 0 ? AI_NUMERICHOST : 0,
                          .ai_family = AF_INET};
    addrinfo* found = nullptr;
    if (getaddrinfo(node, nullptr, &wanted, &found) != 0) {
        return std::nullopt;
    }
    const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
    return text_of(reinterpret_cast<const sockaddr_in*>(found->ai_addr)->sin_addr);
}

std::optional<std::string> source_in(const fi_info& info) {
    if (info.src_addr == nullptr) {
        return "";
    }
    const auto* letters = static_cast<const char*>(info.src_addr);
    const std::string name(letters, strnlen(letters, std::min(info.src_addrlen, name_size)));
    constexpr std::string_view prefix = "mlxq1:";
    const size_t start = name.find(':', prefix.size()) + 1;
    const std::string dotted = name.substr(start, name.find(':', start) - start);
    in_addr ip{};
    if (!name.starts_with(prefix) || inet_pton(AF_INET, dotted.c_str(), &ip) != 1) {
        return std::nullopt;
    }
    return text_of(ip);
}

std::string source_name(const std::string& ip) {
    std::string name = "mlxq1::" + (ip.empty() ? "0.0.0.0" : ip);
    name.resize(name_size);
    return name;
}

}  // namespace mlxq::fabric
