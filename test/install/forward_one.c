/* A user's program, built against an installation: sends one frame back out of the stepped card,
 * and prints the name of the driver that did it. Its arguments are EAL's. */
#include <dlfcn.h>
#include <mlxq_sim.h>
#include <rte_ethdev.h>

#define SIM(name) ((__typeof__(name)*)dlsym(RTLD_DEFAULT, #name))
#define REQUIRE(condition) ((condition) ? (void)0 : rte_exit(2, "failed: %s\n", #condition))

enum { descriptors = 256, burst = 32 };

static void start_port(void) {
    const struct rte_eth_conf conf = {0};
    struct rte_mempool* pool =
        rte_pktmbuf_pool_create("pool", 1023, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
    REQUIRE(rte_eth_dev_configure(0, 1, 1, &conf) == 0);
    REQUIRE(rte_eth_rx_queue_setup(0, 0, descriptors, SOCKET_ID_ANY, NULL, pool) == 0);
    REQUIRE(rte_eth_tx_queue_setup(0, 0, descriptors, SOCKET_ID_ANY, NULL) == 0);
    REQUIRE(rte_eth_dev_start(0) == 0);
    REQUIRE(rte_eth_promiscuous_enable(0) == 0);
}

int main(int argc, char** argv) {
    const char frame[64] = "\2\0\0\0\0\1\2\0\0\0\0\7\x88\xb5 through an installed driver";
    char sent[2 * sizeof frame];
    struct rte_mbuf* packets[burst];
    struct rte_eth_dev_info info;

    REQUIRE(rte_eal_init(argc, argv) >= 0);
    start_port();
    REQUIRE(SIM(mlxq_sim_inject)(0, frame, sizeof frame) == 0);
    SIM(mlxq_sim_step)();
    REQUIRE(rte_eth_rx_burst(0, 0, packets, burst) == 1);
    REQUIRE(rte_eth_tx_burst(0, 0, packets, 1) == 1);
    SIM(mlxq_sim_step)();
    REQUIRE(SIM(mlxq_sim_capture)(0, sent, sizeof sent) == sizeof frame);
    REQUIRE(memcmp(sent, frame, sizeof frame) == 0);

    REQUIRE(rte_eth_dev_info_get(0, &info) == 0);
    printf("forwarded by %s\n", info.driver_name);
    return 0;
}
