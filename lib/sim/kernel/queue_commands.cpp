// The commands for completion queues, queue pairs, work queues and their tables.
#include <bit>

#include "kernel/context.h"
#include "shapes.h"

namespace mlxq::sim {
namespace {

// A plain request is a response pointer followed by a prefix of the extended request.
template <typename Extended, typename Plain>
Extended request_in_either_form(Command& command) {
    if (command.extended()) {
        return command.request<Extended>();
    }
    const auto plain = command.request<Plain>();
    return load_prefix<Extended>(bytes_of(plain).subspan(sizeof plain.response));
}

// A raw packet QP's rows of the kernel's qp_state_table.
bool is_valid_move(ibv_qp_state from, ibv_qp_state to, uint32_t attributes) {
    attributes &= ~uint32_t{IBV_QP_STATE};
    if (from == IBV_QPS_RESET && to == IBV_QPS_INIT) {
        return attributes == IBV_QP_PORT;
    }
    return attributes == 0 &&
           (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET) ||
            (from == IBV_QPS_INIT && (to == IBV_QPS_INIT || to == IBV_QPS_RTR)) ||
            ((from == IBV_QPS_RTR || from == IBV_QPS_RTS) && to == IBV_QPS_RTS));
}

const char* name_of(ibv_qp_state state) {
    return std::array{"reset", "init", "rtr", "rts", "sqd", "sqe", "error"}.at(state);
}

const char* name_of(ibv_wq_state state) {
    return std::array{"reset", "ready", "error"}.at(state);
}

// A QP's receive and send queues each become ready at a different QP state, but are reset or fail
// together.
template <typename Queue>
void follow_qp(Queue* queue, ibv_qp_state next, ibv_qp_state starts_at) {
    if (queue == nullptr) {
        return;
    }
    if (next == IBV_QPS_RESET) {
        queue->set_state(QueueState::reset);
    } else if (next == IBV_QPS_ERR) {
        queue->set_state(QueueState::error);
    } else if (next == starts_at && queue->state() == QueueState::reset) {
        queue->set_state(QueueState::ready);
    }
}

template <typename Response>
void copy_capacity(const ibv_qp_cap& capacity, Response& response) {
    response.max_send_wr = capacity.max_send_wr;
    response.max_recv_wr = capacity.max_recv_wr;
    response.max_send_sge = capacity.max_send_sge;
    response.max_recv_sge = capacity.max_recv_sge;
    response.max_inline_data = capacity.max_inline_data;
}

}  // namespace

void Context::create_channel(Command& command) {
    std::shared_ptr<EventFile> channel;
    const int descriptor = open_event_file(channel);
    channels_[descriptor] = std::move(channel);
    run().objects[Object::channel].add();
    command.respond(ib_uverbs_create_comp_channel_resp{static_cast<uint32_t>(descriptor)});
}

void Context::create_cq(Command& command) {
    const auto request =
        request_in_either_form<ib_uverbs_ex_create_cq, ib_uverbs_create_cq>(command);
    require(request.cqe != 0 && request.cqe < max_cq_entries &&
            request.comp_vector < completion_vectors);
    require(request.comp_channel < 0 || channels_.contains(request.comp_channel), EBADF);
    const bool ignores_overrun = (request.flags & IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN) != 0;
    require(!ignores_overrun || !card_.is_mlx4());
    note_shape("{} create_cq flags={:#x}", card_.driver(), request.flags);
    note_shape("{} create_cq channel={}", card_.driver(), request.comp_channel >= 0);
    const uint32_t entries = std::bit_ceil(request.cqe + 1);

    auto cq = std::make_shared<Cq>();
    cq->queue = driver_->create_cq(command, entries);
    cq->user_handle = request.user_handle;
    if (ignores_overrun) {
        cq->queue->ignore_overrun();
    }
    if (request.comp_channel >= 0) {
        cq->channel = channels_.at(request.comp_channel);
        cq->queue->send_events_to([&self = *cq] {
            self.events_posted += self.channel->post(bytes_of(self.user_handle)) ? 1 : 0;
        });
        cq->queue->watch_arm_word();
    }
    ib_uverbs_ex_create_cq_resp response{};
    response.base.cq_handle = cqs_.add(std::move(cq));
    response.base.cqe = entries - 1;
    command.respond_in_kind(response);
}

