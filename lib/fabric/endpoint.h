#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <deque>
#include <optional>
#include <unordered_map>

#include "address_vector.h"
#include "completion_queue.h"
#include "counter.h"
#include "event_queue.h"
#include "port.h"

namespace mlxq::fabric {

// The arguments of any form of send or receive.
struct Transfer {
    uint64_t kind;  // FI_MSG or FI_TAGGED.
    std::span<const iovec> buffers;
    fi_addr_t address;
    void* context = nullptr;
    uint64_t tag = 0;
    uint64_t ignore = 0;
    std::optional<uint64_t> data = {};
    std::optional<uint64_t> flags = {};  // By default, the endpoint's flags apply.
};

// The arguments of any form of read, write or atomic.
struct Access {
    uint64_t kind;  // FI_RMA or FI_ATOMIC, with FI_READ if anything is fetched, or else FI_WRITE.
    fi_addr_t address;
    uint64_t offset;
    uint64_t key;
    void* context = nullptr;
    std::span<const iovec> operands = {};  // What a write sends.
    std::span<const iovec> results = {};   // What a read fills.
    std::span<const iovec> comparands = {};
    msg::Atomic atomic = {};
    std::optional<uint64_t> data = {};
    std::optional<uint64_t> flags = {};  // By default, the endpoint's flags apply.
    bool is_inject = false;              // Its success has no entry, whatever the flags.
};

// A reliable, connectionless endpoint: libfabric's face of one lib/msg endpoint.
class Endpoint : public Object<Endpoint, fid_ep> {
public:
    Endpoint(Domain& domain, const fi_info& info, void* context);
    ~Endpoint();

    int bind(fid_t other, uint64_t flags);
    int control(int command, void* argument);

    ssize_t send(const Transfer& transfer);
    ssize_t inject(const Transfer& transfer);
    ssize_t receive(const Transfer& transfer);
    ssize_t access(const Access& access);

    // With the domain's lock held.
    bool progress() { return port_->progress(); }
    void add_peer(fi_addr_t address, const std::string& name);
    void remove_peer(fi_addr_t address);

private:
    // The state of one direction: sending or receiving.
    struct Side {
        uint64_t direction;
        uint64_t default_flags;
        std::optional<Use<CompletionQueue>> queue = {};
        bool is_selective = false;
        bool is_ready = false;
    };

    // It is pending, unless it is on the free list.
    struct Operation {
        msg::Ticket ticket{};
        void* context = nullptr;
        uint64_t flags = 0;  // The flags for its completion.
        bool reports_success = false;
        bool discards = false;
        char* shared_buffer = nullptr;  // For FI_MULTI_RECV.
        std::vector<char> copy;         // For FI_INJECT.
        Operation* next_free = nullptr;
    };

    struct Peer {
        fi_addr_t address = FI_ADDR_NOTAVAIL;
        bool failure_is_told = false;
        unsigned addresses = 0;  // Its business card and its socket may both be in the vector.
    };

    int bind_queue(CompletionQueue& queue, uint64_t flags);
    int bind_counter(Counter& counter, uint64_t flags);
    int get_option(int level, int name, void* value, size_t* size);
    int set_option(int level, int name, const void* value, size_t size);
    int enable();
    int exchange_default_flags(uint64_t& flags, bool to_set);
    int get_name(void* name, size_t* room);
    ssize_t cancel(void* context);

    // any_peer if there is no such address.
    msg::PeerId peer_at(fi_addr_t address) const {
        return address < peer_ids_.size() ? peer_ids_[address] : msg::any_peer;
    }
    // Returns 0 once `peer_at` has the address, and otherwise the error for the caller to return.
    // A receive takes a peer whose messages wait, though it may have gone. A send needs a live one.
    int reach(fi_addr_t address, bool for_receive = false) {
        return peer_at(address) != msg::any_peer ? 0 : seek(address, for_receive);
    }
    int seek(fi_addr_t address, bool for_receive);
    void connect_address(fi_addr_t address, const std::string& business_card);
    fi_addr_t address_of(msg::PeerId peer) const;
    // `kind` is the flags for its completion, and `flags` are those of the call.
    Operation& start(uint64_t kind, void* context, uint64_t flags);
    void count(uint64_t kind, bool succeeded);
    msg::Callback finisher(Operation& operation);
    void finish(Operation& operation, const msg::Completion& completion);
    CompletionQueue::Entry& report(CompletionQueue& queue, void* context, uint64_t flags,
                                   const msg::Envelope& envelope) const;
    int error_for(msg::PeerId peer, msg::Status status);
    // Serves FI_PEEK. Returns 0 or FI_ENOMSG, and queues a completion for either. If the source has
    // failed, it returns that error instead.
    int peek(const Transfer& transfer, const msg::Pattern& pattern, uint64_t flags);
    void receive_claimed(const Transfer& transfer, msg::Claim claim, uint64_t flags);
    ssize_t receive_many(const Transfer& transfer, const msg::Pattern& pattern, uint64_t flags);
    int check(const Access& access, uint64_t flags);
    void report_write(const msg::Completion& write);

    Use<Domain> domain_;
    uint64_t caps_;
    Side sending_;
    Side receiving_;
    static constexpr std::array<uint64_t, 4> counted{FI_SEND, FI_RECV, FI_READ, FI_WRITE};
    std::array<std::optional<Use<Counter>>, counted.size()> counters_;
    size_t min_multi_recv_ = 64;
    size_t pending_accesses_ = 0;
    std::optional<Use<AddressVector>> addresses_;
    std::optional<Use<EventQueue>> events_;
    bool is_enabled_ = false;
    std::vector<msg::PeerId> peer_ids_;  // By address.
    std::vector<Peer> peers_;            // By id.
    std::deque<Operation> operations_;
    Operation* free_ = nullptr;
    size_t last_cancelled_ = 0;
    std::unordered_map<void*, msg::Claim> claims_;  // By context.
    Port port_;
};

// A list of one buffer, which lasts to the end of the call that it is written in.
inline std::array<iovec, 1> one(const void* buffer, size_t size) {
    return {{{const_cast<void*>(buffer), size}}};
}

inline std::optional<uint64_t> data_if(uint64_t flags, uint64_t data) {
    return (flags & FI_REMOTE_CQ_DATA) != 0 ? std::optional(data) : std::nullopt;
}

// In transfers.cpp, for FI_INJECT.
bool can_inject(std::span<const iovec> buffers);
// Adds the buffers' contents to the end of `copy`, and returns their size.
size_t gather(std::span<const iovec> buffers, std::vector<char>& copy);

// In calls.cpp and access_calls.cpp.
void install_transfer_calls(fid_ep& endpoint);
void install_access_calls(fid_ep& endpoint);
int query_atomic(fid_domain* domain, fi_datatype type, fi_op op, fi_atomic_attr* attributes,
                 uint64_t flags);

}  // namespace mlxq::fabric
