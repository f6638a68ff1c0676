#include <infiniband/mlx4dv.h>

#include "card/send_queue.h"
#include "shapes.h"

namespace mlxq::sim {
namespace {

// A ConnectX-3's send WQE takes whole TXBBs, and is made of big-endian segments that are aligned to
// 16 bytes (mlx4dv.h):
//
//   control segment, struct mlx4_wqe_ctrl_seg
//      0  owner_opcode  bit 31: owner; bits 28:27: inner checksums; bits 4:0: opcode
//      7  fence_size    bits 5:0: the WQE's size, in units of 16 bytes
//      8  srcrb_flags   bytes 0 and 1 of the destination MAC; checksum and CQE flags
//     12  imm           bytes 2 to 5 of the destination MAC
//   for TSO only, struct mlx4_wqe_lso_seg in the kernel's include/linux/mlx4/qp.h
//     16  MSS (2 bytes), header size (2 bytes), then the headers
//   data segments or inline segments, to the end of the WQE
//
// These bits of owner_opcode come from that kernel header and from mlx4_en's en_tx.c.
constexpr uint32_t owner_bit = 1U << 31;
constexpr uint32_t inner_ip_checksum = 1U << 28;
constexpr uint32_t inner_transport_checksum = 1U << 27;
constexpr uint32_t blueflame_index = 0xffffU << 8;
constexpr uint32_t reread = 1U << 6;
constexpr uint32_t opcode_mask = 0x1f;
constexpr uint32_t known_first_word = owner_bit | inner_ip_checksum | inner_transport_checksum |
                                      blueflame_index | reread | opcode_mask;

// The upper half of the flags holds the start of the destination address, for loopback.
constexpr uint32_t known_flags = 0xffff0000 | MLX4_WQE_CTRL_SOLICIT | MLX4_WQE_CTRL_CQ_UPDATE |
                                 MLX4_WQE_CTRL_IP_HDR_CSUM | MLX4_WQE_CTRL_TCP_UDP_CSUM |
                                 MLX4_WQE_CTRL_STRONG_ORDER;

constexpr uint32_t opcode_nop = 0;  // MLX4_OPCODE_NOP in the kernel's include/linux/mlx4/device.h.

// The card reads this far ahead, so that much of the ring must hold no WQE in flight.
constexpr size_t prefetch_size = 2048;

// An mlx4 send queue has no producer index. A WQE is valid once its owner bit equals the parity of
// the ring's current lap.
class Mlx4SendQueue : public SendQueue {
public:
    using SendQueue::SendQueue;

private:
    bool is_valid(uint32_t slot) const {
        const bool owner = (acquire_be32(ring_.entry(slot)) & owner_bit) != 0;
        return owner == ((slot & ring_.count()) != 0);
    }

    size_t size_at(uint32_t slot) const {
        return (load<mlx4_wqe_ctrl_seg>(ring_.entry(slot)).fence_size & 0x3f) * SendWqe::ds_size;
    }

    bool next_is_posted() const override { return is_valid(consumed_); }

    uint32_t posted_end() const override {
        uint32_t slot = consumed_;
        while (slot - consumed_ < ring_.count() && is_valid(slot)) {
            slot += std::max<size_t>(round_up(size_at(slot), ring_.stride()) / ring_.stride(), 1);
        }
        return slot;
    }

    void check_doorbell(uint64_t /*written*/, bool has_news) const override {
        if (!has_news) {
            violation("doorbell_early",
                      "send queue {:#x}: its doorbell rang before a new WQE was valid", number_);
        }
    }

    size_t headroom() const override { return prefetch_size; }

