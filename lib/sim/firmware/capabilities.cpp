// QUERY_HCA_CAP. The card offers only what the model does, so the kernel leaves out RoCE, the
// embedded switch, on-demand paging, QoS, LRO and the firmware tracer.
#include <bit>

#include "firmware/hca.h"

namespace mlxq::sim::firmware {
namespace {

struct Capability {
    BitField field;
    uint64_t value;
};
using Capabilities = std::vector<Capability>;

enum Page : uint8_t { general = 0x0, ethernet = 0x1, flow_table = 0x7 };

// The comments give the names in the kernel's cmd_hca_cap.
Capabilities general_capabilities(const Hca& hca) {
    const unsigned options = hca.card.has_options ? 1 : 0;
    // mlx5e keeps its plain RQs, as its striding ones also need reg_umr_sq.
    const unsigned strides = hca.card.has_strides() ? 1 : 0;
    const unsigned stride_extensions = hca.card.has_stride_extensions() ? 1 : 0;
    const unsigned log_devx_objects = hca.offers_devx() ? 16 : 0;
    return {
        {{0x80, 8}, log_max::wq_size},  // log_max_srq_sz
        {{0x88, 8}, log_max::wq_size},  // log_max_qp_sz
        {{0x9b, 5}, log_max::objects},  // log_max_qp
        {{0xab, 5}, log_max::objects},  // log_max_srq
        {{0xc8, 8}, log_max::cq_size},  // log_max_cq_sz
        {{0xdb, 5}, log_max::objects},  // log_max_cq
        {{0xe0, 8}, log_max::cq_size},  // log_max_eq_sz
        {{0xe8, 2}, 3},                 // relaxed_ordering_write and _read
        {{0xea, 6}, log_max::objects},  // log_max_mkey
        {{0xfc, 4}, 7},                 // log_max_eq
        {{0x160, 1}, options},          // end_pad
        {{0x181, 1}, 1},                // vport_counters
        {{0x184, 1}, 1},                // modify_rq_counter_set_id
        {{0x186, 10}, 255},             // max_qp_cnt
        {{0x1a0, 1}, 1},                // vport_group_manager, as any PF is
        {{0x1a3, 1}, 1},                // eth_virt
        {{0x1a6, 1}, 1},                // nic_flow_table
        {{0x1b6, 2}, 1},                // port_type: Ethernet
        {{0x1b8, 8}, 1},                // num_ports
        {{0x1c3, 5}, 30},               // log_max_msg
        {{0x1fc, 4}, 1},                // cqe_version
        {{0x201, 1}, strides},          // striding_rq
        // With this, CREATE_MKEY carries an MR's pages. Without it, mlx5_ib writes them by UMR
        // WQEs.
        {{0x207, 1}, 1},                             // umr_modify_entity_size_disabled
        {{0x21c, 1}, 1},                             // eth_net_offloads
        {{0x220, 1}, 1},                             // cq_oi
        {{0x222, 1}, 1},                             // cq_moderation
        {{0x228, 1}, 1},                             // block_lb_mc
        {{0x23c, 1}, 1},                             // xrc, without which mlx5_ib does not load
        {{0x24a, 6}, 5},                             // uar_sz: 32 MiB
        {{0x258, 8}, 12},                            // log_pg_sz
        {{0x260, 1}, 1},                             // bf
        {{0x26b, 5}, 9},                             // log_bf_reg_size
        {{0x290, 16}, 1024},                         // max_wqe_sz_sq
        {{0x2b0, 16}, 1U << log_max::rq_stride},     // max_wqe_sz_rq
        {{0x323, 5}, log_max::objects},              // log_max_transport_domain
        {{0x32b, 5}, log_max::objects},              // log_max_pd
        {{0x350, 16}, 0xf000},                       // max_flow_counter_15_0
        {{0x363, 5}, log_max::objects},              // log_max_rq
        {{0x36b, 5}, log_max::objects},              // log_max_sq
        {{0x373, 5}, log_max::objects},              // log_max_tir
        {{0x37b, 5}, log_max::objects},              // log_max_tis
        {{0x38b, 5}, log_max::objects},              // log_max_rqt
        {{0x393, 5}, log_max::rqt_size},             // log_max_rqt_size
        {{0x3a0, 1}, stride_extensions},             // ext_stride_num_range
        {{0x3db, 5}, log_max::wq_size},              // log_max_wq_sz
        {{0x3eb, 5}, 12},                            // log_max_vlan_list
        {{0x3f3, 5}, 14},                            // log_max_current_mc_list
        {{0x3fb, 5}, 10},                            // log_max_current_uc_list
        {{0x463, 5}, log_devx_objects},              // log_max_uctx
        {{0x46b, 5}, log_devx_objects},              // log_max_umem
        {{0x4c0, 32}, hca.card.clock_khz() / 1000},  // device_frequency_mhz
        {{0x4e0, 32}, hca.card.clock_khz()},         // device_frequency_khz
        {{0x5bc, 1}, stride_extensions},             // mini_cqe_resp_stride_index
        {{0x5bd, 3}, options * 7},  // cqe_128_always, cqe_compression_128, cqe_compression
        {{0x5d0, 16}, std::max(64U, run().config.compress)},  // cqe_compression_max_num
        {{0x6a0, 32}, hca.offers_devx() ? 1U : 0U},           // uctx_cap: raw Tx
    };
}

// These are in per_protocol_networking_offload_caps. mlx5e needs the first three.
Capabilities ethernet_capabilities(const Hca& hca) {
    const unsigned options = hca.card.has_options ? 1 : 0;
    constexpr unsigned ask_the_vport = 1;
    return {
        {{0x0, 2}, 3},                                        // csum_cap, vlan_cap
        {{0xb, 5}, std::bit_width(hca.card.max_tso()) - 1U},  // max_lso_cap
        {{0x14, 4}, log_max::rqt_size},                       // rss_ind_tbl_cap
        {{0x10, 2}, hca.card.has_empw() ? 1U : 0U},           // multi_pkt_send_wqe
        {{0x8, 1}, 1},                                        // self_lb_en_modifiable
        {{0x12, 2}, ask_the_vport},                           // wqe_inline_mode
        {{0x19, 1}, options},                                 // scatter_fcs
        {{0x1a, 1}, hca.card.has_empw() ? 1U : 0U},           // enhanced_multi_pkt_send_wqe
        {{0x1f, 1}, hca.card.parses_vxlan() ? 1U : 0U},       // tunnel_stateless_vxlan
        {{0x1e, 1}, options},                                 // tunnel_stateless_gre
        {{0x20, 3}, options * 7},                             // swp, swp_csum, swp_lso
        {{0x24, 3}, options * 7},  // tunnel_stateless_geneve_tx, _mpls_over_udp, _mpls_over_gre
        {{0x3f, 1}, options},      // tunnel_stateless_geneve_rx
        {{0x23, 1}, 1},            // cqe_checksum_full
    };
}

// These are in flow_table_prop_layout, for the NIC's receive tables.
Capabilities flow_table_capabilities() {
    constexpr unsigned receive = 0x200;
    constexpr unsigned fields = receive + 0x100;
    return {
        {{0x0, 2}, 3},            // nic_rx_multi_path_tirs and _fts
        {{receive + 0x0, 1}, 1},  // ft_support
        {{receive + 0x2, 1}, 1},  // flow_counter
        // The next four are flow_modify_en, modify_root, identified_miss_table_mode and
        // flow_table_modify. The kernel needs them to chain programs' tables before its own.
        {{receive + 0x3, 4}, 0xf},
        {{receive + 0x15, 1}, 1},                         // ignore_flow_level
        {{receive + 0x22, 6}, log_max::flow_table_size},  // log_max_ft_size
        {{receive + 0x38, 8}, max_flow_level},            // max_ft_level
        {{receive + 0x78, 8}, log_max::objects},          // log_max_ft_num
        {{receive + 0x90, 8}, 8},                         // log_max_flow_counter
        {{receive + 0x98, 8}, 8},                         // log_max_destination
        {{receive + 0xb8, 8}, log_max::flow_table_size},  // log_max_flow
        {{fields + 0x0, 11}, 0x7ff},                      // outer_dmac to outer_second_vid
        {{fields + 0xc, 14}, 0x3fff},                     // outer_sip to outer_vxlan_vni
        {{fields + 0x20, 7}, 0x7f},                       // inner_dmac to inner_first_vid
        {{fields + 0x28, 3}, 7},                          // inner_second_prio to inner_second_vid
        {{fields + 0x2c, 11}, 0x7ff},                     // inner_sip to inner_tcp_flags
        {{fields + 0x45, 16}, 0xffff},  // outer_first_mpls_over_udp to outer_first_mpls
        {{fields + 0x57, 1}, 1},        // outer_esp_spi
    };
}

}  // namespace

// The lowest bit of op_mod asks for the current or the largest values, which are the same here.
// Other pages read as zero.
void query_capabilities(Hca& hca, Command& command) {
    const unsigned page = command.op_mod() >> 1;
    const Capabilities capabilities = page == general      ? general_capabilities(hca)
                                      : page == ethernet   ? ethernet_capabilities(hca)
                                      : page == flow_table ? flow_table_capabilities()
                                                           : Capabilities();
    for (const auto& [field, value] : capabilities) {
        command.set(field.in(0x80), value);
    }
}

}  // namespace mlxq::sim::firmware
