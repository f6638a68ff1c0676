#pragma once

#include <net/if.h>
#include <rte_dev_info.h>
#include <rte_ethdev.h>

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace mlxq {

using Mac = std::array<uint8_t, RTE_ETHER_ADDR_LEN>;

struct LinkSettings {
    uint32_t speed = RTE_ETH_SPEED_NUM_UNKNOWN;
    uint32_t supported_speeds = 0;
    bool full_duplex = true;
    bool autonegotiates = true;
};

// The port's interface in the kernel, which owns its MTU, link and address. It may be hidden, as
// in a container: then questions get no answer, and changes throw. Plain data.
class Netdev {
public:
    Netdev() = default;
    explicit Netdev(const std::string& name) : index_(if_nametoindex(name.c_str())) {}

    unsigned index() const { return index_; }
    std::optional<rte_ether_addr> mac() const;

    std::optional<unsigned> mtu() const;
    std::optional<unsigned> max_mtu() const;
    void set_mtu(unsigned mtu) const;

    std::optional<unsigned> flags() const;
    void set_flag(unsigned flag, bool on, const char* action) const;

    LinkSettings link_settings() const;
    rte_eth_fc_conf pause() const;
    void set_pause(const rte_eth_fc_conf& pause) const;

    // As `bridge fdb add ADDRESS dev INTERFACE self` does, or `del`. Returns 0 or an errno.
    int change_address(const Mac& address, bool add) const;

    // The EEPROM of the cable or transceiver.
    rte_eth_dev_module_info module_info() const;
    void read_module(unsigned offset, std::span<uint8_t> bytes) const;

    // These are ethtool's, whose list changes with the kernel's own queues.
    std::vector<uint64_t> statistics() const;
    std::vector<std::string> statistic_names() const;

private:
    // These return 0 or an errno.
    int ask(unsigned long request, ifreq& data) const;
    int ethtool(void* command) const;

    unsigned statistic_count() const;

    unsigned index_ = 0;  // The interface can be renamed, but keeps its index.
};

// For a failed change to the interface.
[[noreturn]] void throw_netdev_error(int code, const char* action);

}  // namespace mlxq
