#include <infiniband/mlx5dv.h>

#include "card/send_queue.h"
#include "shapes.h"

namespace mlxq::sim {
namespace {

// A send WQE takes whole 64-byte WQEBBs, and is made of big-endian segments that are aligned to 16
// bytes (mlx5dv.h):
//
//   control segment, struct mlx5_wqe_ctrl_seg
//      0  opmod_idx_opcode  bits 23:8: the index of this WQEBB; bits 7:0: opcode
//      4  qpn_ds            bits 31:8: QP number; bits 7:0: size, in units of 16 bytes (DS)
//     11  fm_ce_se          fence mode, and whether a CQE is wanted
//   Ethernet segment, struct mlx5_wqe_eth_seg
//     16  swp offsets       for the software parser, in 2-byte words: outer L4 and L3, inner L4 and
//     L3 20  cs_flags          which checksums to fill in 21  swp_flags         which of those
//     headers are IPv6 or UDP 22  mss               for TSO only 28  inline_hdr_sz     the length
//     of the inline headers, which start at byte 30
//   data segments or inline segments, to the end of the WQE
//
// The doorbell record counts the WQEBBs that have been posted. mlx5dv.h leaves out the constants
// below, which come from the kernel's include/linux/mlx5/qp.h and DPDK's mlx5_prm.h.
constexpr uint8_t opcode_empw = 0x29;
constexpr uint8_t inner_ip_checksum = 1 << 4;
constexpr uint8_t inner_transport_checksum = 1 << 5;
constexpr uint8_t swp_ipv6 =
    1 << 0;  // These two are for the inner layer. Shift by 4 for the outer.
constexpr uint8_t swp_udp = 1 << 1;
constexpr uint8_t completion_mode = 3 << 2;
constexpr uint8_t only_first_error = 1 << 2;
constexpr uint8_t fence_mode = 7 << 5;
constexpr uint16_t insert_vlan = 1 << 15;
constexpr size_t max_ds_count = 63;

constexpr size_t ethernet_segment = sizeof(mlx5_wqe_ctrl_seg);
constexpr size_t inline_headers = ethernet_segment + offsetof(mlx5_wqe_eth_seg, inline_hdr_start);

const char* shape_name_of(uint8_t opcode) {
    switch (opcode) {
    case MLX5_OPCODE_NOP:
        return "mlx5 nop";
    case MLX5_OPCODE_SEND:
        return "mlx5 send";
    case MLX5_OPCODE_TSO:
        return "mlx5 tso";
    default:
        return opcode == opcode_empw ? "mlx5 empw" : "mlx5 other";
    }
}

class Mlx5SendQueue : public SendQueue {
public:
    using SendQueue::SendQueue;

private:
    struct Ethernet {
        Checksums checksums;
        size_t mss;
        size_t header_size;
    };

    uint16_t doorbell_record() const { return acquire_be32(ring_.doorbell_record()); }
    uint16_t rung_wqebbs() const { return rung_ - consumed_; }

    void latch() override { rung_ = doorbell_record(); }
    bool next_is_posted() const override {
        return doorbell_record() != static_cast<uint16_t>(consumed_);
    }
    bool next_is_rung() const override { return rung_wqebbs() != 0; }

    uint32_t posted_end() const override { return consumed_ + rung_wqebbs(); }

    // A doorbell must be a copy of the first eight bytes of a WQE that the doorbell record already
    // covers.
    void check_doorbell(uint64_t written, bool /*has_news*/) const override {
        const uint16_t index = load_be32(&written) >> 8;
        if (const uint16_t covered = rung_ - index; covered == 0 || covered > ring_.count()) {
            violation("doorbell_early",
                      "send queue {:#x}: the doorbell for WQE {} rang while the doorbell "
                      "record was {}",
                      number_, index, rung_);
        } else if (written != load<uint64_t>(ring_.entry(index))) {
            violation("doorbell_value",
                      "send queue {:#x}: its doorbell, {:#018x}, is not the start of WQE {}",
                      number_, be64toh(written), index);
        }
    }

    void fetch(SendWqe& wqe) override {
        if (rung_wqebbs() > ring_.count()) {
            reject("sq_overrun", "the doorbell record is {}, in a ring of {} WQEBBs", rung_,
                   ring_.count());
        }
        const auto control = load<mlx5_wqe_ctrl_seg>(ring_.entry(consumed_));
        const size_t ds_count = be32toh(control.qpn_ds) & 0xff;
        const size_t size = ds_count * SendWqe::ds_size;
        if (ds_count == 0 || ds_count > max_ds_count) {
            reject("descriptor_size", "its DS count is {}, not 1 to {}", ds_count, max_ds_count);
        }
        if (size > rung_wqebbs() * SendWqe::wqebb_size) {
            reject("descriptor_size", "its {} bytes reach past the doorbell record, {}", size,
                   rung_);
        }
        copy_from_ring(wqe, size);
        wqe.opcode = be32toh(control.opmod_idx_opcode);
        wqe.signalled = (control.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE) != 0;
        wqe.reports_flush = (control.fm_ce_se & completion_mode) != only_first_error;
    }

    void execute(const SendWqe& wqe) override {
        begin_shape(shape_name_of(wqe.opcode));
        check_control(load<mlx5_wqe_ctrl_seg>(wqe.bytes.data()));
        switch (wqe.opcode) {
        case MLX5_OPCODE_NOP:
            return;
        case MLX5_OPCODE_SEND:
            return send(gather_packet(wqe).checksums);
        case MLX5_OPCODE_TSO: {
            const Ethernet ethernet = gather_packet(wqe);
            return send_segmented(ethernet.checksums, ethernet.header_size, ethernet.mss);
        }
        case opcode_empw:
            return send_many(wqe);
        default:
            reject("opcode", "opcode {:#x} is not one for a raw packet queue", wqe.opcode);
        }
    }

