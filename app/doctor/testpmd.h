// The command that ends the report.
#pragma once

#include "doctor/examination.h"

namespace mlxq::doctor {

bool can_start(const Choice& choice);

// The ports that the user named, whether they can start or not. With no names, the one that best
// suits a first run.
std::vector<Choice> choose_ports(const std::vector<Device>& devices, bool named);

// With no ports, it runs on the software card.
class Testpmd {
public:
    // Adds findings about the processors and hugepages that the command depends on.
    Testpmd(std::vector<Choice> ports, Checks& checks);

    uint64_t locked_bytes() const;
    std::string command(bool with_sudo) const;

private:
    void choose_processors(Checks& checks);
    unsigned mbuf_count() const;
    unsigned mbuf_size() const;
    uint64_t pool_bytes() const;
    std::string memory_options() const;
    std::string device_options() const;
    std::string own_options() const;

    std::vector<Choice> ports_;
    unsigned mtu_;
    std::vector<unsigned> processors_;  // One is for testpmd's prompt, and one for forwarding.
    std::set<int> nodes_;               // testpmd makes a pool on each.
    bool has_one_pool_ = false;
    bool has_hugepages_ = false;
};

}  // namespace mlxq::doctor
