#include <infiniband/mlx5dv.h>
#include <poll.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/mlx4-abi.h>
#include <unistd.h>

#include <utility>

#include "verbs.h"

namespace {

TEST_F(Verbs, FramesGoBothWaysAndOnlyOnAStep) {
    EXPECT_EQ(send(), Statuses{done});
    EXPECT_EQ(SIM(capture)(0, buffer, 10), -EMSGSIZE);
    EXPECT_EQ(captured(), 64);
    EXPECT_EQ(captured(), 0);
    std::memset(buffer, 0, page);
    EXPECT_EQ(receive(), Statuses{done});
    EXPECT_EQ(std::memcmp(buffer, frame.data(), frame.size()), 0);
}

TEST_F(Verbs, InjectionRefusesWhatNoWireCarries) {
    EXPECT_EQ(SIM(inject)(1, frame.data(), frame.size()), -ENODEV);
    EXPECT_EQ(SIM(inject)(0, frame.data(), 13), -EINVAL);
    EXPECT_EQ(SIM(inject)(0, frame.data(), 65536), -EMSGSIZE);
    for (int count = 0; count < 65536; ++count) {
        ASSERT_EQ(SIM(inject)(0, frame.data(), frame.size()), 0);
    }
    EXPECT_EQ(SIM(inject)(0, frame.data(), frame.size()), -ENOBUFS);
    EXPECT_EQ(SIM(step)(), 65536);
}

TEST_F(Verbs, ObjectsInUseAreBusy) {
    EXPECT_EQ(ibv_dealloc_pd(pd), EBUSY);
    EXPECT_EQ(ibv_destroy_cq(cq), EBUSY);
    EXPECT_EQ(ibv_destroy_qp(qp), EBUSY);
}

TEST_F(Verbs, StatesComeInOrder) {
    EXPECT_EQ(move_to(IBV_QPS_INIT), EINVAL);
    EXPECT_EQ(move_to(IBV_QPS_RESET), 0);
    EXPECT_EQ(move_to(IBV_QPS_RTS), EINVAL);
    EXPECT_EQ(move_to(IBV_QPS_ERR), EINVAL);
}

TEST_F(Verbs, TheErrorStateFlushesBothQueues) {
    ASSERT_EQ(move_to(IBV_QPS_ERR), 0);
    EXPECT_EQ(send(), Statuses{flushed});
    EXPECT_EQ(receive(), Statuses{flushed});
}

TEST_F(Verbs, PrioritiesHaveALimit) {
    EXPECT_EQ(error_of(create_flow(is_mlx4() ? 4096 : 16)), is_mlx4() ? EINVAL : ENOMEM);
}

TEST_F(Verbs, OnlyMlx5HeedsARulesEtherType) {
    ASSERT_EQ(ibv_destroy_flow(flow), 0);
    flow = create_flow(0, 0x0806);
    EXPECT_EQ(receive().size(), is_mlx4() ? 1U : 0U);
}

TEST_F(Verbs, AnArmedQueueRaisesOneEvent) {
    channel = ibv_create_comp_channel(context);
    fcntl(channel->fd, F_SETFL, O_NONBLOCK);
    ASSERT_EQ(ibv_destroy_flow(flow) | ibv_destroy_qp(qp) | ibv_destroy_cq(cq), 0);
    cq = ibv_create_cq(context, 64, nullptr, channel, 0);
    qp = create_qp();
    start();
    flow = create_flow();
    ibv_cq* raised = nullptr;
    void* cookie = nullptr;
    for (const bool arm : {false, true, false, true}) {
        ASSERT_EQ(arm ? ibv_req_notify_cq(cq, 0) : 0, 0);
        receive(2);
        EXPECT_EQ(ibv_get_cq_event(channel, &raised, &cookie), arm ? 0 : -1);
        ibv_ack_cq_events(cq, arm ? 1 : 0);
    }
}

// EAL's interrupt thread would wake, and race with net/mlx4's teardown.
TEST_F(Verbs, ClosingTheDeviceWakesNobody) {
    ibv_context* other = open_device();
    close(std::exchange(other->cmd_fd, -1));
    pollfd events{other->async_fd, POLLIN, 0};
    EXPECT_EQ(poll(&events, 1, 0), 0);
    ibv_close_device(other);
}

TEST_F(Verbs, ADeregisteredKeyIsRefusedEvenForTheSameMemory) {
    ASSERT_EQ(ibv_dereg_mr(mr), 0);
    mr = ibv_reg_mr(pd, buffer, page, IBV_ACCESS_LOCAL_WRITE);
    EXPECT_EQ(send(), Statuses{denied});
}

TEST_F(Verbs, MemoryThatIsMappedAgainWorksWithANewKey) {
    map(PROT_READ | PROT_WRITE, buffer);
    ASSERT_EQ(ibv_dereg_mr(mr), 0);
    mr = ibv_reg_mr(pd, buffer, page, 0);
    key = mr->lkey;
    EXPECT_EQ(send(), Statuses{done});
    EXPECT_EQ(receive(), Statuses{denied}) << "it has no write access";
}

TEST_F(Verbs, OnlyPagesThatAreThereCanBeRegistered) {
    void* other = map(PROT_NONE);
    EXPECT_EQ(error_of(ibv_reg_mr(pd, other, page, IBV_ACCESS_LOCAL_WRITE)), EFAULT);
    map(PROT_READ, other);
    EXPECT_EQ(error_of(ibv_reg_mr(pd, other, page, IBV_ACCESS_LOCAL_WRITE)), EFAULT);
    munmap(other, page);
    EXPECT_EQ(error_of(ibv_reg_mr(pd, other, page, 0)), EFAULT);
}

TEST_F(Verbs, ACopyOfTheDescriptorMapsOnlyRegisters) {
    // As one that came over a socket, which the model has not seen being made.
    const int copy = fcntl(context->cmd_fd, F_DUPFD, 0);
    const auto size = static_cast<size_t>(getpagesize());
    mlx5dv_qp found{};
    found.comp_mask = MLX5DV_QP_MASK_UAR_MMAP_OFFSET;
    mlx5dv_obj object{};
    object.qp = {qp, &found};
    ASSERT_TRUE(is_mlx4() || mlx5dv_init_obj(&object, MLX5DV_OBJ_QP) == 0);
    const off_t offset = found.uar_mmap_offset;
    void* doorbell = mmap(nullptr, size, PROT_WRITE, MAP_SHARED, copy, offset);
    EXPECT_NE(doorbell, MAP_FAILED);
    EXPECT_EQ(mmap(nullptr, size, PROT_WRITE, MAP_SHARED, copy, offset + 100L * getpagesize()),
              MAP_FAILED);
    EXPECT_EQ(write(copy, frame.data(), frame.size()), -1);
    munmap(doorbell, size);
    close(copy);
}

TEST_F(Verbs, AnImportedContextEndsWithItsLastDescriptor) {
    const int copy = dup(context->cmd_fd);
    ibv_context* imported = ibv_import_device(copy);
    if (is_mlx4()) {
        EXPECT_EQ(error_of(imported), EOPNOTSUPP);
        close(copy);
        return;
    }
    ASSERT_NE(imported, nullptr);
    ibv_close_device(imported);
    EXPECT_EQ(send(), Statuses{done});

    ibv_context* first = open_device();
    imported = ibv_import_device(dup(first->cmd_fd));
    ibv_close_device(first);
    ibv_pd* own = ibv_alloc_pd(imported);
    ASSERT_NE(own, nullptr);
    EXPECT_EQ(ibv_dealloc_pd(own), 0);
    ibv_close_device(imported);
}

TEST_F(Verbs, AnOldKernelImportsNothing) {
    ASSERT_EQ(SIM(fault)("old-kernel"), 0);
    ibv_context* old = open_device();
    ASSERT_NE(old, nullptr);
    const int copy = dup(old->cmd_fd);
    EXPECT_EQ(ibv_import_device(copy), nullptr);
    close(copy);
    ibv_close_device(old);
}

// Each of these is a violation, so test/model runs them one at a time.
class Misuse : public Verbs {
protected:
    // Posts an mlx5 no-op by hand, and returns its doorbell.
    uint64_t post_nop(uint16_t index) {
        mlx5dv_obj objects{};
        objects.qp = {qp, &rings};
        EXPECT_EQ(mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP), 0);
        auto* control = static_cast<mlx5_wqe_ctrl_seg*>(rings.sq.buf) + index * 4;
        mlx5dv_set_ctrl_seg(control, index, MLX5_OPCODE_NOP, 0, qp->qp_num, 0, 1, 0, 0);
        uint64_t doorbell = 0;
        std::memcpy(&doorbell, control, sizeof doorbell);
        return doorbell;
    }

