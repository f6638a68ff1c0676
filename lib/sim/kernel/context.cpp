#include "kernel/context.h"

#include <fcntl.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shapes.h"

namespace mlxq::sim {
namespace {

// The offset of the CQ arming register in a doorbell page (UAR), on both families.
constexpr size_t arm_register_offset = 0x20;

constexpr const char* register_file_name = "mlxq-sim-uverbs";

// Until the context is allocated, it has only the clock's page.
File make_register_file() {
    File file(memfd_create(register_file_name, MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create");
    file.resize(Hardware::page_size());
    return file;
}

}  // namespace

Context::Context(unsigned function, std::span<Port> ports, std::span<RuleTables> rules,
                 Chance& chance)
    : function_(function),
      ports_(ports),
      rules_(rules),
      card_(run().card_as_staged(ports.front().index())),
      failures_at_open_(failures()),
      removals_at_open_(removals()),
      memory_(make_register_file()),
      registers_(memory_, Hardware::page_count * Hardware::page_size()),
      clock_(card_.clock_khz(), registers_.data()),
      hardware_{card_, registers_, clock_, chance, !run().faults.active(Fault::old_kernel)} {
    if (run().faults.active(Fault::fatal, ports.front().index())) {
        health_ = Health::failed;
    }
    driver_ = card_.is_mlx4() ? make_mlx4_driver(hardware_) : make_mlx5_driver(hardware_);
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
    };  // It is never freed, as programs close devices from their own exit handlers.
    return handlers.at(command.kind().number);
}

void Context::execute(Bytes written) {
    Command command(written);
    const Handler handler = handler_for(command);
    admit(command.kind());
    clock_.catch_up();
    poll_doorbells();
    (this->*handler)(command);
}

// Only the ioctl methods that have no write() command are implemented. libibverbs falls back to
// write() for the others.
void Context::invoke(const Method& method) {
    require(hardware_.has_methods, ENOTTY);
    require(health_ != Health::removed, EIO);
    if (method.is(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT)) {
        get_context(method);
    } else if (method.is(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_CONTEXT)) {
        require(is_allocated_);
        method.respond(UVERBS_ATTR_QUERY_CONTEXT_NUM_COMP_VECTORS, completion_vectors);
        method.respond(UVERBS_ATTR_QUERY_CONTEXT_CORE_SUPPORT, core_support);
        driver_->describe_context(method);
    } else if (method.is(UVERBS_OBJECT_ASYNC_EVENT, UVERBS_METHOD_ASYNC_EVENT_ALLOC)) {
        require(is_allocated_);
        method.set_value(UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE, open_async_events());
    } else {
        require(driver_->invoke(method) || invoke_flow_method(method), EPROTONOSUPPORT);
    }
}

int Context::open_async_events() {
    std::shared_ptr<EventFile> file;
    const int descriptor = open_event_file(file);
    event_files_.push_back(file);
    return descriptor;
}

int Context::open_event_file(std::shared_ptr<EventFile>& file) const {
    file = std::make_shared<EventFile>();
    const int descriptor = file->share();
    on_event_file(descriptor, file);
    return descriptor;
}

template <typename Visit>
void Context::for_each_event_file(Visit visit) const {
    for (const auto& opened : event_files_) {
        if (const auto file = opened.lock()) {
            visit(*file);
        }
    }
}

// Once the firmware has failed, the kernel pretends that teardown works, so that it can unload.
void Context::admit(const CommandKind& command) const {
    run().commands.add();
    require(is_working() || (health_ == Health::failed && command.is_teardown()), EIO);
    const int staged = run().faults.command_error(command.name, command.is_teardown());
    require(staged == 0, staged);
    require(is_allocated_ != (command.number == IB_USER_VERBS_CMD_GET_CONTEXT));
    note_shape("{} {}", card_.driver(), command.name);
}

void Context::allocate_registers() const {
    memory_.resize(driver_->page_count() * Hardware::page_size());
    // Another process may have a copy of the descriptor, whose writes are not intercepted. With the
    // file sealed and its offset at the end, such a write fails and cannot overwrite a register.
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
    const size_t page = run().card().is_mlx4() ? mlx4_page_at(offset / page_size)
                                               : mlx5_page_at(offset / page_size, descriptor);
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
    if (is_allocated_) {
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
    const ib_uverbs_async_event_desc event{port_number, type, 0};
    for_each_event_file([&](const EventFile& file) { file.post(bytes_of(event)); });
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

// When a device is removed, the kernel destroys its objects. The program can then only close its
// file descriptors.
void Context::disassociate() {
    post_event(IBV_EVENT_DEVICE_FATAL);
    for_each_event_file([](const EventFile& file) { file.hang_up(); });
    for (const auto& [descriptor, channel] : channels_) {
        channel->hang_up();
    }
    flows_.clear();
    counters_.clear();
    matchers_.clear();
    qps_.clear();
    tables_.clear();
    wqs_.clear();
    cqs_.clear();
    mrs_.clear();
    pds_.clear();
}

void Context::poll_doorbells(bool trapped) {
    if (!is_allocated_ || !is_working()) {
        return;
    }
    for (Doorbell& doorbell : driver_->doorbells()) {
        doorbell.poll(trapped);
    }
    for (size_t page = 0; page < driver_->arming_page_count(); ++page) {
        auto* arm = reinterpret_cast<uint64_t*>(
            hardware_.page(Hardware::first_doorbell_page + page) + arm_register_offset);
        if (__atomic_load_n(arm, __ATOMIC_RELAXED) != 0) {
            __atomic_exchange_n(arm, 0, __ATOMIC_ACQ_REL);
            cqs_.for_each([](Cq& cq) { cq.queue->read_arm_word(); });
        }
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
    wqs_.for_each([](Wq& wq) { wq.queue->finish(); });
    qps_.for_each([](Qp& qp) {
        if (qp.receives) {
            qp.receives->finish();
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
