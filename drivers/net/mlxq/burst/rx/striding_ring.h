// A striding RQ (net/mlx5's MPRQ) gives the card one large buffer with each WQE, so that it reads
// few WQEs. The card packs frames into the buffer's strides, in order. A frame takes whole strides,
// and a filler CQE uses up those at the end that the next frame does not fit.
//
//   | headroom | stride 0           | stride 1           | stride 2           | ...
//              | frame A  | headroom| frame B                      | headroom |
//
// A short frame is copied into its mbuf. A long one is lent: its strides are attached to the mbuf
// as an external buffer, whose headroom is the end of the stride before.
#pragma once

#include "ring.h"

namespace mlxq {

// The buffer of one WQE. Each stride has a shared-info record, which counts the mbufs on a frame
// that starts there, and one more for the driver. The count thus never reaches 0, and no callback
// runs, whose address would hold in only one process. The driver looks at the counts instead.
struct StrideBuffer {
    // Whether every frame that was lent has come back. Only the buffer's owner may ask.
    bool is_free();

    uint8_t* strides;
    rte_iova_t iova;
    rte_mbuf_ext_shared_info* shared_infos;
    uint32_t lkey;

    // Only frames that start in these strides may still be out.
    uint32_t lent_from;
    uint32_t lent_to;
};

// A CQE's byte_cnt on such a queue (mpwrq_cqe_bc in Linux's mlx5/device.h).
struct StrideCount {
    uint32_t word;

    bool is_filler() const { return word >> 31 != 0; }
    uint32_t strides() const { return word >> 16 & 0x3fff; }
    uint32_t length() const { return word & 0xffff; }
};

// The ring's size counts strides, and its CQ has a CQE for each. `mbufs` holds, from `tail` to
// `head`, only a few that are ready for the next frames.
struct StridingRxRing : DirectRxRing {
    // A WQE is an unused link segment, and then the buffer's data segment.
    static constexpr unsigned wqe_size = 2 * ds_size;

    uint8_t log_stride_size = 0;
    uint32_t crc_size = 0;      // What a CQE counts, and an mbuf does not.
    uint32_t stride_count = 0;  // In each buffer.
    uint32_t wqe_count = 0;

    // The next frame lies at this stride of this WQE's buffer.
    uint32_t wqe = 0;
    uint32_t stride = 0;
    StrideBuffer* buffer = nullptr;

    uint32_t reposted = 0;       // The WQEs before this one are the card's again.
    uint32_t longest_short = 0;  // Frames up to this long are always copied, into one mbuf.
    uint32_t longest_frame = 0;  // Longer ones are errors.

    // Each WQE's buffer, and then the spares. Frames are lent only while `spare` points at a free
    // one to take their buffer's place, so the card never runs short however long they are held.
    StrideBuffer** buffers = nullptr;
    StrideBuffer** spare = nullptr;
    Shared<uint32_t> spare_count;  // Control code sets it to 0 to end all lending.

    uint32_t buffer_bytes() const { return stride_count << log_stride_size; }
    bool has_failed() const { return state.load(std::memory_order_relaxed) == State::failed; }
    bool lends() const { return spare != nullptr && spare_count.get() != 0; }
    unsigned strides_posted() const { return (reposted + wqe_count - wqe) * stride_count - stride; }

    // Writes every WQE of a queue that is in reset.
    void rewind();
    // Makes the WQE whose last stride has been taken ready for the card, and moves to the next.
    void next_wqe();
    // Gives the card the WQEs before `index` again.
    void repost(uint32_t index);

    // Takes more mbufs from the pool when none is ready. Returns false if it is empty.
    bool take_mbufs();

    // Copies the `pkt_len` bytes of a frame, into a chain if need be. If it cannot, it counts the
    // cause and returns false.
    bool copy_long(rte_mbuf& packet, const uint8_t* frame);

private:
    void replace_buffer_if_lent();
    void open_buffer();
    void write_wqe(uint32_t index);
};

}  // namespace mlxq
