// doc/devargs.md describes each key.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

namespace mlxq {

enum class Path { direct, verbs };

struct Devargs {
    std::string interface;
    std::set<unsigned> ports;  // These count from 0. If empty, it means all.
    Path path = Path::direct;
    unsigned poll_batch = 256;
    std::optional<unsigned> tx_signal;
    bool has_stock_name = false;

    // As in net/mlx5.
    unsigned mprq_en = 0;
    unsigned mprq_log_stride_num = 0;  // For this and the next, 0 lets the queue choose.
    unsigned mprq_log_stride_size = 0;
    unsigned mprq_max_memcpy_len = 128;
    unsigned rxqs_min_mprq = 12;
    unsigned rxq_cqe_comp_en = 1;
    unsigned rxq_pkt_pad_en = 0;
    unsigned rx_vec_en = 1;
    unsigned txq_mpw_en = 1;
    unsigned txq_inline_min = 0;
    unsigned txq_inline_max = 290;
    unsigned txq_inline_mpw = 268;
    unsigned txqs_min_inline = 8;
    unsigned vf_nl_en = 1;

    std::vector<std::string> notes;  // On keys that have less effect than the user may expect.
};

// Returns the key that asks for what only DPDK's own driver has, or an empty string.
std::string key_for_stock_driver(const std::string& text);

// Returns the value of iface, even if other keys are wrong.
std::optional<std::string> interface_in(const std::string& text);

// The environment's MLXQ_DEVARGS gives the keys that `text` leaves out.
Devargs parse_devargs(const std::string& text);

}  // namespace mlxq
