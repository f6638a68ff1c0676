#pragma once

#include <set>

#include "netdev.h"

namespace mlxq {

// A VF sees only the frames that the card's embedded switch sends it, and that switch listens to
// the kernel's interface. This asks for more there, and takes back only what it asked for.
class Vport {
public:
    explicit Vport(const Netdev& netdev) : netdev_(netdev) {}
    ~Vport();
    Vport(const Vport&) = delete;
    Vport& operator=(const Vport&) = delete;

    void admit(const std::set<Mac>& addresses, bool promiscuous, bool all_multicast);

private:
    void want_flag(unsigned flag, bool wanted, const char* action);

    Netdev netdev_;
    std::set<Mac> added_;
    unsigned raised_flags_ = 0;
};

}  // namespace mlxq