    void check_control(const mlx5_wqe_ctrl_seg& control) const {
        const uint32_t first = be32toh(control.opmod_idx_opcode);
        if (const uint16_t index = first >> 8; index != static_cast<uint16_t>(consumed_)) {
            reject("descriptor_index", "it carries index {}", index);
        }
        if (const uint32_t number = be32toh(control.qpn_ds) >> 8; number != number_) {
            reject("queue_number", "it names queue {:#x}", number);
        }
        note_shape("{} fm_ce_se={:#x}", shape_name_, control.fm_ce_se);
        const uint8_t known_flags = completion_mode | fence_mode | MLX5_WQE_CTRL_SOLICITED;
        if (first >> 24 != 0 || control.signature != 0 || control.dci_stream_channel_id != 0 ||
            (control.fm_ce_se & ~known_flags) != 0 || control.imm != 0) {
            reject("reserved_bits", "its control segment has reserved bits set");
        }
    }

    void read_software_parser(const uint8_t* offsets, uint8_t flags) {
        const auto layer = [](const uint8_t* pair, uint8_t types) {
            return GivenLayer{pair[1] * 2U, pair[0] * 2U, (types & swp_ipv6) != 0,
                              (types & swp_udp) != 0};
        };
        given_outer_ = layer(offsets, flags >> 4);
        given_inner_ = layer(offsets + 2, flags);
        if (load<uint32_t>(offsets) == 0 && flags == 0) {
            return;
        }
        note_shape("{} swp_flags={:#x}", shape_name_, flags);
        if (!allows_software_parser_) {
            reject("unsupported_offload", "it asks for the software parser, which its queue lacks");
        }
        if ((flags & ~((swp_ipv6 | swp_udp) * 0x11)) != 0) {
            reject("reserved_bits", "its software parser's flags are {:#x}", flags);
        }
    }

    Ethernet read_ethernet(const SendWqe& wqe) {
        if (wqe.size < inline_headers) {
            reject("descriptor_size", "it has no Ethernet segment");
        }
        const auto segment = load<mlx5_wqe_eth_seg>(&wqe.bytes[ethernet_segment]);
        const uint16_t header_size = be16toh(segment.inline_hdr_sz);
        note_shape("{} cs_flags={:#x}", shape_name_, segment.cs_flags);
        read_software_parser(&wqe.bytes[ethernet_segment], segment.rsvd1);
        if ((header_size & insert_vlan) != 0) {
            reject("unsupported_offload",
                   "it asks for VLAN insertion, which the card did not offer");
        }
        if ((segment.cs_flags & 0xf) != 0 || (segment.mss != 0 && wqe.opcode != MLX5_OPCODE_TSO)) {
            reject("reserved_bits", "its Ethernet segment has flags {:#x} and MSS {}",
                   segment.cs_flags, be16toh(segment.mss));
        }
        return {{(segment.cs_flags & MLX5_ETH_WQE_L3_CSUM) != 0,
                 (segment.cs_flags & MLX5_ETH_WQE_L4_CSUM) != 0,
                 (segment.cs_flags & inner_ip_checksum) != 0,
                 (segment.cs_flags & inner_transport_checksum) != 0},
                be16toh(segment.mss),
                header_size};
    }

    Ethernet gather_packet(const SendWqe& wqe) {
        const Ethernet ethernet = read_ethernet(wqe);
        if (ethernet.header_size != 0) {
            note_segment("header");
        }
        gather_inline(wqe, inline_headers, ethernet.header_size);
        size_t at = round_up(inline_headers + ethernet.header_size, SendWqe::ds_size);
        while (at < wqe.size) {
            at = gather_segment(wqe, at);
        }
        check_inlined(ethernet.header_size);
        return ethernet;
    }

    void check_inlined(size_t size) const {
        const InlineMode mode = card_.min_inline();
        size_t needed = mode == InlineMode::none ? 0 : ethernet_header_size + vlan_tag_size;
        if (mode > InlineMode::ethernet && packet_.size() >= needed) {
            const Layer layer = parse_packet().outer;
            const bool with_ports =
                mode == InlineMode::transport && layer.transport != Transport::none;
            needed = std::max<size_t>(needed, layer.l4 + (with_ports ? 2 * sizeof(uint16_t) : 0));
        }
        if (size < needed) {
            reject("inline_header", "{} header bytes are inlined, and this card needs {}", size,
                   needed);
        }
    }

    // In an enhanced multi-packet WQE (eMPW), each data or inline segment is a whole packet.
    void send_many(const SendWqe& wqe) {
        if (!card_.has_empw()) {
            reject("opcode", "this card has no enhanced multi-packet send");
        }
        const Ethernet ethernet = read_ethernet(wqe);
        if (ethernet.header_size != 0) {
            reject("inline_header", "a multi-packet send has {} inlined header bytes",
                   ethernet.header_size);
        }
        size_t at = round_up(inline_headers, SendWqe::ds_size);
        if (at == wqe.size) {
            reject("descriptor_size", "a multi-packet send holds no packet");
        }
        while (at < wqe.size) {
            const bool is_inline = (load_be32(&wqe.bytes[at]) & MLX5_INLINE_SEG) != 0;
            at = gather_segment(wqe, at);
            check_inlined(is_inline ? packet_.size() : 0);
            send(ethernet.checksums);
        }
    }

    uint16_t rung_ = 0;
};

}  // namespace

std::unique_ptr<SendQueue> make_mlx5_sq(const QueueSetup& setup, const CardType& card,
                                        bool reads_late) {
    return std::make_unique<Mlx5SendQueue>(setup, card, reads_late);
}

}  // namespace mlxq::sim
