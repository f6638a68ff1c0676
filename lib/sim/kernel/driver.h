#pragma once

#include "kernel/flow_request.h"
#include "kernel/method.h"
#include "kernel/objects.h"

namespace mlxq::sim {

// What a context's kernel driver works with.
struct Hardware {
    static constexpr size_t clock_page = 0;
    static constexpr size_t first_doorbell_page = 1;
    // This page has one byte for each doorbell page (UAR), set while that is allocated. Any process
    // that maps a doorbell page can check it there.
    static constexpr size_t ledger_page = 257;
    static constexpr size_t page_count = 258;
    static constexpr size_t blueflame_size = 512;  // Two halves, which are written in turn.

    static size_t page_size();
    uint8_t* page(size_t index) const { return registers.data() + index * page_size(); }

    const CardType& card;
    const Mapping& registers;
    Clock& clock;
    Chance& chance;
    bool has_methods;  // Whether the kernel takes ioctls on the uverbs node.
};

// The part of each command that belongs to mlx4_ib or mlx5_ib. One serves one context.
class Driver {
public:
    explicit Driver(const Hardware& hardware) : hardware_(hardware) {}
    virtual ~Driver() = default;

    // Allocates the context. It takes and returns the driver-specific part of the command.
    virtual std::vector<uint8_t> open(Bytes request) = 0;
    virtual void describe(Command& command, ib_uverbs_ex_query_device_resp& device) const = 0;
    // The register pages that the context was given, the clock's included.
    virtual size_t page_count() const = 0;
    // Completion queues are armed through this many doorbell pages, from the first.
    virtual size_t arming_page_count() const { return 1; }

    // Describes the context to a process that imports it (ibv_import_device).
    virtual void describe_context(const Method& /*method*/) const { throw Refusal{EOPNOTSUPP}; }
    // Returns false if the method is not the driver's.
    virtual bool invoke(const Method& /*method*/) { return false; }

    virtual std::unique_ptr<CompletionQueue> create_cq(Command& command, uint32_t entries) = 0;

    // The caller has already set the PD, CQs and table that each new object refers to.
    virtual void create_qp(Command& command, uint32_t flags, Qp& qp) = 0;
    virtual void create_rss_qp(Command& command, Qp& qp) = 0;
    virtual void modify_rss_qp(Qp& qp, ibv_qp_state next, unsigned port) = 0;
    virtual void destroy_rss_qp(Qp& /*qp*/) {}

    virtual void create_wq(Command& command, const ib_uverbs_ex_create_wq& request, Wq& wq) = 0;
    virtual void modify_wq(Wq& wq, const ib_uverbs_ex_modify_wq& request) = 0;
    virtual void check_table(const Table& table) const = 0;

    virtual std::vector<Rule> translate(const FlowRequest& request, Qp& qp,
                                        const Interface& interface) const = 0;

    std::vector<Doorbell>& doorbells() { return doorbells_; }

protected:
    // Queue numbers are unique in the process, so that one port's cannot be mistaken for another's.
    static uint32_t take_numbers(uint32_t count);
    // Locks a ring's pages. Throws Refusal if the ring is not in the program's memory.
    static Ring pin(Ring ring);
    void attach_sends(Qp& qp, std::unique_ptr<SendQueue> queue, Doorbell& doorbell);

    Hardware hardware_;
    std::vector<Doorbell> doorbells_;
};

// Where a write to each half of a BlueFlame register leaves the queue's number.
std::vector<uint32_t*> blueflame_words(uint8_t* blueflame);

// Throws Refusal with EFAULT unless the program itself may read the whole range and, if `write` is
// set, write it. Linux 6.1 pins every page as if for writing, so read-only memory must be private.
void require_accessible(Range range, bool write);

// Counts the pages against the locked-memory limit for as long as the result lives.
std::shared_ptr<void> lock_pages(Range range);

// The register page that an mmap at this page offset gets. Both throw Refusal.
size_t mlx4_page_at(size_t offset);
size_t mlx5_page_at(size_t offset, int register_file);

QueueState queue_state(ibv_wq_state state);

std::unique_ptr<Driver> make_mlx4_driver(const Hardware& hardware);
std::unique_ptr<Driver> make_mlx5_driver(const Hardware& hardware);

}  // namespace mlxq::sim
