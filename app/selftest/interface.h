#pragma once

#include <net/if.h>

#include <string>
#include <vector>

#include "host/file_descriptor.h"

namespace mlxq::selftest {

// A port's kernel interface, with its settings saved at construction. Drivers change those
// settings, and one that crashes does not restore them.
class Interface {
public:
    Interface(std::string name, bool is_vf);

    // Also shows that this process may change the interface.
    void bring_up() const;
    bool has_link() const;

    // Returns a line for each thing that it could not put back.
    std::vector<std::string> restore() const;

    // The kernel lowers a VLAN's MTU with its parent's, and does not raise it again. This comes
    // after every port's restore(), as a bridge's MTU follows the least of its ports'.
    std::vector<std::string> restore_those_above() const;

    const std::string& name() const { return name_; }

private:
    explicit Interface(std::string name);

    ifreq ask(unsigned long request, const std::string& action, ifreq data = {}) const;
    void set_flags(unsigned mask, unsigned values, const std::string& action) const;
    void remove_added_addresses() const;
    void restore_mtu() const;

    std::string name_;
    bool is_vf_ = false;
    FileDescriptor socket_;
    ifreq flags_;
    ifreq mtu_;
    ifreq mac_;
    std::vector<Interface> above_;
};

}  // namespace mlxq::selftest
