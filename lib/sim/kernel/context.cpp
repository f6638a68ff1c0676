#include "kernel/context.h"

#include <sys/mman.h>

namespace mlxq::sim {
namespace {

// In the first doorbell page, on both families.
constexpr size_t arm_register_offset = 0x20;

File make_register_file() {
    File file(memfd_create("mlxq-sim-uverbs", MFD_CLOEXEC), "memfd_create");
    file.resize(Hardware::page_count * Hardware::page_size());
    return file;
}

}  // namespace

Context::Context(unsigned function, std::span<Port> ports, Chance& chance)
    : function_(function),
      ports_(ports),
      card_(run().card()),
      memory_(make_register_file()),
      registers_(memory_, memory_.size()),
      clock_(card_.clock_khz(), registers_.data()) {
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
    const auto found = handlers.find(command.number());
    require(found != handlers.end(), EOPNOTSUPP);
    return found->second;
}

void Context::execute(Bytes written) {
    Command command(written);
    const Handler handler = handler_for(command);
    require(events_.has_value() != (handler == &Context::get_context));
    clock_.catch_up();
    poll_doorbells();
    (this->*handler)(command);
}

off_t Context::translate_mapping(off_t offset, size_t length, int protection) const {
    const size_t page_size = Hardware::page_size();
    require(events_ && length == page_size && offset % page_size == 0);
    const size_t page = driver_->page_at(offset / page_size);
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
    if (events_ && position < ports_.size()) {
        const ib_uverbs_async_event_desc event{position + 1,
                                               up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR, 0};
        events_->post(bytes_of(event));
    }
}

void Context::poll_doorbells() {
    for (Doorbell& doorbell : driver_->doorbells()) {
        doorbell.poll();
    }
    if (__atomic_load_n(arm_register_, __ATOMIC_RELAXED) != 0) {
        __atomic_exchange_n(arm_register_, 0, __ATOMIC_ACQ_REL);
        cqs_.for_each([](Cq& cq) { cq.queue->read_arm_record(); });
    }
}

unsigned Context::send(unsigned budget) {
    clock_.catch_up();
    poll_doorbells();
    unsigned frames = 0;
    qps_.for_each([&](Qp& qp) { frames += qp.sends ? qp.sends->service(budget) : 0; });
    return frames;
}

bool Context::sending() const {
    bool any = false;
    qps_.for_each([&](Qp& qp) { any |= qp.sends && qp.sends->awake(); });
    return any;
}

void Context::finish() {
    wqs_.for_each([](Wq& wq) { wq.queue->flush(); });
    qps_.for_each([](Qp& qp) {
        if (qp.receives) {
            qp.receives->flush();
        }
    });
    cqs_.for_each([](Cq& cq) { cq.queue->finish(); });
}

void Context::check_nothing_unrung() const {
    qps_.for_each([](Qp& qp) {
        if (qp.sends) {
            qp.sends->check_nothing_unrung();
        }
    });
}

}  // namespace mlxq::sim
