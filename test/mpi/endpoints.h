// What the cases of fabric_test share.
#pragma once

#include <gtest/gtest.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <sched.h>

#include <array>
#include <cstring>
#include <memory>
#include <span>

namespace mlxq::test {

using Info = std::unique_ptr<fi_info, decltype(&fi_freeinfo)>;
using Name = std::array<char, 64>;

constexpr int patience = 20'000;

inline Info offer(const std::function<void(fi_info&)>& ask, uint32_t api = FI_VERSION(1, 9)) {
    const Info hints(fi_allocinfo(), fi_freeinfo);
    hints->fabric_attr->prov_name = strdup("mlxq");
    ask(*hints);
    fi_info* info = nullptr;
    fi_getinfo(api, nullptr, nullptr, 0, hints.get(), &info);
    return {info, fi_freeinfo};
}

// Two endpoints of one domain, at addresses 0 and 1. Both send into one queue and receive into
// another, and either queue drives both. One counter has their messages, and one their accesses.
class Endpoints : public testing::Test {
protected:
    void SetUp() override {
        sched_getaffinity(0, sizeof cpus, &cpus);
        ASSERT_NE(info, nullptr);
        ASSERT_EQ(fi_fabric(info->fabric_attr, &fabric, nullptr), 0);
        ASSERT_EQ(fi_domain(fabric, info.get(), &domain, nullptr), 0);
        fi_av_attr table{};
        ASSERT_EQ(fi_av_open(domain, &table, &addresses, nullptr), 0);
        fi_cq_attr tagged{.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC};
        ASSERT_EQ(fi_cq_open(domain, &tagged, &sent, nullptr), 0);
        ASSERT_EQ(fi_cq_open(domain, &tagged, &received, nullptr), 0);
        fi_cntr_attr counting{.wait_obj = FI_WAIT_UNSPEC};
        for (fid_cntr** counter : {&messages, &accesses}) {
            ASSERT_EQ(fi_cntr_open(domain, &counting, counter, nullptr), 0);
        }
        open(a, 0);
        open(b, FI_SELECTIVE_COMPLETION);
    }

    void open(fid_ep*& endpoint, uint64_t send_flags) {
        ASSERT_EQ(fi_endpoint(domain, info.get(), &endpoint, nullptr), 0);
        EXPECT_EQ(fi_inject(endpoint, "", 0, 0), -FI_EOPBADSTATE);
        EXPECT_EQ(fi_enable(endpoint), -FI_ENOAV);
        EXPECT_EQ(fi_ep_bind(endpoint, &addresses->fid, 0), 0);
        EXPECT_EQ(fi_enable(endpoint), -FI_ENOCQ);
        EXPECT_EQ(fi_ep_bind(endpoint, &sent->fid, FI_SEND | send_flags), 0);
        EXPECT_EQ(fi_ep_bind(endpoint, &received->fid, FI_RECV), 0);
        EXPECT_EQ(fi_ep_bind(endpoint, &messages->fid, FI_SEND | FI_RECV), 0);
        EXPECT_EQ(fi_ep_bind(endpoint, &accesses->fid, FI_READ | FI_WRITE), 0);
        EXPECT_EQ(fi_enable(endpoint), 0);
        Name name{};
        size_t size = name.size();
        EXPECT_EQ(fi_getname(&endpoint->fid, name.data(), &size), 0);
        EXPECT_EQ(fi_av_insert(addresses, name.data(), 1, nullptr, 0, nullptr), 1);
    }

    void TearDown() override {
        ASSERT_FALSE(HasFatalFailure());
        for (fid* used :
             {&addresses->fid, &sent->fid, &messages->fid, &domain->fid, &fabric->fid}) {
            EXPECT_EQ(fi_close(used), -FI_EBUSY);
        }
        for (fid* each : {&a->fid, &b->fid, &addresses->fid, &sent->fid, &received->fid,
                          &messages->fid, &accesses->fid, &domain->fid, &fabric->fid}) {
            EXPECT_EQ(fi_close(each), 0);
        }
        cpu_set_t now;
        sched_getaffinity(0, sizeof now, &now);
        EXPECT_TRUE(CPU_EQUAL(&now, &cpus));
    }

    // A success comes as an error entry whose error is 0.
    fi_cq_err_entry next(fid_cq* queue, int timeout = patience) {
        fi_cq_err_entry entry{};
        const ssize_t result = fi_cq_sreadfrom(queue, &entry, 1, &source, nullptr, timeout);
        if (result == -FI_EAVAIL) {
            EXPECT_EQ(fi_cq_readerr(queue, &entry, 0), 1);
        } else if (result != 1) {
            entry.err = static_cast<int>(-result);
        }
        return entry;
    }

    ssize_t look(uint64_t flags, iovec buffer = {}) {
        const fi_msg_tagged message{&buffer, nullptr, 1, FI_ADDR_UNSPEC, 7, 0, &context, 0};
        return fi_trecvmsg(b, &message, flags);
    }

    Info info = offer([](fi_info& hints) {
        hints.caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_SOURCE | FI_MULTI_RECV;
    });
    cpu_set_t cpus{};
    fid_fabric* fabric = nullptr;
    fid_domain* domain = nullptr;
    fid_av* addresses = nullptr;
    fid_cq* sent = nullptr;
    fid_cq* received = nullptr;
    fid_cntr* messages = nullptr;
    fid_cntr* accesses = nullptr;
    fid_ep* a = nullptr;
    fid_ep* b = nullptr;
    fi_addr_t source = 0;
    fi_context context{};
    char text[16]{};
};

}  // namespace mlxq::test
