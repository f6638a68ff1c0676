#include <rte_ethdev.h>

#include "fuzz.h"

namespace mlxq::fuzz {

// A probe gives one port or an error, whatever its devargs.
void devargs(Input& input) {
    static constexpr const char* words[]{",poll_batch=",
                                         "1",
                                         ",tx_signal=",
                                         "0",
                                         ",path=",
                                         "direct",
                                         "verbs",
                                         "auto",
                                         ",port=",
                                         ",rxq_cqe_comp_en=",
                                         ",txq_inline_mpw=",
                                         ",txq_inline_max=",
                                         ",txq_inline_min=",
                                         ",txqs_min_inline=",
                                         ",txq_mpw_en=",
                                         ",rxq_pkt_pad_en=",
                                         ",rx_vec_en=",
                                         ",dv_flow_en=",
                                         ",mprq_en=",
                                         ",representor=",
                                         ",class=",
                                         "eth",
                                         ",iface=",
                                         "sim0",
                                         "-",
                                         "0x",
                                         "65536",
                                         "18446744073709551616",
                                         ",",
                                         "=",
                                         "[",
                                         "]",
                                         " ",
                                         "%s"};
    load_driver();
    const std::string device = "net_mlxq0,iface=sim0" + input.text(words);
    const bool probed = rte_dev_probe(device.c_str()) == 0;
    expect(rte_eth_dev_count_avail() == (probed ? 1 : 0), "a port if the probe succeeds, only");
    if (probed) {
        rte_eth_dev_info info{};
        expect(rte_eth_dev_info_get(rte_eth_find_next(0), &info) == 0, "the port's information");
        expect(rte_dev_remove(info.device) == 0, "that the device can be removed");
    }
}

}  // namespace mlxq::fuzz