    void fetch(SendWqe& wqe) override {
        const auto control = load<mlx4_wqe_ctrl_seg>(ring_.entry(consumed_));
        const size_t size = size_at(consumed_);
        if (size == 0) {
            reject("descriptor_size", "its size is zero; was the slot stamped after its last use?");
        }
        copy_from_ring(wqe, size);
        wqe.opcode = be32toh(control.owner_opcode) & opcode_mask;
        wqe.signalled = (be32toh(control.srcrb_flags) & MLX4_WQE_CTRL_CQ_UPDATE) != 0;
        wqe.reports_flush = true;
    }

    void execute(const SendWqe& wqe) override {
        const auto control = load<mlx4_wqe_ctrl_seg>(wqe.bytes.data());
        if (wqe.opcode == opcode_nop) {
            begin_shape("mlx4 nop");
            read_control(control);
            return;
        }
        if (wqe.opcode != MLX4_OPCODE_SEND && wqe.opcode != MLX4_OPCODE_LSO) {
            reject("opcode", "no driver is known to post opcode {:#x} on a raw mlx4 queue",
                   wqe.opcode);
        }
        begin_shape(wqe.opcode == MLX4_OPCODE_SEND ? "mlx4 send" : "mlx4 lso");
        const Checksums checksums = read_control(control);
        Mac& destination = wqe_destination_.emplace();
        store(&destination[0], control.srcrb_flags16[0]);
        store(&destination[2], control.imm);
        size_t at = sizeof(mlx4_wqe_ctrl_seg);
        if (wqe.opcode == MLX4_OPCODE_SEND) {
            gather(wqe, at);
            send(checksums);
            return;
        }
        const uint32_t mss_and_size = load_be32(&wqe.bytes[at]);
        const size_t header_size = mss_and_size & 0xffff;
        at += sizeof mss_and_size;
        note_segment("header");
        gather_inline(wqe, at, header_size);
        gather(wqe, round_up(at + header_size, SendWqe::ds_size));
        send_segmented(checksums, header_size, mss_and_size >> 16);
    }

    Checksums read_control(const mlx4_wqe_ctrl_seg& control) const {
        const uint32_t first = be32toh(control.owner_opcode);
        const uint32_t flags = be32toh(control.srcrb_flags);
        note_shape("{} owner_opcode={:#x}", shape_name_, first & ~(owner_bit | blueflame_index));
        note_shape("{} srcrb_flags={:#x}", shape_name_, flags & 0xffff);
        note_shape("{} fence={:#x}", shape_name_, control.fence_size & ~0x3f);
        if ((first & ~known_first_word) != 0 || (flags & ~known_flags) != 0) {
            reject("reserved_bits", "its control segment has {:#010x} and flags {:#010x}", first,
                   flags);
        }
        if ((flags & MLX4_WQE_CTRL_SOLICIT) == 0) {
            reject("icrc", "without the solicit flag, the card would add an InfiniBand CRC");
        }
        const Checksums checksums{
            (flags & MLX4_WQE_CTRL_IP_HDR_CSUM) != 0, (flags & MLX4_WQE_CTRL_TCP_UDP_CSUM) != 0,
            (first & inner_ip_checksum) != 0, (first & inner_transport_checksum) != 0};
        if ((checksums.inner_ip || checksums.inner_transport) && !card_.parses_vxlan()) {
            reject("unsupported_offload", "only a ConnectX-3 Pro has inner checksums");
        }
        return checksums;
    }

    void gather(const SendWqe& wqe, size_t at) {
        while (at < wqe.size) {
            const size_t next = gather_segment(wqe, at);
            if (at / MLX4_INLINE_ALIGN != (next - 1) / MLX4_INLINE_ALIGN) {
                reject("inline_boundary",
                       "the inline segment at offset {} crosses a 64-byte boundary", at);
            }
            at = next;
        }
    }
};

}  // namespace

std::unique_ptr<SendQueue> make_mlx4_sq(const QueueSetup& setup, const CardType& card,
                                        bool reads_late) {
    return std::make_unique<Mlx4SendQueue>(setup, card, reads_late);
}

}  // namespace mlxq::sim
