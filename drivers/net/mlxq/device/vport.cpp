#include "vport.h"

#include "base/error.h"

namespace mlxq {

Vport::~Vport() {
    guarded("VF", [&] { admit({}, false, false); });
}

void Vport::want_flag(unsigned flag, bool wanted, const char* action) {
    const bool raised = (raised_flags_ & flag) != 0;
    if (wanted != raised && (raised || (netdev_.flags().value_or(0) & flag) == 0)) {
        netdev_.set_flag(flag, wanted, action);
        raised_flags_ ^= flag;
    }
}

void Vport::admit(const std::set<Mac>& addresses, bool promiscuous, bool all_multicast) {
    for (auto address = added_.begin(); address != added_.end();) {
        if (addresses.contains(*address)) {
            ++address;
        } else {
            netdev_.change_address(*address, false);
            address = added_.erase(address);
        }
    }
    for (const Mac& address : addresses) {
        const int code = added_.contains(address) ? 0 : netdev_.change_address(address, true);
        if (code == 0) {
            added_.insert(address);
        } else if (code != EEXIST) {
            throw_netdev_error(code, "add a MAC address to the VF");
        }
    }
    want_flag(IFF_PROMISC, promiscuous, "change the VF's promiscuous mode");
    want_flag(IFF_ALLMULTI, all_multicast, "change the VF's all-multicast mode");
}

}  // namespace mlxq