    void record(uint32_t count) const {
        static_cast<volatile uint32_t*>(rings.dbrec)[MLX5_SND_DBR] = htobe32(count);
    }
    void ring(uint64_t doorbell) const {
        *static_cast<volatile uint64_t*>(rings.bf.reg) = doorbell;
    }

    mlx5dv_qp rings{};
};

TEST_F(Misuse, MappedAgain) {
    map(PROT_READ | PROT_WRITE, buffer);
    EXPECT_EQ(send(), Statuses{denied});
}

TEST_F(Misuse, Discarded) {
    madvise(buffer, page, MADV_DONTNEED);
    EXPECT_EQ(receive(), Statuses{denied});
}

TEST_F(Misuse, Moved) {
    void* other = map(PROT_NONE);
    ASSERT_EQ(mremap(buffer, page, page, MREMAP_MAYMOVE | MREMAP_FIXED, other), other);
    EXPECT_EQ(receive(), Statuses{denied});
}

TEST_F(Misuse, NoDoorbell) {
    post_nop(0);
    record(1);
}

TEST_F(Misuse, DoorbellOnlyAfterAStep) {
    const uint64_t first = post_nop(0);
    record(1);
    ring(first);
    const uint64_t second = post_nop(1);
    record(2);
    step();
    ring(second);
    step();
}

TEST_F(Misuse, DoorbellBeforeRecord) {
    const uint64_t doorbell = post_nop(0);
    ring(doorbell);
    record(1);
    step();
}

TEST_F(Misuse, Mlx4RingInsideAPage) {
    ib_uverbs_create_cq_resp response{};
    const auto memory = reinterpret_cast<uintptr_t>(buffer);
    std::array<uint64_t, 7> words{};
    const ib_uverbs_cmd_hdr header{IB_USER_VERBS_CMD_CREATE_CQ, sizeof words / 4, 2};
    ib_uverbs_create_cq request{};
    request.response = reinterpret_cast<uintptr_t>(&response);
    request.cqe = 1;
    request.comp_channel = -1;
    const mlx4_ib_create_cq ring{memory + 64, memory};
    std::memcpy(&words[0], &header, sizeof header);
    std::memcpy(&words[1], &request, sizeof request);
    std::memcpy(&words[5], &ring, sizeof ring);
    EXPECT_EQ(write(context->cmd_fd, words.data(), sizeof words), ssize_t{sizeof words});
}

}  // namespace
