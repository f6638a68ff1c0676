#include "device.h"

#include <fcntl.h>
#include <infiniband/mlx4dv.h>
#include <infiniband/mlx5dv.h>

#include "host/problems.h"
#include "memory/eal_memory.h"

namespace mlxq {
namespace {

constexpr const char* uncached_doorbells = "MLX5_SHUT_UP_BF";

// A write-combining doorbell, which only BlueFlame needs, would cost the direct path a second
// fence.
Owned<ibv_context> open(const Location& location, Path path) {
    const bool override = path == Path::direct && getenv(uncached_doorbells) == nullptr;
    if (override) {
        setenv(uncached_doorbells, "1", 1);
    }
    ibv_context* context = ibv_open_device(location.device);
    const int code = errno;
    if (override) {
        unsetenv(uncached_doorbells);
    }
    if (context == nullptr) {
        if (const std::optional<Problem> obstacle = find_obstacle(location.function)) {
            refuse(*obstacle);
        }
        throw verbs_error(
            code, (std::string("open /dev/infiniband/") + location.device->dev_name).c_str());
    }
    return Owned<ibv_context>(context);
}

// net/mlx5 leaves it off on these processors, which it slows (DPDK's commit 4c204fe5e5).
bool gains_from_relaxed_ordering() {
#ifdef RTE_ARCH_X86
    return __builtin_cpu_is("haswell") == 0 && __builtin_cpu_is("broadwell") == 0;
#else
    return true;
#endif
}

void* allocate_pages(size_t size, void* allocator) {
    const auto& [socket, shared_ring] = *static_cast<RingAllocator*>(allocator);
    const size_t page = sysconf(_SC_PAGESIZE);
    if (size > page && size <= shared_ring.size()) {
        return shared_ring.data();
    }
    void* pages = allocate_near(socket, size, page);
    if (pages == nullptr) {
        errno = ENOMEM;
    }
    return pages;
}

void free_pages(void* pages, void* allocator) {
    const int code = errno;  // The provider may be on its way to report it.
    if (pages != static_cast<RingAllocator*>(allocator)->shared_ring.data()) {
        rte_free(pages);
    }
    errno = code;
}

}  // namespace

int make_nonblocking(int descriptor) {
    return fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK) == 0 ? 0 : errno;
}

Device::Device(const Location& location, Devargs devargs)
    : devargs_(std::move(devargs)),
      port_(location.port),
      allocator_{location.socket},
      context_(open(location, devargs_.path)),
      can_(query_capabilities(context(), *location.model, devargs_.path)) {
    ibv_port_attr attributes{};
    check(ibv_query_port(context(), port_, &attributes), "query the port");
    if (attributes.link_layer != IBV_LINK_LAYER_ETHERNET) {
        throw Error(EMEDIUMTYPE, "%s",
                    problem::infiniband(location.function, port_).line().c_str());
    }
    const char* setting = getenv(uncached_doorbells);
    uncached_ = setting != nullptr ? strcmp(setting, "0") != 0 : can_.is_direct();
    can_.has_vfs = location.has_vfs;
    use_eal_memory();
    domain_ = own(ibv_alloc_pd(context()), "allocate a protection domain");
}

void Device::use_eal_memory() {
    mlx4dv_ctx_allocators mlx4{allocate_pages, free_pages, &allocator_};
    mlx5dv_ctx_allocators mlx5{allocate_pages, free_pages, &allocator_};
    check(can_.is_mlx4()
              ? mlx4dv_set_context_attr(context(), MLX4DV_SET_CTX_ATTR_BUF_ALLOCATORS, &mlx4)
              : mlx5dv_set_context_attr(context(), MLX5DV_CTX_ATTR_BUF_ALLOCATORS, &mlx5),
          "give the provider an allocator");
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

void Device::expect_receive_queues(unsigned count) {
    uint8_t log_count = rte_log2_u32(count);
    if (can_.is_mlx4()) {
        check(mlx4dv_set_context_attr(context(), MLX4DV_SET_CTX_ATTR_LOG_WQS_RANGE_SZ, &log_count),
              "reserve receive queue numbers");
    }
}

// PCIe relaxed ordering is for packet data only, so a CQE still cannot overtake its packet.
Owned<ibv_mr> Device::register_memory(void* start, size_t length) const {
    const bool relaxed = !can_.is_mlx4() && gains_from_relaxed_ordering();
    const unsigned access = IBV_ACCESS_LOCAL_WRITE | (relaxed ? IBV_ACCESS_RELAXED_ORDERING : 0);
    char action[64];
    snprintf(action, sizeof action, "register %zu KiB of packet memory", length / 1024);
    return own(ibv_reg_mr(domain(), start, length, access), action);
}

// The providers add an entry to what they are asked for, and round up.
Owned<ibv_cq> Device::create_cq(const CqRequest& request) {
    const char* action = "create a completion queue";
    ibv_cq_init_attr_ex attributes{
        .cqe = request.entries - 1,
        .channel = request.channel,
        .wc_flags = request.fields,
    };
    if (request.compress) {
        mlx5dv_cq_init_attr compression{
            .comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE,
            .cqe_comp_res_format = MLX5DV_CQE_RES_FORMAT_HASH,
        };
        return own(ibv_cq_ex_to_cq(mlx5dv_create_cq(context(), &attributes, &compression)), action);
    }
    if (request.fields != 0) {
        attributes.wc_flags |= IBV_WC_EX_WITH_BYTE_LEN;
        return own(ibv_cq_ex_to_cq(ibv_create_cq_ex(context(), &attributes)), action);
    }
    return own(ibv_create_cq(context(), attributes.cqe, nullptr, request.channel, 0), action);
}

Owned<ibv_wq> Device::create_wq(ibv_cq* cq, unsigned descriptors, unsigned segments,
                                uint32_t flags) {
    ibv_wq_init_attr attributes{
        .wq_type = IBV_WQT_RQ,
        .max_wr = descriptors,
        .max_sge = segments,
        .pd = domain(),
        .cq = cq,
        .comp_mask = flags != 0 ? uint32_t{IBV_WQ_INIT_ATTR_FLAGS} : 0,
        .create_flags = flags,
    };
    Owned<ibv_wq> wq = own(ibv_create_wq(context(), &attributes), "create a receive queue");
    if (attributes.max_wr != descriptors || attributes.max_sge != segments) {
        throw Error(EINVAL, "the card gave %u descriptors of %u buffers, for %u of %u",
                    attributes.max_wr, attributes.max_sge, descriptors, segments);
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
        .pd = domain(),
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
