#include "kernel/context.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shapes.h"

namespace mlxq::sim {
namespace {

// In the first doorbell page, on both families.
constexpr size_t arm_register_offset = 0x20;

constexpr const char* register_file_name = "mlxq-sim-uverbs";

// Until the context is allocated, it has only the clock's page.
File make_register_file() {
    File file(memfd_create(register_file_name, MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create");
    file.resize(Hardware::page_size());
    return file;
}

CardType card_as_staged(unsigned port) {
    CardType card = run().card();
    card.has_options = !run().faults.active(Fault::no_capabilities, port);
    return card;
}

}  // namespace

Context::Context(unsigned function, std::span<Port> ports, Chance& chance)
    : function_(function),
      ports_(ports),
      card_(card_as_staged(ports.front().index())),
      failures_at_open_(failures()),
      removals_at_open_(removals()),
      memory_(make_register_file()),
      registers_(memory_, Hardware::page_count * Hardware::page_size()),
      clock_(card_.clock_khz(), registers_.data()) {
    if (run().faults.active(Fault::fatal, ports.front().index())) {
        health_ = Health::failed;
    }
    const Hardware hardware{card_, registers_, clock_, chance};
    arm_register_ = reinterpret_cast<uint64_t*>(hardware.page(Hardware::first_doorbell_page) +
                                                arm_register_offset);
    driver_ = card_.is_mlx4() ? make_mlx4_driver(hardware) : make_mlx5_driver(hardware);
}

Context::Handler Context::handler_for(const Command& command) {
    static const auto& handlers = *new std::map<uint32_t, Handler>{
        {IB_USER_VERBS_CMD_GET_CONTEXT, &Context::get_context},
        {IB_USER_VERBS_CMD_QUERY_DEVICE, &Context::query_device},
        {IB_USER_VERBS_CMD_QUERY_PORT, &Context::query_port},
        {IB_USER_VERBS_CMD_ALLOC_PD, &Context::alloc_pd},
        {IB_USER_VERBS_CMD_DEALLOC_PD, &Context::dealloc_pd},
        {IB_USER_VERBS_CMD_REG_MR, &Context::reg_mr},
        {IB_USER_VERBS_CMD_DEREG_MR, &Context::dereg_mr},
        {IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, &Context::create_channel},
        {IB_USER_VERBS_CMD_CREATE_CQ, &Context::create_cq},
        {IB_USER_VERBS_CMD_DESTROY_CQ, &Context::destroy_cq},
        {IB_USER_VERBS_CMD_CREATE_QP, &Context::create_qp},
        {IB_USER_VERBS_CMD_QUERY_QP, &Context::query_qp},
        {IB_USER_VERBS_CMD_MODIFY_QP, &Context::modify_qp},
        {IB_USER_VERBS_CMD_DESTROY_QP, &Context::destroy_qp},
        {IB_USER_VERBS_EX_CMD_CREATE_FLOW, &Context::create_flow},
        {IB_USER_VERBS_EX_CMD_DESTROY_FLOW, &Context::destroy_flow},
        {IB_USER_VERBS_EX_CMD_CREATE_WQ, &Context::create_wq},
        {IB_USER_VERBS_EX_CMD_MODIFY_WQ, &Context::modify_wq},
        {IB_USER_VERBS_EX_CMD_DESTROY_WQ, &Context::destroy_wq},
        {IB_USER_VERBS_EX_CMD_CREATE_RWQ_IND_TBL, &Context::create_table},
        {IB_USER_VERBS_EX_CMD_DESTROY_RWQ_IND_TBL, &Context::destroy_table},
    };  // Never freed: programs close devices from their own exit handlers.
    return handlers.at(command.kind().number);
}

void Context::execute(Bytes written) {
    Command command(written);
    const Handler handler = handler_for(command);
    check_allowed(command.kind());
    require((events_ != nullptr) != (handler == &Context::get_context));
    note_shape("{} {}", card_.driver(), command.kind().name);
    clock_.catch_up();
    poll_doorbells();
    (this->*handler)(command);
}

// Once the firmware has failed, the kernel pretends that teardown works, so that it can unload.
void Context::check_allowed(const CommandKind& command) const {
    run().commands.add();
    require(is_working() || (health_ == Health::failed && command.is_teardown()), EIO);
    const int staged = run().faults.command_error(command.name, command.is_teardown());
    require(staged == 0, staged);
}

void Context::allocate_registers() const {
    memory_.resize(driver_->page_count() * Hardware::page_size());
    // A command that another process writes to its copy then fails, and spoils no register.
    lseek(memory_.get(), 0, SEEK_END);
    fcntl(memory_.get(), F_ADD_SEALS, F_SEAL_GROW);
}

bool Context::is_register_file(int descriptor) {
    std::array<char, 64> target{};
    return readlink(fmt::format("/proc/self/fd/{}", descriptor).c_str(), target.data(),
                    target.size() - 1) > 0 &&
           target.data() == fmt::format("/memfd:{} (deleted)", register_file_name);
}

off_t Context::translate_mapping(int descriptor, off_t offset, size_t length, int protection) {
    const size_t page_size = Hardware::page_size();
    require(length == page_size && offset % page_size == 0);
    const size_t page = (run().card().is_mlx4() ? mlx4_page_at : mlx5_page_at)(offset / page_size);
    require(page < File(fcntl(descriptor, F_DUPFD_CLOEXEC, 0), "dup").size() / page_size);
    require(page != Hardware::clock_page || (protection & PROT_WRITE) == 0, EPERM);
    return static_cast<off_t>(page * page_size);
}

void Context::close_channel(int descriptor) {
    run().objects[Object::channel].add(-static_cast<int64_t>(channels_.erase(descriptor)));
}

void Context::close() {
    poll_doorbells();
    check_nothing_unrung();
    if (events_) {
        run().objects[Object::context].add(-1);
    }
}

Port& Context::port(unsigned number) const {
    require(number >= 1 && number <= ports_.size());
    return ports_[number - 1];
}

void Context::unmapped(Range range) {
    pds_.for_each([&](ProtectionDomain& pd) { pd.unmapped(range); });
    cqs_.for_each([&](Cq& cq) { cq.queue->ring().unmapped(range); });
    wqs_.for_each([&](Wq& wq) { wq.queue->ring().unmapped(range); });
    qps_.for_each([&](Qp& qp) {
        for (WorkQueue* queue : std::array<WorkQueue*, 2>{qp.sends.get(), qp.receives.get()}) {
            if (queue != nullptr) {
                queue->ring().unmapped(range);
            }
        }
    });
}

void Context::announce_link(unsigned port, bool up) const {
    const unsigned position = port - ports_.front().index();
    if (is_working() && position < ports_.size()) {
        post_event(up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR, position + 1);
    }
}

void Context::post_event(ibv_event_type type, unsigned port_number) const {
    if (events_) {
        events_->post(bytes_of(ib_uverbs_async_event_desc{port_number, type, 0}));
    }
}

uint64_t Context::failures() const {
    return run().faults.strike_count(Fault::fatal, ports_.front().index());
}

uint64_t Context::removals() const {
    uint64_t count = 0;
    for (const Fault fault : {Fault::remove, Fault::unbound, Fault::vfio, Fault::no_uverbs,
                              Fault::no_ib_driver, Fault::bond}) {
        count += run().faults.strike_count(fault, ports_.front().index());
    }
    return count;
}

void Context::follow_faults() {
    if (is_working() && failures() != failures_at_open_) {
        health_ = Health::failed;
        post_event(IBV_EVENT_DEVICE_FATAL);
        flows_.for_each([](Flow& flow) { flow.withdraw(); });
    }
    if (health_ != Health::removed && removals() != removals_at_open_) {
        health_ = Health::removed;
        disassociate();
    }
}

// The kernel destroys the objects itself, and leaves the program only its descriptors to close.
void Context::disassociate() {
    post_event(IBV_EVENT_DEVICE_FATAL);
    if (events_) {
        events_->hang_up();
    }
    for (const auto& [descriptor, channel] : channels_) {
        channel->hang_up();
    }
    flows_.clear();
    qps_.clear();
    tables_.clear();
    wqs_.clear();
    cqs_.clear();
    mrs_.clear();
    pds_.clear();
}

void Context::poll_doorbells(bool trapped) {
    if (!events_ || !is_working()) {
        return;
    }
    for (Doorbell& doorbell : driver_->doorbells()) {
        doorbell.poll(trapped);
    }
    if (__atomic_load_n(arm_register_, __ATOMIC_RELAXED) != 0) {
        __atomic_exchange_n(arm_register_, 0, __ATOMIC_ACQ_REL);
        cqs_.for_each([](Cq& cq) { cq.queue->read_arm_record(); });
    }
}

unsigned Context::send(unsigned budget) {
    if (!is_working()) {
        return 0;
    }
    clock_.catch_up();
    poll_doorbells();
    unsigned frames = 0;
    qps_.for_each([&](Qp& qp) { frames += qp.sends ? qp.sends->service(budget) : 0; });
    return frames;
}

bool Context::sending() const {
    bool any = false;
    qps_.for_each([&](Qp& qp) { any |= qp.sends && qp.sends->awake(); });
    return any && is_working();
}

void Context::finish() {
    if (!is_working()) {
        return;
    }
    wqs_.for_each([](Wq& wq) { wq.queue->flush(); });
    qps_.for_each([](Qp& qp) {
        if (qp.receives) {
            qp.receives->flush();
        }
    });
    cqs_.for_each([](Cq& cq) { cq.queue->finish(); });
}

void Context::check_nothing_unrung(bool only_trapped_queues) const {
    qps_.for_each([&](Qp& qp) {
        if (is_working() && qp.sends && (!only_trapped_queues || qp.sends->was_woken_exactly())) {
            qp.sends->check_nothing_unrung();
        }
    });
}

}  // namespace mlxq::sim
