// A test for your own CI, with no card, root or hugepages. Put your code in place of `reflect`.
//
//     mlxq sim --stepped -- ./reflector_test -d "$(mlxq plugin)" --no-huge -m 128 -a 3b:00.0
//
// The stepped card works only when told to, so every run is the same. Throughput is checked by
// counting frames and doorbells, which a busy machine cannot change.
#include <dlfcn.h>
#include <mlxq_sim.h>
#include <rte_ethdev.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <string>

namespace {

constexpr uint16_t burst_size = 32;

// The code under test: one turn of a polling loop, which sends frames back to their senders.
void reflect() {
    rte_mbuf* packets[burst_size];
    const uint16_t count = rte_eth_rx_burst(0, 0, packets, burst_size);
    for (uint16_t index = 0; index < count; ++index) {
        auto* header = rte_pktmbuf_mtod(packets[index], rte_ether_hdr*);
        std::swap(header->src_addr, header->dst_addr);
    }
    const uint16_t sent = rte_eth_tx_burst(0, 0, packets, count);
    rte_pktmbuf_free_bulk(packets + sent, count - sent);
}

void require(bool holds, const char* what) {
    if (!holds) {
        std::printf("FAILED: %s\n", what);
        std::exit(EXIT_FAILURE);
    }
}

// The model is preloaded, so its functions are looked up and not linked.
#define CARD(name) \
    reinterpret_cast<decltype(&mlxq_sim_##name)>(dlsym(RTLD_DEFAULT, "mlxq_sim_" #name))

using Frame = std::array<uint8_t, 64>;

Frame frame(uint8_t to, uint8_t from, uint32_t serial) {
    Frame bytes{2, 0, 0, 0, 0, to, 2, 0, 0, 0, 0, from, 0x88, 0xb5};
    std::memcpy(&bytes[RTE_ETHER_HDR_LEN], &serial, sizeof serial);
    return bytes;
}

unsigned long doorbells() {
    std::string report(CARD(report)(nullptr, 0) + 1, '\0');
    CARD(report)(report.data(), report.size());
    return std::stoul(report.substr(report.find(':', report.find("\"doorbells\"")) + 1));
}

rte_mempool* start_port() {
    rte_mempool* pool =
        rte_pktmbuf_pool_create("pool", 1023, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
    const rte_eth_conf conf{};
    require(pool != nullptr && rte_eth_dev_configure(0, 1, 1, &conf) == 0 &&
                rte_eth_rx_queue_setup(0, 0, 256, SOCKET_ID_ANY, nullptr, pool) == 0 &&
                rte_eth_tx_queue_setup(0, 0, 256, SOCKET_ID_ANY, nullptr) == 0 &&
                rte_eth_dev_start(0) == 0,
            "port 0 starts");
    return pool;
}

// Offers `count` frames for each turn of the loop. All must come back in that same turn.
void keeps_up(unsigned turns, unsigned count) {
    constexpr uint8_t port = 1;  // The last byte of its address.
    constexpr uint8_t peer = 99;
    for (uint32_t first = 0; first < turns * count; first += count) {
        for (uint32_t serial = first; serial < first + count; ++serial) {
            CARD(inject)(0, frame(port, peer, serial).data(), sizeof(Frame));
        }
        CARD(step)();
        reflect();
        CARD(step)();
        for (uint32_t serial = first; serial < first + count; ++serial) {
            Frame seen{};
            require(CARD(capture)(0, seen.data(), seen.size()) == sizeof seen,
                    "each frame comes back in the turn that it came in");
            require(seen == frame(peer, port, serial), "only the addresses change");
        }
    }
}

}  // namespace

int main(int argc, char** argv) {
    require(CARD(step) != nullptr && CARD(step)() >= 0, "it runs under mlxq sim --stepped");
    require(rte_eal_init(argc, argv) >= 0, "EAL starts");
    rte_mempool* pool = start_port();
    keeps_up(10, 1);

    constexpr unsigned turns = 200;
    const unsigned long before = doorbells();
    keeps_up(turns, burst_size);
    const unsigned long rung = doorbells() - before;
    std::printf("%u frames in %u turns, with %lu doorbells\n", turns * burst_size, turns, rung);
    require(rung <= turns, "a burst costs one doorbell");

    require(rte_eth_dev_stop(0) == 0 && rte_eth_dev_close(0) == 0, "the port closes");
    require(rte_mempool_full(pool) != 0, "no mbuf is lost");
    std::puts("PASSED");
    return rte_eal_cleanup();
}
