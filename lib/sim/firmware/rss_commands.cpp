// The commands for RQTs and TIRs, which spread frames over RQs.
#include <infiniband/verbs.h>

#include <bit>

#include "firmware/hca.h"

namespace mlxq::sim::firmware {
namespace {

using enum Status;

constexpr unsigned context = 0x100;
constexpr BitField modify_mask{0x80, 64};

namespace rqtc {
constexpr BitField max_size{context + 0xb0, 16};
constexpr BitField size{context + 0xd0, 16};
constexpr BitField first_rq{context + 0x788, 24};
}  // namespace rqtc

namespace tirc {
constexpr BitField is_indirect{context + 0x20, 4};
constexpr BitField merges_packets{context + 0x94, 4};
constexpr BitField rq{context + 0xe8, 24};
constexpr BitField is_symmetric{context + 0x100, 1};
constexpr BitField sees_tunnels{context + 0x102, 1};
constexpr BitField rqt{context + 0x108, 24};
constexpr BitField hash_function{context + 0x120, 4};
constexpr BitField domain{context + 0x128, 24};
constexpr unsigned key = context + 0x140;
constexpr unsigned outer_selector = context + 0x280;
constexpr unsigned inner_selector = context + 0x2a0;
constexpr uint64_t modify_hash = 1 << 2;
enum HashFunction : uint8_t { no_hash, inverted_xor, toeplitz };
}  // namespace tirc

// A selector is | IPv6, not IPv4 | UDP, not TCP | ... | fields |. The fields' bits, from the
// lowest, are the source and the destination address, the two ports, and IPsec's SPI.
uint64_t hash_fields(const Command& command, unsigned selector) {
    const uint64_t fields = command.get({selector + 2, 30});
    const uint64_t address =
        command.has({selector, 1}) ? IBV_RX_HASH_SRC_IPV6 : IBV_RX_HASH_SRC_IPV4;
    const uint64_t port =
        command.has({selector + 1, 1}) ? IBV_RX_HASH_SRC_PORT_UDP : IBV_RX_HASH_SRC_PORT_TCP;
    // A destination's IBV_RX_HASH_* flag is the bit above its source's.
    return (fields & 3) * address | (fields >> 2 & 3) * port |
           (fields >> 4 & 1) * IBV_RX_HASH_IPSEC_SPI;
}

Rss rss_of(const Command& command) {
    const unsigned function = command.get(tirc::hash_function);
    if (function != tirc::toeplitz) {
        // mlx5e gives the XOR hash no fields unless ethtool asks for it.
        require_modelled(
            hash_fields(command, tirc::outer_selector) == 0 || function == tirc::no_hash,
            "XOR hash");
        return {};
    }
    const uint64_t inner = hash_fields(command, tirc::inner_selector);
    return {.key = load<RssKey>(command.bytes(tirc::key, sizeof(RssKey)).data()),
            .fields =
                inner != 0 ? inner | IBV_RX_HASH_INNER : hash_fields(command, tirc::outer_selector),
            .is_symmetric = command.has(tirc::is_symmetric)};
}

void follow_rqt(Tir& tir) {
    tir.receiver.queues.clear();
    for (const auto& rq : tir.rqt->rqs) {
        tir.receiver.queues.push_back(rq->queue.get());
    }
    tir.receiver.is_kernels = tir.rqt->rqs.front()->cq->is_kernels;
}

void fill_rqt(const Hca& hca, const Command& command, Rqt& rqt) {
    const unsigned size = command.get(rqtc::size);
    refuse_unless(std::has_single_bit(size) && size <= rqt.max_size &&
                      rqt.max_size <= 1U << log_max::rqt_size,
                  bad_parameter, "an RQT cannot have {} of {} entries", size, rqt.max_size);
    std::vector<std::shared_ptr<Rq>> rqs;
    for (unsigned index = 0; index < size; ++index) {
        rqs.push_back(hca.rqs.at(command.get(rqtc::first_rq.in(32 * index))));
    }
    rqt.rqs = std::move(rqs);
}

void create_rqt(Hca& hca, Command& command) {
    Rqt rqt{{}, command.get(rqtc::max_size)};
    fill_rqt(hca, command, rqt);
    command.set(object_number, hca.add(hca.rqts, command, std::move(rqt)));
}

void modify_rqt(Hca& hca, Command& command) {
    const auto& rqt = hca.rqts.at(command.get(object_number));
    fill_rqt(hca, command, *rqt);
    hca.tirs.for_each([&](Tir& tir) {
        if (tir.rqt == rqt) {
            follow_rqt(tir);
        }
    });
}

void create_tir(Hca& hca, Command& command) {
    require_modelled(!command.has(tirc::merges_packets), "LRO");
    Tir tir;
    // net/mlx5 names domain 0 until it has made a Tx queue.
    if (command.has(tirc::domain)) {
        tir.uses.push_back(hca.domains.at(command.get(tirc::domain)));
    }
    tir.rqt = command.has(tirc::is_indirect)
                  ? hca.rqts.at(command.get(tirc::rqt))
                  : std::make_shared<Rqt>(Rqt{{hca.rqs.at(command.get(tirc::rq))}, 1});
    tir.receiver.rss = rss_of(command);
    tir.receiver.sees_tunnels = command.has(tirc::sees_tunnels);
    tir.receiver.ready = true;
    follow_rqt(tir);
    command.set(object_number, hca.add(hca.tirs, command, std::move(tir)));
}

// The other changes are of LRO, and of loopback, which the model never does.
void modify_tir(Hca& hca, Command& command) {
    Tir& tir = *hca.tirs.at(command.get(object_number));
    require_modelled(!command.has(tirc::merges_packets), "LRO");
    if ((command.get(modify_mask) & tirc::modify_hash) != 0) {
        tir.receiver.rss = rss_of(command);
    }
}

constexpr auto handlers = std::to_array<Handler>({
    {0x900, "CREATE_TIR", create_tir},
    {0x901, "MODIFY_TIR", modify_tir},
    {0x902, "DESTROY_TIR", destroy<&Hca::tirs>},
    {0x916, "CREATE_RQT", create_rqt},
    {0x917, "MODIFY_RQT", modify_rqt},
    {0x918, "DESTROY_RQT", destroy<&Hca::rqts>},
});

}  // namespace

std::span<const Handler> rss_commands() {
    return handlers;
}

}  // namespace mlxq::sim::firmware
