#include <linux/sockios.h>
#include <net/if.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <thread>

#include "verbs.h"

namespace {

class Faults : public Verbs {
protected:
    static void stage(const char* fault) { ASSERT_EQ(SIM(fault)(fault), 0); }

    // Returns the errno, or 0.
    static int ask_interface(unsigned long what, ifreq& request) {
        std::strcpy(request.ifr_name, "sim0");
        const int handle = socket(AF_INET, SOCK_DGRAM, 0);
        const int error = ioctl(handle, what, &request) == 0 ? 0 : errno;
        close(handle);
        return error;
    }

    static bool has_carrier() {
        ifreq request{};
        return ask_interface(SIOCGIFFLAGS, request) == 0 && (request.ifr_flags & IFF_RUNNING) != 0;
    }

    // Returns the errno, or 0.
    int try_pd() const {
        ibv_pd* other = ibv_alloc_pd(context);
        return other != nullptr ? ibv_dealloc_pd(other) : errno;
    }

    static bool can_open() {
        ibv_context* other = open_device();
        return other != nullptr && ibv_close_device(other) == 0;
    }
};

TEST_F(Faults, ASendErrorFlushesTheRestUntilAReset) {
    stage("tx-error,after=1");
    EXPECT_EQ(send(3), (Statuses{done, denied, flushed}));
    EXPECT_EQ(receive(), Statuses{done});
    EXPECT_EQ(move_to(IBV_QPS_RTS), EINVAL);
    EXPECT_EQ(send(), Statuses{flushed});
    start();
    EXPECT_EQ(send(), Statuses{done});
}

TEST_F(Faults, AReceiveErrorFlushesTheRestUntilAReset) {
    stage("rx-error,after=1");
    EXPECT_EQ(receive(3), (Statuses{done, denied, flushed}));
    EXPECT_EQ(receive(), Statuses{flushed});
    start();
    EXPECT_EQ(receive(), Statuses{done});
}

TEST_F(Faults, ALengthErrorComesAgainAndDoesNoHarm) {
    stage("rx-length-error,every=2");
    EXPECT_EQ(receive(5), (Statuses{IBV_WC_LOC_LEN_ERR, done, done, IBV_WC_LOC_LEN_ERR, done}));
}

TEST_F(Faults, AStalledSendWaits) {
    stage("tx-stall");
    EXPECT_EQ(send(2), Statuses{});
    EXPECT_EQ(captured(), 0);
    ASSERT_EQ(SIM(clear)("tx-stall,port=0"), 0);
    EXPECT_EQ(step(), (Statuses{done, done}));
}

TEST_F(Faults, AStalledReceiveLosesItsFrame) {
    stage("rx-stall");
    EXPECT_EQ(receive(), Statuses{});
    ASSERT_EQ(SIM(clear)("rx-stall"), 0);
    EXPECT_EQ(step(), Statuses{});
    EXPECT_EQ(receive(), Statuses{done});
}

TEST_F(Faults, ALinkFlapsAgainAndAgain) {
    stage("link-down,after=2,every=2,ms=1");
    for (int flap = 0; flap < 2; ++flap) {
        send(2);
        EXPECT_EQ(next_event(), -EAGAIN);
        step();
        EXPECT_EQ(next_event(), IBV_EVENT_PORT_ERR);
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
        step();
        EXPECT_EQ(next_event(), IBV_EVENT_PORT_ACTIVE);
    }
}

TEST_F(Faults, TheCarrierCanLagBehindTheEvent) {
    ASSERT_EQ(SIM(set_link)(0, 0), 0);
    EXPECT_EQ(send(), Statuses{done});
    EXPECT_EQ(captured(), 0);
    stage("no-carrier");
    ASSERT_EQ(SIM(set_link)(0, 1), 0);
    EXPECT_EQ(next_event(), IBV_EVENT_PORT_ERR);
    EXPECT_EQ(next_event(), IBV_EVENT_PORT_ACTIVE);
    EXPECT_FALSE(has_carrier());
    ASSERT_EQ(SIM(clear)("no-carrier"), 0);
    EXPECT_TRUE(has_carrier());
}

TEST_F(Faults, AFailedDeviceOnlyTearsDown) {
    stage("fatal");
    EXPECT_EQ(next_event(), IBV_EVENT_DEVICE_FATAL);
    EXPECT_EQ(next_event(), -EAGAIN);
    EXPECT_EQ(send(), Statuses{});
    EXPECT_FALSE(can_open());
    ASSERT_EQ(SIM(clear)("fatal"), 0);
    EXPECT_TRUE(can_open());
    EXPECT_EQ(try_pd(), EIO);
    EXPECT_EQ(receive(), Statuses{});
}

// test/model sets RDMAV_ALLOW_DISASSOC_DESTROY, without which the teardown would fail too.
TEST_F(Faults, ARemovedDeviceHangsUpAndCanComeBack) {
    stage("fatal");
    stage("remove");
    EXPECT_EQ(next_event(), IBV_EVENT_DEVICE_FATAL);
    EXPECT_EQ(next_event(), IBV_EVENT_DEVICE_FATAL);
    EXPECT_EQ(next_event(), -EIO);
    pollfd events{context->async_fd, POLLIN, 0};
    EXPECT_TRUE(poll(&events, 1, 0) == 1 && (events.revents & POLLHUP) != 0);
    EXPECT_EQ(send(), Statuses{});
    ifreq request{};
    EXPECT_EQ(ask_interface(SIOCGIFMTU, request), ENODEV);
    EXPECT_NE(access("/sys/bus/pci/devices/0000:3b:00.0", F_OK), 0);
    EXPECT_FALSE(can_open());
    ASSERT_EQ(SIM(clear)(nullptr), 0);
    EXPECT_TRUE(can_open() && has_carrier());
    EXPECT_EQ(try_pd(), EIO);
}

TEST_F(Faults, TheNthCommandFailsAndTeardownIsNotCounted) {
    stage("fail-command,nth=3,times=2");
    for (const int expected : {0, 0, ENOMEM, ENOMEM, 0}) {
        EXPECT_EQ(try_pd(), expected);
    }
    stage("fail-command,name=create_qp,errno=28");
    EXPECT_EQ(try_pd(), 0);
    EXPECT_EQ(error_of(create_qp()), ENOSPC);
}

TEST_F(Faults, LockedMemoryCountsEachRegistrationAndRing) {
    stage("memlock,bytes=1048576");
    std::vector<ibv_mr*> regions;
    while (ibv_mr* region = ibv_reg_mr(pd, buffer, 1, 0)) {
        regions.push_back(region);
        ASSERT_LT(regions.size(), 256U);
    }
    EXPECT_EQ(errno, ENOMEM);
    EXPECT_EQ(error_of(ibv_create_cq(context, 1, nullptr, nullptr, 0)), ENOMEM);
    for (ibv_mr* region : regions) {
        ibv_dereg_mr(region);
    }
    EXPECT_EQ(ibv_dereg_mr(ibv_reg_mr(pd, buffer, 1, 0)), 0);
    stage("memlock,bytes=0");
    EXPECT_EQ(error_of(ibv_reg_mr(pd, buffer, 1, 0)), EPERM);
}

TEST_F(Faults, EachPermissionGuardsItsOwnCalls) {
    stage("no-net-raw");
    EXPECT_EQ(error_of(create_qp()), EPERM);
    EXPECT_EQ(error_of(create_flow()), EPERM);
    ifreq request{};
    EXPECT_EQ(ask_interface(SIOCGIFMTU, request) | ask_interface(SIOCSIFMTU, request), 0);
    stage("no-net-admin");
    EXPECT_EQ(ask_interface(SIOCGIFMTU, request), 0);
    EXPECT_EQ(ask_interface(SIOCSIFMTU, request), EPERM);
    stage("no-access");
    EXPECT_FALSE(can_open());
    EXPECT_TRUE(access("/dev/infiniband/uverbs0", W_OK) != 0 && errno == EACCES);
}

TEST_F(Faults, AHiddenFileComesBack) {
    stage("hide,path=/dev/infiniband/");
    EXPECT_NE(access("/dev/infiniband/uverbs0", F_OK), 0);
    ASSERT_EQ(SIM(clear)("hide,path=/dev/infiniband"), 0);
    EXPECT_TRUE(can_open());
}

TEST_F(Faults, OnlyACx3CanLackSteering) {
    ASSERT_EQ(SIM(fault)("no-steering"), is_mlx4() ? 0 : -EINVAL);
    if (is_mlx4()) {
        EXPECT_EQ(error_of(create_flow()), 93);
    }
}

TEST_F(Faults, BadTextStagesNothing) {
    for (const char* text : {"", "tx", "tx-error,port=1", "tx-error,after", "hide"}) {
        EXPECT_EQ(SIM(fault)(text), -EINVAL) << text;
    }
    EXPECT_EQ(SIM(fault)(nullptr), -EINVAL);
    EXPECT_EQ(SIM(clear)("tx"), -EINVAL);
    EXPECT_EQ(send(), Statuses{done});
}

}  // namespace
