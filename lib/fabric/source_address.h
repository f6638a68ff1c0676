// The local address that a program asks for, by fi_getinfo's node or by src_addr. Ports and the
// incarnation are chosen when an endpoint opens, so src_addr has only this much of a business card:
//
//   mlxq1::IPV4
#pragma once

#include <rdma/fabric.h>

#include <optional>
#include <string>

namespace mlxq::fabric {

// Each gives an IPv4 address as text, which is empty if any device will do, or else nothing.
std::optional<std::string> resolve_source(const char* node, uint64_t flags);
// It also takes a whole business card.
std::optional<std::string> source_in(const fi_info& info);

std::string source_name(const std::string& ip);

}  // namespace mlxq::fabric
