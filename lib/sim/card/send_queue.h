#pragma once

#include <deque>

#include "card/work_queue.h"
#include "pipeline/offloads.h"

namespace mlxq::sim {

class Port;

// A send WQE, copied out of the ring so that it is contiguous even if it wraps.
struct SendWqe {
    // mlx4 calls a WQEBB a TXBB.
    static constexpr size_t wqebb_size = 64;
    // Segments are aligned to this, and a WQE's size is counted in it.
    static constexpr size_t ds_size = 16;

    std::array<uint8_t, 64 * ds_size> bytes;
    size_t size;
    uint8_t opcode;
    bool signalled;
    bool reports_flush;
};

class SendQueue : public WorkQueue {
public:
    // With `reads_late`, each buffer is read again just before the CQE that frees it, to catch a
    // program that reuses a buffer too early.
    SendQueue(const QueueSetup& setup, const CardType& card, bool reads_late)
        : WorkQueue(setup), card_(card), reads_late_(reads_late) {}
    virtual ~SendQueue() = default;

    void bind(Port& port) { port_ = &port; }
    void allow_software_parser(bool allowed) { allows_software_parser_ = allowed; }
    void set_state(QueueState state);

    // The queue's doorbell register was written; `writes` of the values seen there name this queue.
    void wake(unsigned writes);
    // Like wake(), for a trapped doorbell: the program has just written these eight bytes to the
    // register, and has done nothing since.
    void wake_exactly(uint64_t written);
    bool was_woken_exactly() const { return rung_end_.has_value(); }

    // Executes up to `budget` WQEs. Returns the number of frames sent.
    unsigned service(unsigned budget);
    bool awake() const { return awake_; }

    // Reports a WQE that was posted with no doorbell. No thread may be half-way through a post.
    void check_nothing_unrung();

protected:
    // Called at a doorbell, to note how far the card may now go.
    virtual void latch() {}
    // Whether the program has made the next WQE valid, doorbell or no doorbell.
    virtual bool next_is_posted() const = 0;
    virtual bool next_is_rung() const { return next_is_posted(); }
    // The slot after the last WQE that the program has made valid.
    virtual uint32_t posted_end() const = 0;
    // `has_news` says whether any WQE has become valid since the previous doorbell.
    virtual void check_doorbell(uint64_t written, bool has_news) const = 0;
    // Bytes of the ring that must stay free of WQEs in flight.
    virtual size_t headroom() const { return 0; }
    // These two throw WqeError.
    virtual void fetch(SendWqe& wqe) = 0;
    virtual void execute(const SendWqe& wqe) = 0;

    void copy_from_ring(SendWqe& wqe, size_t size) const;
    // Starts to record a WQE's shape (see shapes.h). The name must be a string literal.
    void begin_shape(const char* name);
    void note_segment(const char* kind);
    // Appends one data segment or inline segment to the packet, and returns the offset of the next.
    size_t gather_segment(const SendWqe& wqe, size_t at);
    void gather_inline(const SendWqe& wqe, size_t at, size_t length);
    Headers parse_packet() const;
    // Each sends the packet that was gathered.
    void send(Checksums checksums);
    void send_segmented(Checksums checksums, size_t header_size, size_t mss);

    // Records a violation, and completes the WQE with an error CQE.
    template <typename... Args>
    [[noreturn]] void reject(const char* check, fmt::format_string<Args...> format,
                             Args&&... args) const {
        reject_with(check, fmt::format(format, std::forward<Args>(args)...));
    }

    const CardType& card_;
    std::vector<uint8_t> packet_;
    std::optional<Mac> wqe_destination_;  // Only an mlx4 WQE names one.
    // An mlx5 WQE may say where the headers are, for the software parser.
    bool allows_software_parser_ = card_.has_options;
    GivenLayer given_outer_;
    GivenLayer given_inner_;
    const char* shape_name_ = "";

private:
    struct LentBuffer {
        DataSegment segment;
        size_t digest;
    };

    // A digest of a slot as it was when its doorbell rang, to catch a later write to it.
    struct SealedSlot {
        uint32_t index;
        size_t digest;
    };

    [[noreturn]] void reject_with(const char* check, const std::string& message) const;
    void run_wqe();
    uint32_t claim_slots(size_t size) const;
    size_t digest_of_slot(uint32_t index) const;
    void check_seals(uint32_t slots);
    void check_lent_buffers();
    void check_offered(bool wanted, const char* offload) const;
    void transmit(std::vector<uint8_t>& frame);

    bool reads_late_;
    Port* port_ = nullptr;
    bool awake_ = false;
    bool stalled_ = false;   // A WQE had no valid size, so the next one cannot be found.
    uint32_t released_ = 0;  // CQEs have freed every slot before this one.
    // These three matter only where doorbells are trapped.
    std::optional<uint32_t> rung_end_;
    bool woken_by_poll_ = false;
    std::deque<SealedSlot> sealed_;
    const char* last_segment_ = "";
    unsigned frames_ = 0;
    std::vector<uint8_t> segment_;
    std::vector<LentBuffer> lent_;
};

std::unique_ptr<SendQueue> make_mlx4_sq(const QueueSetup& setup, const CardType& card,
                                        bool reads_late);
std::unique_ptr<SendQueue> make_mlx5_sq(const QueueSetup& setup, const CardType& card,
                                        bool reads_late);

}  // namespace mlxq::sim
