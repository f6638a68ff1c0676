#pragma once

#include <rdma/ib_user_ioctl_cmds.h>

#include "kernel/driver.h"

namespace mlxq::sim {

// An open uverbs node: the commands written to it, the objects that they made, and its share of
// the card's work. The descriptor is a memfd, whose pages are the card's registers.
class Context {
public:
    // `ports` are the function's own, and `rules` has an entry for each port of the machine.
    Context(unsigned function, std::span<Port> ports, std::span<RuleTables> rules, Chance& chance);

    // A descriptor for the program.
    int share() const { return memory_.duplicate().release(); }

    // Whether a descriptor, however it reached this process, is some context's.
    static bool is_register_file(int descriptor);
    // Translates the offset of an mmap of the uverbs node to an offset in that file. Throws
    // Refusal.
    static off_t translate_mapping(int descriptor, off_t offset, size_t length, int protection);

    // Throws Refusal.
    void execute(Bytes written);
    void invoke(const Method& method);

    // Called for each event file descriptor that a command gives the program.
    std::function<void(int descriptor, std::shared_ptr<EventFile>)> on_event_file;
    void close_channel(int descriptor);
    void close();

    void unmapped(Range range);
    void announce_link(unsigned port, bool up) const;
    // Marks the context as failed or removed, if such a fault has struck since it was opened.
    void follow_faults();
    // With `trapped`, the program has been stopped right after a write.
    void poll_doorbells(bool trapped = false);
    bool is_working() const { return health_ == Health::working; }

    // A round of work is: send, then the ports receive, then finish.
    unsigned send(unsigned budget);
    bool sending() const;
    void finish();
    void check_nothing_unrung(bool only_trapped_queues = false) const;

private:
    static constexpr uint32_t completion_vectors = 8;
    static constexpr uint64_t core_support = IB_UVERBS_CORE_SUPPORT_OPTIONAL_MR_ACCESS;
    static constexpr uint32_t max_cq_entries = 1U << 22;

    enum class Health : uint8_t { working, failed, removed };

    using Handler = void (Context::*)(Command&);
    static Handler handler_for(const Command& command);

    Port& port(unsigned number) const;
    void admit(const CommandKind& command) const;
    void allocate_registers() const;
    int open_event_file(std::shared_ptr<EventFile>& file) const;
    int open_async_events();
    template <typename Visit>
    void for_each_event_file(Visit visit) const;
    void post_event(ibv_event_type type, unsigned port_number = 0) const;
    uint64_t failures() const;
    uint64_t removals() const;
    void disassociate();

    // device_commands.cpp
    std::vector<uint8_t> allocate(Bytes driver_request);
    void get_context(Command& command);
    void get_context(const Method& method);
    void query_device(Command& command);
    void query_port(Command& command);
    void alloc_pd(Command& command);
    void dealloc_pd(Command& command);
    void reg_mr(Command& command);
    void dereg_mr(Command& command);
    void create_flow(Command& command);
    void destroy_flow(Command& command);

    // flow_methods.cpp
    bool invoke_flow_method(const Method& method);
    void create_matcher(const Method& method);
    void destroy_matcher(const Method& method);
    void create_matcher_flow(const Method& method);
    void create_counters(const Method& method);
    void destroy_counters(const Method& method);
    void read_counters(const Method& method);
    std::shared_ptr<VerbsCounters> bind_counters(const FlowRequest& request, Bytes driver_request);

    // queue_commands.cpp
    void create_channel(Command& command);
    void create_cq(Command& command);
    void destroy_cq(Command& command);
    void create_qp(Command& command);
    void query_qp(Command& command);
    void modify_qp(Command& command);
    void destroy_qp(Command& command);
    void create_wq(Command& command);
    void modify_wq(Command& command);
    void destroy_wq(Command& command);
    void create_table(Command& command);
    void destroy_table(Command& command);

    unsigned function_;
    std::span<Port> ports_;
    std::span<RuleTables> rules_;
    CardType card_;
    Health health_ = Health::working;
    uint64_t failures_at_open_;
    uint64_t removals_at_open_;
    File memory_;
    Mapping registers_;
    Clock clock_;
    Hardware hardware_;
    std::unique_ptr<Driver> driver_;
    bool is_allocated_ = false;
    // One for the process that opened the context, and one for each import of it.
    std::vector<std::weak_ptr<EventFile>> event_files_;
    std::map<int, std::shared_ptr<EventFile>> channels_;
    Handles<ProtectionDomain, Object::pd> pds_;
    Handles<Mr, Object::mr> mrs_;
    Handles<Cq, Object::cq> cqs_;
    Handles<Wq, Object::wq> wqs_;
    Handles<Table, Object::table> tables_;
    Handles<Qp, Object::qp> qps_;
    Handles<Matcher, Object::matcher> matchers_;
    Handles<VerbsCounters, Object::counters> counters_;
    Handles<Flow, Object::flow> flows_;
};

}  // namespace mlxq::sim