void Context::destroy_cq(Command& command) {
    const auto cq = cqs_.remove(command.request<ib_uverbs_destroy_cq>().cq_handle);
    // libibverbs waits until the program has acknowledged as many events as it has read.
    const unsigned unread = cq->channel ? cq->channel->withdraw(cq->user_handle) : 0;
    command.respond(ib_uverbs_destroy_cq_resp{cq->events_posted - unread, 0});
}

void Context::create_qp(Command& command) {
    const auto request =
        request_in_either_form<ib_uverbs_ex_create_qp, ib_uverbs_create_qp>(command);
    require(request.qp_type == IBV_QPT_RAW_PACKET && request.is_srq == 0, EOPNOTSUPP);
    require(!run().faults.active(Fault::no_net_raw), EPERM);
    note_shape("{} create_qp create_flags={:#x}", card_.driver(), request.create_flags);
    auto qp = std::make_shared<Qp>();
    qp->pd = pds_.at(request.pd_handle);
    qp->capacity = {request.max_send_wr, request.max_recv_wr, request.max_send_sge,
                    request.max_recv_sge, request.max_inline_data};
    if ((request.comp_mask & IB_UVERBS_CREATE_QP_MASK_IND_TABLE) != 0) {
        require((request.max_send_wr | request.max_recv_wr | request.max_recv_sge |
                 request.create_flags) == 0);
        qp->table = tables_.at(request.rwq_ind_tbl_handle);
        for (const auto& wq : qp->table->wqs) {
            qp->receiver.queues.push_back(wq->queue.get());
        }
        driver_->create_rss_qp(command, *qp);
    } else {
        qp->send_cq = cqs_.at(request.send_cq_handle);
        qp->receive_cq = cqs_.at(request.recv_cq_handle);
        driver_->create_qp(command, request.create_flags, *qp);
        if (qp->receives) {
            qp->receiver.queues = {qp->receives.get()};
            qp->receiver.ready = true;
        }
    }
    ib_uverbs_ex_create_qp_resp response{};
    copy_capacity(qp->capacity, response.base);
    response.base.qpn = qp->number;
    response.base.qp_handle = qps_.add(std::move(qp));
    command.respond_in_kind(response);
}

void Context::query_qp(Command& command) {
    const Qp& qp = *qps_.at(command.request<ib_uverbs_query_qp>().qp_handle);
    // mlx5_ib does not report a failed send queue if the QP has no receive queue.
    const bool sends_failed = qp.state == IBV_QPS_RTS && qp.sends && qp.receives &&
                              qp.sends->state() == QueueState::error;
    ib_uverbs_query_qp_resp response{};
    copy_capacity(qp.capacity, response);
    response.qp_state = response.cur_qp_state = sends_failed ? IBV_QPS_SQE : qp.state;
    response.port_num = qp.port;
    command.respond(response);
}

void Context::modify_qp(Command& command) {
    require(!command.extended(), EOPNOTSUPP);  // The extended form only adds a rate limit.
    const auto request = command.request<ib_uverbs_modify_qp>();
    Qp& qp = *qps_.at(request.qp_handle);
    const auto next = (request.attr_mask & IBV_QP_STATE) != 0
                          ? static_cast<ibv_qp_state>(request.qp_state)
                          : qp.state;
    require(is_valid_move(qp.state, next, request.attr_mask));
    // The firmware refuses the transition if the queue has gone into error by itself.
    require(next != IBV_QPS_RTS || !qp.sends || qp.sends->state() != QueueState::error);
    note_shape("{} modify_qp state={}>{}", card_.driver(), name_of(qp.state), name_of(next));
    const unsigned port_number =
        (request.attr_mask & IBV_QP_PORT) != 0 ? request.port_num : qp.port;
    if (next == IBV_QPS_INIT) {
        Port& chosen = port(port_number);
        if (qp.sends) {
            qp.sends->bind(chosen);
        }
    }
    if (qp.table) {
        driver_->modify_rss_qp(qp, next, port_number);
    }
    if (qp.sends && (next == IBV_QPS_RESET || next == IBV_QPS_ERR)) {
        qp.sends->check_nothing_unrung();
    }
    follow_qp(qp.receives.get(), next, card_.is_mlx4() ? IBV_QPS_RTR : IBV_QPS_INIT);
    follow_qp(qp.sends.get(), next, IBV_QPS_RTS);
    qp.state = next;
    qp.port = port_number;
}

