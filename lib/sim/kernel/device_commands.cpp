// The commands for the device, its memory and its rules.
#include <rdma/ib_user_ioctl_verbs.h>

#include "kernel/context.h"
#include "kernel/sysfs.h"
#include "shapes.h"

namespace mlxq::sim {
namespace {

constexpr uint32_t many = 1U << 18;
constexpr uint8_t physical_state_disabled = 3;
constexpr uint8_t physical_state_up = 5;
// The card has no on-demand paging.
constexpr uint32_t known_access =
    (((IB_UVERBS_ACCESS_HUGETLB << 1) - 1) & ~IB_UVERBS_ACCESS_ON_DEMAND) |
    IB_UVERBS_ACCESS_OPTIONAL_RANGE;

struct Lanes {
    uint8_t width;
    uint8_t speed;
};

// The link's width and speed in InfiniBand's terms, which verbs uses for Ethernet too.
Lanes lanes_of(unsigned gigabits) {
    constexpr uint8_t one = 1;
    constexpr uint8_t four = 2;
    constexpr uint8_t qdr = 4;
    constexpr uint8_t edr = 32;
    constexpr uint8_t hdr = 64;
    constexpr uint8_t eight = 4;
    constexpr uint8_t ndr = 128;
    if (gigabits >= 400) {
        return {gigabits == 400 ? four : eight, ndr};
    }
    return {gigabits == 25 ? one : four, gigabits == 40 ? qdr : gigabits == 200 ? hdr : edr};
}

// The largest InfiniBand MTU that fits the interface's after RoCE's headers, or 0.
uint8_t active_mtu(unsigned interface_mtu) {
    constexpr unsigned roce_headers = 96;
    uint8_t mtu = IBV_MTU_4096;
    while (mtu >= IBV_MTU_256 && (128U << mtu) + roce_headers > interface_mtu) {
        --mtu;
    }
    return mtu;
}

// An lkey is unique in the process, so that the use of a stale one, or of another port's, is
// caught.
uint32_t next_lkey() {
    static uint32_t count = 0x10;
    ++count;
    return count << 8 | (count * 37 & 0xff);
}

}  // namespace

std::vector<uint8_t> Context::allocate(Bytes driver_request) {
    std::vector<uint8_t> driver_response = driver_->open(driver_request);
    allocate_registers();
    is_allocated_ = true;
    run().objects[Object::context].add();
    return driver_response;
}

void Context::get_context(Command& command) {
    command.request<ib_uverbs_get_context>();
    command.set_driver_bytes(allocate(command.driver_bytes()));
    ib_uverbs_get_context_resp response{};
    response.async_fd = open_async_events();
    response.num_comp_vectors = completion_vectors;
    command.respond(response);
}

// Only this form can tell libibverbs that reg_mr takes optional flags, such as relaxed ordering.
void Context::get_context(const Method& method) {
    admit(command_kind(IB_USER_VERBS_CMD_GET_CONTEXT));
    method.respond_with_bytes(UVERBS_ATTR_UHW_OUT, allocate(method.input(UVERBS_ATTR_UHW_IN)));
    method.respond(UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS, completion_vectors);
    method.respond(UVERBS_ATTR_GET_CONTEXT_CORE_SUPPORT, core_support);
}

void Context::query_device(Command& command) {
    ib_uverbs_ex_query_device_resp device{};
    ib_uverbs_query_device_resp& base = device.base;
    const Firmware& firmware = card_.firmware;
    base.fw_ver = uint64_t{firmware.major} << 32 | uint32_t{firmware.minor} << 16 | firmware.patch;
    base.node_guid = base.sys_image_guid = htobe64(node_guid(function_));
    base.max_mr_size = ~0ULL;
    base.page_size_cap = ~0xfffULL;
    base.vendor_id = 0x02c9;
    base.vendor_part_id = card_.pci_id;
    base.max_qp = base.max_cq = base.max_mr = base.max_pd = many;
    base.max_cqe = max_cq_entries - 1;
    base.max_pkeys = 128;
    base.phys_port_cnt = ports_.size();
    base.device_cap_flags = IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID |
                            IBV_DEVICE_CHANGE_PHY_PORT | IBV_DEVICE_RC_RNR_NAK_GEN;
    if (card_.has_options) {
        base.device_cap_flags |= IBV_DEVICE_RAW_IP_CSUM;
    }
    if (!run().faults.active(Fault::no_steering)) {
        base.device_cap_flags |= IBV_DEVICE_MANAGED_FLOW_STEERING;
    }
    device.device_cap_flags_ex = base.device_cap_flags;
    device.hca_core_clock = card_.has_options ? card_.clock_khz() : 0;
    device.rss_caps.supported_qpts = 1U << IBV_QPT_RAW_PACKET;
    device.rss_caps.max_rwq_indirection_tables = device.max_wq_type_rq = many;
    driver_->describe(command, device);
    if (!card_.has_options) {
        device.timestamp_mask = 0;
    }
    command.respond_in_kind(device);
}

void Context::query_port(Command& command) {
    const Port& queried = port(command.request<ib_uverbs_query_port>().port_num);
    const bool up = run().link_up(queried.index());
    // With no link, mlx5_ib falls back on 4X QDR.
    const Lanes lanes = lanes_of(up || card_.is_mlx4() ? card_.gigabits : 40);
    ib_uverbs_query_port_resp response{};
    response.state = up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
    response.phys_state = up ? physical_state_up : physical_state_disabled;
    response.max_mtu = IBV_MTU_4096;
    response.active_mtu = active_mtu(queried.interface().mtu);
    response.max_msg_sz = 1U << 30;
    response.gid_tbl_len = response.pkey_tbl_len = response.max_vl_num = 1;
    response.active_width = lanes.width;
    response.active_speed = lanes.speed;
    response.link_layer = run().faults.active(Fault::infiniband, queried.index())
                              ? IBV_LINK_LAYER_INFINIBAND
                              : IBV_LINK_LAYER_ETHERNET;
    command.respond(response);
}

void Context::alloc_pd(Command& command) {
    ib_uverbs_alloc_pd_resp response{};
    response.pd_handle = pds_.add(std::make_shared<ProtectionDomain>());
    command.set_driver_response(response.pd_handle);  // Both drivers answer with a number.
    command.respond(response);
}

void Context::dealloc_pd(Command& command) {
    pds_.remove(command.request<ib_uverbs_dealloc_pd>().pd_handle);
}

void Context::reg_mr(Command& command) {
    const auto request = command.request<ib_uverbs_reg_mr>();
    const uint32_t access = request.access_flags;
    const bool writable = (access & IBV_ACCESS_LOCAL_WRITE) != 0;
    require(request.length != 0 && (request.start - request.hca_va) % Hardware::page_size() == 0);
    require(writable || (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) == 0);
    require((access & ~known_access) == 0);
    const Range memory{request.start, request.length};
    note_shape("{} reg_mr access={:#x}", card_.driver(), access);
    require_accessible(memory, writable || (access & IBV_ACCESS_MW_BIND) != 0);

    const Mr mr{pds_.at(request.pd_handle), next_lkey(), lock_pages(memory)};
    mr.pd->add(mr.lkey, Pages(memory.start), {request.hca_va, memory.size}, writable);
    ib_uverbs_reg_mr_resp response{};
    response.mr_handle = mrs_.add(std::make_shared<Mr>(mr));
    response.lkey = response.rkey = mr.lkey;
    command.respond(response);
}

void Context::dereg_mr(Command& command) {
    const auto mr = mrs_.remove(command.request<ib_uverbs_dereg_mr>().mr_handle);
    mr->pd->remove(mr->lkey);
}

void Context::create_flow(Command& command) {
    require(!run().faults.active(Fault::no_net_raw), EPERM);
    const FlowRequest request = read_flow_request(command);
    Port& steered = port(request.port);
    const auto& qp = qps_.at(request.qp_handle);
    const bool drops =
        request.type == IBV_FLOW_ATTR_NORMAL &&
        std::ranges::count(request.specs, IBV_FLOW_SPEC_ACTION_DROP, &FlowSpec::type) != 0;
    require((drops || !qp->receiver.queues.empty()) && request.type <= IBV_FLOW_ATTR_SNIFFER);
    require((request.flags & ~(IBV_FLOW_ATTR_FLAGS_DONT_TRAP | IBV_FLOW_ATTR_FLAGS_EGRESS)) == 0);
    require(request.flags == 0 || request.type == IBV_FLOW_ATTR_NORMAL ||
            request.type == IBV_FLOW_ATTR_SNIFFER);
    require(request.type != IBV_FLOW_ATTR_SNIFFER && request.flags == 0, EOPNOTSUPP);
    require(!run().faults.active(Fault::no_steering), EPROTONOSUPPORT);

    const auto counters = bind_counters(request, command.driver_bytes());
    auto flow = std::make_shared<Flow>(std::vector<std::shared_ptr<void>>{qp, counters},
                                       rules_[steered.index()]);
    for (Rule& rule : driver_->translate(request, *qp, steered.interface())) {
        rule.counter = counters ? &counters->counter : nullptr;
        flow->add(rule);
    }
    note_shape("{} create_flow type={}", card_.driver(), request.type);
    record_shape(fmt::format("{} create_flow specs={}", card_.driver(), spec_names(request)));
    command.respond(ib_uverbs_create_flow_resp{0, flows_.add(std::move(flow))});
}

void Context::destroy_flow(Command& command) {
    flows_.remove(command.request<ib_uverbs_destroy_flow>().flow_handle);
}

}  // namespace mlxq::sim
