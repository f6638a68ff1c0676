#include "kernel/command.h"

namespace mlxq::sim {

std::span<const CommandKind> command_kinds() {
    static constexpr std::array<CommandKind, 26> kinds{{
        {IB_USER_VERBS_CMD_GET_CONTEXT, "get_context"},
        {IB_USER_VERBS_CMD_QUERY_DEVICE, "query_device"},
        {IB_USER_VERBS_CMD_QUERY_PORT, "query_port"},
        {IB_USER_VERBS_CMD_ALLOC_PD, "alloc_pd"},
        {IB_USER_VERBS_CMD_DEALLOC_PD, "dealloc_pd"},
        {IB_USER_VERBS_CMD_REG_MR, "reg_mr"},
        {IB_USER_VERBS_CMD_DEREG_MR, "dereg_mr"},
        {IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, "create_comp_channel"},
        {IB_USER_VERBS_CMD_CREATE_CQ, "create_cq"},
        {IB_USER_VERBS_CMD_DESTROY_CQ, "destroy_cq"},
        {IB_USER_VERBS_CMD_CREATE_QP, "create_qp"},
        {IB_USER_VERBS_CMD_QUERY_QP, "query_qp"},
        {IB_USER_VERBS_CMD_MODIFY_QP, "modify_qp"},
        {IB_USER_VERBS_CMD_DESTROY_QP, "destroy_qp"},
        {IB_USER_VERBS_EX_CMD_CREATE_FLOW, "create_flow"},
        {IB_USER_VERBS_EX_CMD_DESTROY_FLOW, "destroy_flow"},
        {IB_USER_VERBS_EX_CMD_CREATE_WQ, "create_wq"},
        {IB_USER_VERBS_EX_CMD_MODIFY_WQ, "modify_wq"},
        {IB_USER_VERBS_EX_CMD_DESTROY_WQ, "destroy_wq"},
        {IB_USER_VERBS_EX_CMD_CREATE_RWQ_IND_TBL, "create_rwq_ind_tbl"},
        {IB_USER_VERBS_EX_CMD_DESTROY_RWQ_IND_TBL, "destroy_rwq_ind_tbl"},
        {method_create_matcher, "create_matcher"},
        {method_destroy_matcher, "destroy_matcher"},
        {method_create_counters, "create_counters"},
        {method_destroy_counters, "destroy_counters"},
        {method_read_counters, "read_counters"},
    }};
    return kinds;
}

const CommandKind& command_kind(uint32_t number) {
    const auto kinds = command_kinds();
    const auto known = std::ranges::find(kinds, number, &CommandKind::number);
    require(known != kinds.end(), EOPNOTSUPP);
    return *known;
}

Command::Command(Bytes written) {
    require(written.size() >= sizeof(ib_uverbs_cmd_hdr));
    const auto header = load<ib_uverbs_cmd_hdr>(written.data());
    const Bytes body = written.subspan(sizeof header);
    kind_ = &command_kind(header.command & IB_USER_VERBS_CMD_COMMAND_MASK);
    extended_ = (header.command & IB_USER_VERBS_CMD_FLAG_EXTENDED) != 0;
    if (!extended_) {
        require(header.in_words * size_t{4} == written.size());
        core_ = body;
        core_room_ = header.out_words * size_t{4};
        response_ = core_room_ != 0 ? load_prefix<uint8_t*>(body) : nullptr;
        return;
    }
    const auto more = load_prefix<ib_uverbs_ex_cmd_hdr>(body);
    require(sizeof more + (header.in_words + more.provider_in_words) * size_t{8} == body.size());
    core_ = body.subspan(sizeof more, header.in_words * size_t{8});
    driver_ = body.subspan(sizeof more + core_.size());
    response_ = reinterpret_cast<uint8_t*>(more.response);
    core_room_ = header.out_words * size_t{8};
    driver_room_ = more.provider_out_words * size_t{8};
}

void Command::split_request(size_t core_size) {
    if (!extended_) {
        require(core_.size() >= core_size, ENOSPC);
        driver_ = core_.subspan(core_size);
    }
}

void Command::write_response(Bytes core) {
    require(response_ != nullptr, EFAULT);
    if (!extended_ && core_room_ > core.size()) {
        driver_room_ = core_room_ - core.size();
        core_room_ = core.size();
    }
    std::fill_n(response_, core_room_ + driver_room_, 0);
    std::copy_n(core.begin(), std::min(core.size(), core_room_), response_);
    std::copy_n(driver_response_.begin(), std::min(driver_response_.size(), driver_room_),
                response_ + core_room_);
}

}  // namespace mlxq::sim