void Context::destroy_qp(Command& command) {
    const auto qp = qps_.remove(command.request<ib_uverbs_destroy_qp>().qp_handle);
    if (qp->sends && is_working()) {
        qp->sends->check_nothing_unrung();
    }
    if (qp->table) {
        driver_->destroy_rss_qp(*qp);
    }
    command.respond(ib_uverbs_destroy_qp_resp{});
}

void Context::create_wq(Command& command) {
    const auto request = command.request<ib_uverbs_ex_create_wq>();
    require(request.wq_type == IBV_WQT_RQ, EOPNOTSUPP);
    note_shape("{} create_wq create_flags={:#x}", card_.driver(), request.create_flags);
    note_shape("{} create_wq scatter={}", card_.driver(), request.max_sge > 1);
    auto wq = std::make_shared<Wq>();
    wq->pd = pds_.at(request.pd_handle);
    wq->cq = cqs_.at(request.cq_handle);
    driver_->create_wq(command, request, *wq);
    wq->queue->options = {(request.create_flags & IBV_WQ_FLAGS_CVLAN_STRIPPING) != 0,
                          (request.create_flags & IBV_WQ_FLAGS_SCATTER_FCS) != 0,
                          (request.create_flags & IBV_WQ_FLAGS_PCI_WRITE_END_PADDING) != 0};
    ib_uverbs_ex_create_wq_resp response{};
    response.max_wr = request.max_wr;
    response.max_sge = request.max_sge;
    response.wqn = wq->queue->number();
    response.wq_handle = wqs_.add(std::move(wq));
    command.respond(response);
}

void Context::modify_wq(Command& command) {
    auto request = command.request<ib_uverbs_ex_modify_wq>();
    Wq& wq = *wqs_.at(request.wq_handle);
    if ((request.attr_mask & IBV_WQ_ATTR_CURR_STATE) == 0) {
        request.curr_wq_state = wq.state;
    }
    if ((request.attr_mask & IBV_WQ_ATTR_STATE) == 0) {
        request.wq_state = request.curr_wq_state;
    }
    require(request.attr_mask != 0 && request.curr_wq_state <= IBV_WQS_ERR &&
            request.wq_state <= IBV_WQS_ERR);
    driver_->modify_wq(wq, request);
    const auto next = static_cast<ibv_wq_state>(request.wq_state);
    note_shape("{} modify_wq state={}>{}", card_.driver(), name_of(wq.state), name_of(next));
    note_shape("{} modify_wq flags_mask={:#x}", card_.driver(), request.flags_mask);
    wq.state = next;
}

void Context::destroy_wq(Command& command) {
    const auto wq = wqs_.remove(command.request<ib_uverbs_ex_destroy_wq>().wq_handle);
    if (wq->range) {
        wq->range->closed = true;
    }
    command.respond(ib_uverbs_ex_destroy_wq_resp{});
}

void Context::create_table(Command& command) {
    const auto request = command.request<ib_uverbs_ex_create_rwq_ind_table>();
    const Bytes handles = command.after<ib_uverbs_ex_create_rwq_ind_table>();
    require(request.log_ind_tbl_size <= IB_USER_VERBS_MAX_LOG_IND_TBL_SIZE &&
            sizeof(uint32_t) << request.log_ind_tbl_size <= handles.size());
    auto table = std::make_shared<Table>();
    for (size_t index = 0; index < 1U << request.log_ind_tbl_size; ++index) {
        table->wqs.push_back(wqs_.at(load<uint32_t>(&handles[index * sizeof(uint32_t)])));
    }
    driver_->check_table(*table);
    ib_uverbs_ex_create_rwq_ind_table_resp response{};
    response.ind_tbl_num = response.ind_tbl_handle = tables_.add(std::move(table));
    command.respond(response);
}

void Context::destroy_table(Command& command) {
    tables_.remove(command.request<ib_uverbs_ex_destroy_rwq_ind_table>().ind_tbl_handle);
}

}  // namespace mlxq::sim
