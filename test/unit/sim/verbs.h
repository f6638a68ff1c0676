// A raw packet QP through unmodified rdma-core, on the stepped model.
#pragma once

#include <dlfcn.h>
#include <fcntl.h>
#include <gtest/gtest.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>

#include <array>
#include <cstring>
#include <vector>

#include "mlxq_sim.h"

#define SIM(name) \
    reinterpret_cast<decltype(&mlxq_sim_##name)>(dlsym(RTLD_DEFAULT, "mlxq_sim_" #name))

using Statuses = std::vector<ibv_wc_status>;
constexpr ibv_wc_status done = IBV_WC_SUCCESS;
constexpr ibv_wc_status denied = IBV_WC_LOC_PROT_ERR;
constexpr ibv_wc_status flushed = IBV_WC_WR_FLUSH_ERR;

// The errno of a call that returns a pointer, or 0.
inline int error_of(const void* result) {
    return result == nullptr ? errno : 0;
}

class Verbs : public testing::Test {
protected:
    static constexpr size_t page = 4096;
    static constexpr std::array<uint8_t, 64> frame{2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 9, 0x88, 0xb5};

    void SetUp() override {
        ASSERT_NE(SIM(step), nullptr) << "run this under mlxq sim --stepped";
        buffer = map(PROT_READ | PROT_WRITE);
        std::memcpy(buffer, frame.data(), frame.size());
        context = open_device();
        ASSERT_NE(context, nullptr);
        fcntl(context->async_fd, F_SETFL, O_NONBLOCK);
        pd = ibv_alloc_pd(context);
        mr = ibv_reg_mr(pd, buffer, page, IBV_ACCESS_LOCAL_WRITE);
        key = mr->lkey;
        cq = ibv_create_cq(context, 64, nullptr, nullptr, 0);
        qp = create_qp();
        start();
        flow = create_flow();
        ASSERT_NE(flow, nullptr);
    }

    void TearDown() override {
        SIM(clear)(nullptr);
        while (captured() != 0) {
        }
        EXPECT_EQ(ibv_destroy_flow(flow), 0);
        EXPECT_EQ(ibv_destroy_qp(qp), 0);
        EXPECT_EQ(ibv_destroy_cq(cq), 0);
        EXPECT_EQ(channel != nullptr ? ibv_destroy_comp_channel(channel) : 0, 0);
        EXPECT_EQ(ibv_dereg_mr(mr), 0);
        EXPECT_EQ(ibv_dealloc_pd(pd), 0);
        ibv_close_device(context);
        munmap(buffer, page);
    }

    static void* map(int protection, void* at = nullptr) {
        const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (at != nullptr ? MAP_FIXED : 0);
        return mmap(at, page, protection, flags, -1, 0);
    }

    static ibv_context* open_device() {
        ibv_device** list = ibv_get_device_list(nullptr);
        ibv_context* opened = list[0] != nullptr ? ibv_open_device(list[0]) : nullptr;
        ibv_free_device_list(list);
        return opened;
    }

    bool is_mlx4() const { return std::strncmp(context->device->name, "mlx4", 4) == 0; }

    ibv_qp* create_qp() const {
        ibv_qp_init_attr wanted{};
        wanted.send_cq = wanted.recv_cq = cq;
        wanted.cap = {16, 16, 1, 1, 0};
        wanted.qp_type = IBV_QPT_RAW_PACKET;
        wanted.sq_sig_all = 1;
        return ibv_create_qp(pd, &wanted);
    }

    // For frames to the port's own address.
    ibv_flow* create_flow(uint16_t priority = 0, uint16_t ether_type = 0) const {
        struct {
            ibv_flow_attr head;
            ibv_flow_spec_eth ethernet;
        } rule{{0, IBV_FLOW_ATTR_NORMAL, sizeof rule, priority, 1, 1, 0},
               {IBV_FLOW_SPEC_ETH, sizeof(ibv_flow_spec_eth), {}, {}}};
        std::memcpy(rule.ethernet.val.dst_mac, frame.data(), 6);
        std::memset(rule.ethernet.mask.dst_mac, 0xff, 6);
        rule.ethernet.val.ether_type = htobe16(ether_type);
        rule.ethernet.mask.ether_type = ether_type != 0 ? 0xffff : 0;
        return ibv_create_flow(qp, &rule.head);
    }

    int move_to(ibv_qp_state state) const {
        ibv_qp_attr wanted{};
        wanted.qp_state = state;
        wanted.port_num = 1;
        return ibv_modify_qp(qp, &wanted, IBV_QP_STATE | (state == IBV_QPS_INIT ? IBV_QP_PORT : 0));
    }

    void start() const {
        for (const ibv_qp_state state : {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
            ASSERT_EQ(move_to(state), 0);
        }
    }

    // These three run a step, and return the completions that it made.
    Statuses step() const {
        SIM(step)();
        Statuses statuses;
        for (ibv_wc completion{}; ibv_poll_cq(cq, 1, &completion) == 1;) {
            statuses.push_back(completion.status);
        }
        return statuses;
    }

    Statuses send(unsigned count = 1) const {
        ibv_sge segment{reinterpret_cast<uintptr_t>(buffer), frame.size(), key};
        ibv_send_wr request{};
        request.sg_list = &segment;
        request.num_sge = 1;
        request.opcode = IBV_WR_SEND;
        for (ibv_send_wr* refused = nullptr; count > 0; --count) {
            EXPECT_EQ(ibv_post_send(qp, &request, &refused), 0);
        }
        return step();
    }

    Statuses receive(unsigned count = 1) const {
        ibv_sge segment{reinterpret_cast<uintptr_t>(buffer), page, key};
        ibv_recv_wr request{0, nullptr, &segment, 1};
        for (ibv_recv_wr* refused = nullptr; count > 0; --count) {
            EXPECT_EQ(ibv_post_recv(qp, &request, &refused), 0);
            EXPECT_EQ(SIM(inject)(0, frame.data(), frame.size()), 0);
        }
        return step();
    }

    static int captured() {
        std::array<uint8_t, page> sent{};
        return SIM(capture)(0, sent.data(), sent.size());
    }

    // The next event's type, or -errno.
    int next_event() const {
        ibv_async_event event{};
        if (ibv_get_async_event(context, &event) != 0) {
            return -errno;
        }
        ibv_ack_async_event(&event);
        return event.event_type;
    }

    void* buffer = nullptr;
    uint32_t key = 0;
    ibv_context* context = nullptr;
    ibv_pd* pd = nullptr;
    ibv_mr* mr = nullptr;
    ibv_comp_channel* channel = nullptr;
    ibv_cq* cq = nullptr;
    ibv_qp* qp = nullptr;
    ibv_flow* flow = nullptr;
};
