#include "device.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/eal_memory.h"

namespace mlxq {
namespace {

Owned<ibv_context> open(const Location& location) {
    ibv_context* context = ibv_open_device(location.device);
    const int code = errno;
    if (context == nullptr) {
        if (const std::optional<Problem> obstacle = find_obstacle(location.function)) {
            refuse(*obstacle);
        }
        throw verbs_error(
            code, (std::string("open /dev/infiniband/") + location.device->dev_name).c_str());
    }
    return Owned<ibv_context>(context);
}

}  // namespace

int make_nonblocking(int descriptor) {
    return fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK) == 0 ? 0 : errno;
}

Device::Device(const Location& location, Devargs devargs, Capabilities& capabilities)
    : caps_(capabilities),
      devargs_(std::move(devargs)),
      port_(location.port),
      socket_(location.function.numa_node()),
      context_(open(location)) {
    ibv_port_attr attributes{};
    check(ibv_query_port(context(), port_, &attributes), "query the port");
    if (attributes.link_layer != IBV_LINK_LAYER_ETHERNET) {
        throw Error(EMEDIUMTYPE, "%s",
                    problem::infiniband(location.function, port_).line().c_str());
    }
    pd_ = own(ibv_alloc_pd(context()), "allocate a protection domain");
}

void* Device::allocate_ring(size_t size, void* device) {
    const Device& self = *static_cast<Device*>(device);
    const size_t page = sysconf(_SC_PAGESIZE);
    if (size > page && size <= self.shared_ring_.size()) {
        return self.shared_ring_.data();
    }
    void* ring = allocate_near(self.socket_, size, page);
    if (ring == nullptr) {
        errno = ENOMEM;
    }
    return ring;
}

void Device::free_ring(void* ring, void* device) {
    const int code = errno;  // The provider may be on its way to report it.
    if (ring != static_cast<Device*>(device)->shared_ring_.data()) {
        rte_free(ring);
    }
    errno = code;
}

std::optional<bool> Device::is_active() const {
    ibv_port_attr attributes{};
    if (ibv_query_port(context(), port_, &attributes) != 0) {
        return {};
    }
    return attributes.state == IBV_PORT_ACTIVE;
}

std::optional<rte_ether_addr> Device::mac() const {
    ibv_gid gid{};
    const uint8_t* id = gid.raw + 8;  // A modified EUI-64.
    if (ibv_query_gid(context(), port_, 0, &gid) != 0 || id[3] != 0xff || id[4] != 0xfe) {
        return {};
    }
    return rte_ether_addr{{uint8_t(id[0] ^ 2), id[1], id[2], id[5], id[6], id[7]}};
}

// PCIe relaxed ordering is for packet data only, so a CQE still cannot overtake its packet.
Owned<ibv_mr> Device::register_memory(void* start, size_t length) const {
    const unsigned access =
        IBV_ACCESS_LOCAL_WRITE | (caps_.relaxed_ordering ? IBV_ACCESS_RELAXED_ORDERING : 0);
    char action[64];
    snprintf(action, sizeof action, "register %zu KiB of packet memory", length / 1024);
    return own(ibv_reg_mr(pd_.get(), start, length, access), action);
}

Owned<ibv_cq> Device::create_cq(const CqRequest& request) {
    const char* action = "create a completion queue";
    ibv_cq_init_attr_ex attributes = request.attributes();
    if (request.fields != 0) {
        attributes.wc_flags |= IBV_WC_EX_WITH_BYTE_LEN;
        return own(ibv_cq_ex_to_cq(ibv_create_cq_ex(context(), &attributes)), action);
    }
    return own(ibv_create_cq(context(), attributes.cqe, nullptr, request.channel, 0), action);
}

ibv_wq_init_attr Device::wq_attributes(ibv_cq* cq, unsigned wqes, unsigned segments,
                                       uint32_t flags) const {
    return {
        .wq_type = IBV_WQT_RQ,
        .max_wr = wqes,
        .max_sge = segments,
        .pd = pd_.get(),
        .cq = cq,
        .comp_mask = flags != 0 ? uint32_t{IBV_WQ_INIT_ATTR_FLAGS} : 0,
        .create_flags = flags,
    };
}

Owned<ibv_wq> Device::create_wq(ibv_cq* cq, unsigned wqes, unsigned segments, uint32_t flags) {
    ibv_wq_init_attr attributes = wq_attributes(cq, wqes, segments, flags);
    Owned<ibv_wq> wq = own(ibv_create_wq(context(), &attributes), "create a receive queue");
    if (attributes.max_wr != wqes || attributes.max_sge != segments) {
        throw Error(EINVAL, "the card gave %u WQEs of %u data segments, for %u of %u",
                    attributes.max_wr, attributes.max_sge, wqes, segments);
    }
    return wq;
}

Owned<ibv_qp> Device::create_qp(ibv_cq* cq, ibv_qp_cap size, unsigned tso_header) {
    ibv_qp_init_attr_ex attributes{
        .send_cq = cq,
        .recv_cq = cq,
        .cap = size,
        .qp_type = IBV_QPT_RAW_PACKET,
        .comp_mask = IBV_QP_INIT_ATTR_PD,
        .pd = pd_.get(),
        .max_tso_header = static_cast<uint16_t>(tso_header),
    };
    if (tso_header != 0) {
        attributes.comp_mask |= IBV_QP_INIT_ATTR_MAX_TSO_HEADER;
    }
    return own(ibv_create_qp_ex(context(), &attributes), "create a raw packet queue");
}

void Device::bring_up(ibv_qp* qp, ibv_qp_state state) const {
    for (const ibv_qp_state step : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
        ibv_qp_attr attributes{.qp_state = step, .port_num = port_};
        if (step <= state) {
            check(ibv_modify_qp(qp, &attributes,
                                step == IBV_QPS_INIT ? IBV_QP_STATE | IBV_QP_PORT : IBV_QP_STATE),
                  "start a queue");
        }
    }
}

}  // namespace mlxq
