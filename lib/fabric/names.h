// How programs name endpoints. A name is a business card, padded with zeros, unless the program
// asks for socket addresses. Then it is the card's IPv4 address and control port, from which
// lib/msg finds the rest.
//
// Where fi_getinfo gives src_addr or dest_addr as a business card, it knows only that much too:
//
//   mlxq1::IPV4[:CONTROL_PORT]
#pragma once

#include <netinet/in.h>
#include <rdma/fabric.h>

#include <optional>
#include <string>

#include "mlxq/msg.h"

namespace mlxq::fabric {

// As text. It is empty for the wildcard and loopback addresses, which name none of the devices.
std::string device_ip(const sockaddr_in& address);
std::optional<sockaddr_in> resolve(const char* node, const char* service, uint64_t flags);

// Names are kept as strings of their bytes, without a business card's padding.
class Names {
public:
    explicit Names(const fi_info& info)
        : are_sockets_(info.addr_format == FI_SOCKADDR || info.addr_format == FI_SOCKADDR_IN) {}

    bool are_sockets() const { return are_sockets_; }
    size_t size() const { return are_sockets_ ? sizeof(sockaddr_in) : msg::max_card_length + 1; }

    // Throws if it is a socket address that no endpoint can have.
    std::string read(const void* name) const;
    std::string padded(std::string name) const {
        name.resize(size());
        return name;
    }
    // Returns -FI_ETOOSMALL if only a part fits.
    int write(const std::string& name, void* to, size_t* room) const;
    std::string as_text(const void* name) const;

    std::string of_card(const std::string& business_card) const;
    // The name that the card's node and service give.
    std::string of_socket_in(const std::string& business_card) const;
    std::string of_socket(const sockaddr_in& address) const;
    // Nothing if the name is a whole business card.
    std::optional<sockaddr_in> socket_to_find(const std::string& name) const;

    // The local address that src_addr asks for, or nothing if it is not one of these names.
    std::optional<sockaddr_in> source_in(const fi_info& info) const;

private:
    bool are_sockets_;
};

}  // namespace mlxq::fabric
