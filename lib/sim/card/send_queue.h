#pragma once

#include <deque>

#include "card/work_queue.h"
#include "pipeline/offloads.h"

namespace mlxq::sim {

class Port;

// A send descriptor, copied out of the ring, across its end if need be.
struct SendDescriptor {
    static constexpr size_t block_size = 64;
    static constexpr size_t unit = 16;

    std::array<uint8_t, 64 * unit> bytes;
    size_t size;
    uint8_t opcode;
    bool signalled;
    bool reports_flush;
};

class SendQueue : public WorkQueue {
public:
    // With `reads_late`, a buffer is read again just before the completion that gives it back.
    SendQueue(const QueueSetup& setup, const CardType& card, bool reads_late)
        : WorkQueue(setup), card_(card), reads_late_(reads_late) {}
    virtual ~SendQueue() = default;

    void bind(Port& port) { port_ = &port; }
    void set_state(QueueState state);

    // The queue's doorbell register was written; `writes` of the values seen there name this queue.
    void wake(unsigned writes);
    // The program has just written these eight bytes there, and has done nothing since.
    void wake_exactly(uint64_t written);
    bool was_woken_exactly() const { return rung_end_.has_value(); }

    // Executes up to `budget` descriptors. Returns the number of frames sent.
    unsigned service(unsigned budget);
    bool awake() const { return awake_; }

    // To be called when no thread can be half-way through a post.
    void check_nothing_unrung();

protected:
    // Notes how far the doorbell lets the card go.
    virtual void latch() {}
    // Whether the program has made the next descriptor valid, doorbell or no doorbell.
    virtual bool next_is_posted() const = 0;
    virtual bool next_is_rung() const { return next_is_posted(); }
    // The slot after the last descriptor that the program has made valid.
    virtual uint32_t posted_end() const = 0;
    // `has_news` says whether a descriptor became valid since the doorbell before.
    virtual void check_doorbell(uint64_t written, bool has_news) const = 0;
    // Bytes of the ring that must stay free of descriptors in flight.
    virtual size_t headroom() const { return 0; }
    // These two throw DescriptorError.
    virtual void fetch(SendDescriptor& descriptor) = 0;
    virtual void execute(const SendDescriptor& descriptor) = 0;

    void copy_from_ring(SendDescriptor& descriptor, size_t size) const;
    // The descriptor's shape goes under this name, which is a string literal.
    void begin_shape(const char* name);
    void note_segment(const char* kind);
    // Appends one pointer or inline segment to the packet, and returns the offset of the next.
    size_t gather_segment(const SendDescriptor& descriptor, size_t at);
    void gather_inline(const SendDescriptor& descriptor, size_t at, size_t length);
    // Each sends the packet that was gathered.
    void send(Checksums checksums);
    void send_segmented(Checksums checksums, size_t header_size, size_t mss);

    // Records a violation, and ends the descriptor with an error completion.
    template <typename... Args>
    [[noreturn]] void reject(const char* check, fmt::format_string<Args...> format,
                             Args&&... args) const {
        reject_with(check, fmt::format(format, std::forward<Args>(args)...));
    }

    const CardType& card_;
    std::vector<uint8_t> packet_;
    std::optional<Mac> wqe_destination_;  // Only an mlx4 WQE names one.
    const char* shape_name_ = "";

private:
    struct LentBuffer {
        DataSegment segment;
        size_t digest;
    };

    // A slot as it was when its doorbell rang.
    struct SealedSlot {
        uint32_t index;
        size_t digest;
    };

    [[noreturn]] void reject_with(const char* check, const std::string& message) const;
    void run_descriptor();
    uint32_t claim_slots(size_t size) const;
    size_t digest_of_slot(uint32_t index) const;
    void check_seals(uint32_t slots);
    void check_lent_buffers();
    void check_offered(bool wanted, const char* offload) const;
    Headers parse_packet() const;
    void transmit(std::vector<uint8_t>& frame);

    bool reads_late_;
    Port* port_ = nullptr;
    bool awake_ = false;
    bool stalled_ = false;   // The ring cannot be followed any further.
    uint32_t released_ = 0;  // Completions have given back the slots before this one.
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
