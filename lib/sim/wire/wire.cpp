#include "wire/cable.h"

namespace mlxq::sim {

std::unique_ptr<Wire> make_wire(WireKind kind, const std::string& directory) {
    switch (kind) {
    case WireKind::gen:
        return make_generator();
    case WireKind::pcap:
        return make_replay(directory);
    case WireKind::tap:
        return make_taps();
    case WireKind::switched:
        return make_switch(directory);
    default:
        return std::make_unique<Cable>(kind);
    }
}

}  // namespace mlxq::sim
