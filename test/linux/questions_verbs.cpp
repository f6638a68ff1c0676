// The questions about the device, its memory and its queues.
#include <sys/mman.h>

#include <array>

#include "questions.h"

#define SAY_FIELD(object, field) say(#object " " #field, fmt::format("{:#x}", +(object).field))

namespace {

constexpr std::array qp_states{"reset", "init", "rtr", "rts", "sqd", "sqe", "error", "unknown"};
constexpr std::array wq_states{"reset", "ready", "error"};

void ask_about_mrs(const Card& card) {
    // The pages are: writable, read-only, inaccessible, unmapped.
    constexpr size_t page = 4096;
    auto* const start = static_cast<char*>(
        mmap(nullptr, 4 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(start + page, page, PROT_READ);
    mprotect(start + 2 * page, page, PROT_NONE);
    munmap(start + 3 * page, page);
    const auto ask = [&](const std::string& name, char* at, size_t size, unsigned access,
                         uint64_t shift = 0) {
        const uint64_t iova = reinterpret_cast<uintptr_t>(at) + shift;
        made("mr " + name, ibv_reg_mr_iova2(card.pd.get(), at, size, iova, access), ibv_dereg_mr);
    };
    for (const unsigned bit : {0, 1, 2, 3, 4, 5, 6, 7, 8, 19, 20, 21, 30}) {
        ask(fmt::format("access bit {}", bit), start, page, 1U << bit);
        ask(fmt::format("writable, access bit {}", bit), start, page,
            1U << bit | IBV_ACCESS_LOCAL_WRITE);
    }
    ask("of one odd byte", start + 1, 1, 0);
    ask("of no bytes", start, 0, 0);
    ask("at null", nullptr, page, 0);
    ask("that wraps", start, ~size_t{0} - page, 0);
    ask("of a terabyte", start, size_t{1} << 40, 0);
    ask("to read read-only memory", start, 2 * page, 0);
    ask("to write read-only memory", start, page + 1, IBV_ACCESS_LOCAL_WRITE);
    ask("to bind read-only memory", start, page + 1, IBV_ACCESS_MW_BIND);
    ask("of inaccessible memory", start + 2 * page, page, 0);
    ask("of unmapped memory", start + 3 * page, page, 0);
    ask("a page from its iova", start, page, 0, page);
    ask("a byte from its iova", start, page, 0, 1);
    need(mmap(start, page, PROT_READ, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == start,
         "map a page");
    ask("to read shared read-only memory", start, page, 0);
    munmap(start, 3 * page);
}

void ask_for_cq(const Card& card, const std::string& name, ibv_cq_init_attr_ex attributes,
                mlx5dv_cq_init_attr options = {}) {
    attributes.comp_mask = attributes.flags != 0 ? IBV_CQ_INIT_ATTR_MASK_FLAGS : 0;
    ibv_cq* cq = ibv_cq_ex_to_cq(mlx5dv_create_cq(card.context.get(), &attributes, &options));
    say("cq " + name, cq != nullptr ? fmt::format("{} CQEs", cq->cqe) : outcome(errno));
    need(cq == nullptr || ibv_destroy_cq(cq) == 0, "destroy a CQ");
}

void ask_about_cqs(const Card& card) {
    for (const unsigned size : {0, 1, 63, 64, 1000, 1 << 24}) {
        ask_for_cq(card, fmt::format("of {}", size), {.cqe = size});
    }
    const unsigned vectors = card.context->num_comp_vectors;
    ask_for_cq(card, "on the last vector", {.cqe = 1, .comp_vector = vectors - 1});
    ask_for_cq(card, "past the last vector", {.cqe = 1, .comp_vector = vectors});
    ask_for_cq(card, "that ignores overruns",
               {.cqe = 1, .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN});
    ibv_comp_channel not_a_channel{card.context.get(), card.context->async_fd, 0};
    ask_for_cq(card, "on another file", {.cqe = 1, .channel = &not_a_channel});
    const auto cq =
        needed(ibv_create_cq(card.context.get(), 1, nullptr, nullptr, 0), ibv_destroy_cq);
    ibv_modify_cq_attr moderation{IBV_CQ_ATTR_MODERATE, {8, 8}};
    say("cq moderation", outcome(ibv_modify_cq(cq.get(), &moderation)));
    say("cq resize", outcome(ibv_resize_cq(cq.get(), 100)));
}

int move_qp(ibv_qp* qp, unsigned state, int mask = 0, uint8_t port = 1) {
    ibv_qp_attr attributes{.qp_state = static_cast<ibv_qp_state>(state), .port_num = port};
    return ibv_modify_qp(qp, &attributes, IBV_QP_STATE | mask);
}

std::string describe(ibv_qp* qp) {
    ibv_qp_attr now{};
    ibv_qp_init_attr at_first{};
    const int error = ibv_query_qp(qp, &now, IBV_QP_STATE | IBV_QP_PORT, &at_first);
    return error != 0 ? outcome(error)
                      : fmt::format("{}, port {}", qp_states.at(now.qp_state), now.port_num);
}

void ask_about_qp_moves(const Card& card, unsigned sends, unsigned receives) {
    for (const unsigned from :
         {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_ERR}) {
        for (unsigned to = 0; to < qp_states.size(); ++to) {
            const auto qp = needed(card.create_qp(sends, receives), ibv_destroy_qp);
            for (const unsigned step : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_ERR}) {
                const int mask = step == IBV_QPS_INIT ? IBV_QP_PORT : 0;
                need(step > from || move_qp(qp.get(), step, mask) == 0, "move a QP");
            }
            const bool starts = from == IBV_QPS_RESET && to == IBV_QPS_INIT;
            const int error = move_qp(qp.get(), to, starts ? IBV_QP_PORT : 0);
            say(fmt::format("qp of {}+{} from {} to {}", sends, receives, qp_states[from],
                            qp_states[to]),
                fmt::format("{}, then {}", outcome(error), describe(qp.get())));
        }
    }
}

void ask_about_qps(const Card& card) {
    for (const auto& [sends, receives] :
         {std::pair{0, 0}, {1, 1}, {32768, 0}, {32769, 0}, {0, 32768}, {0, 32769}}) {
        made(fmt::format("qp of {}+{}", sends, receives), card.create_qp(sends, receives),
             ibv_destroy_qp);
    }
    ask_about_qp_moves(card, 16, 0);
    ask_about_qp_moves(card, 0, 16);
    ask_about_qp_moves(card, 16, 16);
    const auto qp = needed(card.create_qp(16, 16), ibv_destroy_qp);
    const auto ask = [&](const char* name, unsigned state, int mask, uint8_t port = 1) {
        say(fmt::format("qp to {} {}", qp_states[state], name),
            outcome(move_qp(qp.get(), state, mask, port)));
    };
    ask("with no port", IBV_QPS_INIT, 0);
    ask("on port 0", IBV_QPS_INIT, IBV_QP_PORT, 0);
    ask("on port 2", IBV_QPS_INIT, IBV_QP_PORT, 2);
    ask("with a pkey", IBV_QPS_INIT, IBV_QP_PORT | IBV_QP_PKEY_INDEX);
    ask("with its current state", IBV_QPS_INIT, IBV_QP_PORT | IBV_QP_CUR_STATE);
    ask("on port 1", IBV_QPS_INIT, IBV_QP_PORT);
    ask("on port 1 again", IBV_QPS_INIT, IBV_QP_PORT);
    ask("with a port", IBV_QPS_RTR, IBV_QP_PORT);
    ask("with a port", IBV_QPS_RESET, IBV_QP_PORT);
}

int move_wq(ibv_wq* wq, unsigned state) {
    ibv_wq_attr attributes{IBV_WQ_ATTR_STATE, static_cast<ibv_wq_state>(state)};
    return ibv_modify_wq(wq, &attributes);
}

void ask_about_wq_changes(const Card& card, unsigned from) {
    const auto ask = [&](const std::string& name, ibv_wq_attr attributes) {
        const auto wq = needed(card.create_wq(), ibv_destroy_wq);
        for (unsigned step = IBV_WQS_RDY; step <= from; ++step) {
            need(move_wq(wq.get(), step) == 0, "move a WQ");
        }
        say(fmt::format("wq in {} {}", wq_states[from], name),
            outcome(ibv_modify_wq(wq.get(), &attributes)));
    };
    // Linux 6.1 leaves a WQ locked for good once it is given an unknown state, so none is.
    for (const ibv_wq_state to : {IBV_WQS_RESET, IBV_WQS_RDY, IBV_WQS_ERR}) {
        ask(fmt::format("to {}", wq_states[to]), {IBV_WQ_ATTR_STATE, to});
        ask(fmt::format("said to be in {}", wq_states[to]),
            {IBV_WQ_ATTR_STATE | IBV_WQ_ATTR_CURR_STATE, IBV_WQS_RDY, to});
    }
    ask("with no change", {});
    for (const uint32_t flag : {1, 2, 4, 8}) {
        ask(fmt::format("given flag {}", flag),
            {.attr_mask = IBV_WQ_ATTR_FLAGS, .flags = flag, .flags_mask = flag});
    }
}

void ask_about_wqs(const Card& card) {
    for (const auto& [wqes, segments] :
         {std::pair{0, 1}, {1, 0}, {1, 1}, {100, 3}, {32768, 1}, {32769, 1}, {1, 32}, {1, 33}}) {
        made(fmt::format("wq of {}x{}", wqes, segments), card.create_wq(wqes, segments),
             ibv_destroy_wq);
    }
    for (const unsigned from : {IBV_WQS_RESET, IBV_WQS_RDY, IBV_WQS_ERR}) {
        ask_about_wq_changes(card, from);
    }
}

// Each object is destroyed while it is the last user of the one before it.
void ask_about_objects_in_use(const Card& card) {
    const Card own(card.context->device->name);
    const auto ask = [&](const char* user, bool uses_cq) {
        say(fmt::format("destroy the pd of {}", user), outcome(ibv_dealloc_pd(own.pd.get())));
        if (uses_cq) {
            say(fmt::format("destroy the cq of {}", user), outcome(ibv_destroy_cq(own.cq.get())));
        }
    };
    char byte = 0;
    if (const auto mr = needed(ibv_reg_mr(own.pd.get(), &byte, 1, 0), ibv_dereg_mr)) {
        ask("an mr", false);
    }
    if (const auto qp = needed(own.create_qp(16, 0), ibv_destroy_qp)) {
        ask("a qp", true);
    }
    const auto wq = needed(own.create_wq(), ibv_destroy_wq);
    ask("a wq", true);
    const auto table = needed(own.create_table(wq.get(), 0), ibv_destroy_rwq_ind_table);
    say("destroy the wq of a table", outcome(ibv_destroy_wq(wq.get())));
    const auto qp = needed(own.create_rss_qp(table.get(), 0), ibv_destroy_qp);
    say("destroy the table of a qp", outcome(ibv_destroy_rwq_ind_table(table.get())));
    say("rss qp to init", outcome(move_qp(qp.get(), IBV_QPS_INIT, IBV_QP_PORT)));
    say("rss qp state", describe(qp.get()));
    ibv_flow_attr all{.size = sizeof all, .port = 1};
    const auto flow = needed(ibv_create_flow(qp.get(), &all), ibv_destroy_flow);
    say("destroy the qp of a flow", outcome(ibv_destroy_qp(qp.get())));
}

}  // namespace

ibv_qp* Card::create_qp(unsigned sends, unsigned receives, uint32_t flags,
                        mlx5dv_qp_init_attr options) const {
    ibv_qp_init_attr_ex attributes{
        .send_cq = cq.get(),
        .recv_cq = cq.get(),
        .cap = {sends, receives, 1, 1, 0},
        .qp_type = IBV_QPT_RAW_PACKET,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS,
        .pd = pd.get(),
        .create_flags = flags,
    };
    return mlx5dv_create_qp(context.get(), &attributes, &options);
}

ibv_wq* Card::create_wq(unsigned wqes, unsigned segments, uint32_t flags,
                        mlx5dv_wq_init_attr options) const {
    ibv_wq_init_attr attributes{
        nullptr, IBV_WQT_RQ, wqes, segments, pd.get(), cq.get(), IBV_WQ_INIT_ATTR_FLAGS, flags};
    return mlx5dv_create_wq(context.get(), &attributes, &options);
}

void ask_about_device(const Card& card) {
    ibv_device_attr_ex device{};
    mlx5dv_context mlx5{.comp_mask = ~uint64_t{0}};
    need(ibv_query_device_ex(card.context.get(), nullptr, &device) == 0 &&
             mlx5dv_query_device(card.context.get(), &mlx5) == 0,
         "query the device");
    say("device firmware", device.orig_attr.fw_ver);
    say("device vectors", std::to_string(card.context->num_comp_vectors));
    const ibv_device_attr& limit = device.orig_attr;
    say("device identity",
        fmt::format("{:#x} {:#x} {:#x} {:#x} {}", limit.vendor_id, limit.vendor_part_id,
                    limit.node_guid, limit.sys_image_guid, limit.phys_port_cnt));
    say("device objects",
        fmt::format("{} QPs, {} CQs, {} MRs, {} PDs, {} WQs, {} tables", limit.max_qp, limit.max_cq,
                    limit.max_mr, limit.max_pd, device.max_wq_type_rq,
                    device.rss_caps.max_rwq_indirection_tables));
    SAY_FIELD(limit, max_mr_size);
    SAY_FIELD(limit, page_size_cap);
    SAY_FIELD(limit, max_qp_wr);
    SAY_FIELD(limit, max_sge);
    SAY_FIELD(limit, max_cqe);
    SAY_FIELD(limit, max_pkeys);
    for (unsigned bit = 0; bit < 40; ++bit) {
        say(fmt::format("device flag {}", bit),
            std::to_string(device.device_cap_flags_ex >> bit & 1));
    }
    SAY_FIELD(device, completion_timestamp_mask);
    SAY_FIELD(device, hca_core_clock);
    SAY_FIELD(device, raw_packet_caps);
    SAY_FIELD(device, tso_caps.max_tso);
    SAY_FIELD(device, tso_caps.supported_qpts);
    SAY_FIELD(device, rss_caps.supported_qpts);
    SAY_FIELD(device, rss_caps.max_rwq_indirection_table_size);
    SAY_FIELD(device, rss_caps.rx_hash_fields_mask);
    SAY_FIELD(device, rss_caps.rx_hash_function);
    SAY_FIELD(mlx5, flags);
    SAY_FIELD(mlx5, cqe_comp_caps.max_num);
    SAY_FIELD(mlx5, cqe_comp_caps.supported_format);
    SAY_FIELD(mlx5, sw_parsing_caps.sw_parsing_offloads);
    SAY_FIELD(mlx5, tunnel_offloads_caps);
    const mlx5dv_striding_rq_caps& strides = mlx5.striding_rq_caps;
    say("mlx5 strides",
        fmt::format("2^{} to 2^{} of 2^{} to 2^{} bytes", strides.min_single_wqe_log_num_of_strides,
                    strides.max_single_wqe_log_num_of_strides,
                    strides.min_single_stride_log_num_of_bytes,
                    strides.max_single_stride_log_num_of_bytes));
    ibv_values_ex clock{.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
    say("clock", outcome(ibv_query_rt_values_ex(card.context.get(), &clock)));
    mlx5dv_clock_info conversion{};
    say("clock info", outcome(mlx5dv_get_clock_info(card.context.get(), &conversion)));
    ibv_port_attr port{};
    ibv_gid gid{};
    for (const uint8_t number : {0, 1, 2}) {
        say(fmt::format("query port {}", number),
            outcome(ibv_query_port(card.context.get(), number, &port)));
    }
    say("gid 0", ibv_query_gid(card.context.get(), 1, 0, &gid) == 0
                     ? fmt::format("{:#x}", be64toh(gid.global.interface_id))
                     : "none");
    need(ibv_query_port(card.context.get(), 1, &port) == 0, "query the port");
    say("gid count", std::to_string(port.gid_tbl_len));
    mlx5dv_context_attr devx{MLX5DV_CONTEXT_FLAGS_DEVX, 0};
    made("devx context", mlx5dv_open_device(card.context->device, &devx), ibv_close_device);
}

void ask_about_port(const Card& card) {
    ibv_port_attr port{};
    need(ibv_query_port(card.context.get(), 1, &port) == 0, "query the port");
    say("port state",
        fmt::format("{}, physically {}", ibv_port_state_str(port.state), port.phys_state));
    say("port lanes", fmt::format("width {}, speed {}", port.active_width, port.active_speed));
    say("port limits", fmt::format("MTU {}, message {}, {} pkeys, link layer {}", +port.max_mtu,
                                   port.max_msg_sz, port.pkey_tbl_len, port.link_layer));
    SAY_FIELD(port, active_mtu);
}

// These depend on what the firmware offers.
void ask_about_options(const Card& card) {
    ask_for_cq(card, "with timestamps",
               {.cqe = 1, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP});
    for (const uint16_t size : {64, 128}) {
        ask_for_cq(card, fmt::format("of {}-byte CQEs, padded", size), {.cqe = 1},
                   {MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE | MLX5DV_CQ_INIT_ATTR_MASK_FLAGS, 0,
                    MLX5DV_CQ_INIT_ATTR_FLAGS_CQE_PAD, size});
        for (const uint8_t format : {1, 2, 3, 4}) {
            ask_for_cq(card, fmt::format("of {}-byte CQEs, in format {}", size, format), {.cqe = 1},
                       {MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE | MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE,
                        format, 0, size});
        }
    }
    for (const unsigned bit : {1, 8, 9, 11}) {
        made(fmt::format("qp with flag {}", bit), card.create_qp(16, 16, 1U << bit),
             ibv_destroy_qp);
    }
    for (unsigned bit = 0; bit < 6; ++bit) {
        const mlx5dv_qp_init_attr options{MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS, 1U << bit};
        made(fmt::format("qp with mlx5 flag {}", bit), card.create_qp(16, 16, 0, options),
             ibv_destroy_qp);
        made(fmt::format("wq with flag {}", bit), card.create_wq(64, 1, 1U << bit), ibv_destroy_wq);
    }
    if (const auto wq = needed(card.create_wq(), ibv_destroy_wq);
        move_wq(wq.get(), IBV_WQS_RDY) == 0) {
        ibv_wq_attr strip{.attr_mask = IBV_WQ_ATTR_FLAGS,
                          .flags = IBV_WQ_FLAGS_CVLAN_STRIPPING,
                          .flags_mask = IBV_WQ_FLAGS_CVLAN_STRIPPING};
        say("wq told to strip VLANs", outcome(ibv_modify_wq(wq.get(), &strip)));
    }
    for (const auto& [size, count] : {std::pair{5U, 9U},
                                      {6, 9},
                                      {11, 2},
                                      {11, 3},
                                      {13, 9},
                                      {14, 9},
                                      {6, 16},
                                      {6, 17},
                                      {6, 3}}) {
        made(fmt::format("striding wq of 2^{} strides of 2^{}", count, size),
             card.create_wq(16, 1, 0, {MLX5DV_WQ_INIT_ATTR_MASK_STRIDING_RQ, {size, count, 0}}),
             ibv_destroy_wq);
    }
}

void ask_about_objects(const Card& card) {
    ask_about_mrs(card);
    ask_about_cqs(card);
    ask_about_qps(card);
    ask_about_wqs(card);
    ask_about_objects_in_use(card);
}
