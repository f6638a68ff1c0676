// libfabric's API, where Open MPI does not reach. test_provider.py runs it under `mlxq sim`.
#include <gtest/gtest.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <sched.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <memory>

namespace {

using Info = std::unique_ptr<fi_info, decltype(&fi_freeinfo)>;
using Name = std::array<char, 64>;

constexpr int patience = 20'000;

Info offer(const std::function<void(fi_info&)>& ask) {
    const Info hints(fi_allocinfo(), fi_freeinfo);
    hints->fabric_attr->prov_name = strdup("mlxq");
    ask(*hints);
    fi_info* info = nullptr;
    fi_getinfo(FI_VERSION(1, 9), nullptr, nullptr, 0, hints.get(), &info);
    return {info, fi_freeinfo};
}

TEST(Hints, WhatCannotBeMetIsDeclined) {
    const std::function<void(fi_info&)> asks[] = {
        [](fi_info& hints) { hints.caps = FI_RMA; },
        [](fi_info& hints) { hints.caps = FI_MSG | FI_MULTI_RECV; },
        [](fi_info& hints) { hints.caps = FI_TAGGED | FI_HMEM; },
        [](fi_info& hints) { hints.addr_format = FI_SOCKADDR_IN; },
        [](fi_info& hints) { hints.ep_attr->type = FI_EP_DGRAM; },
        [](fi_info& hints) { hints.ep_attr->tx_ctx_cnt = 2; },
        [](fi_info& hints) { hints.tx_attr->inject_size = 129; },
        [](fi_info& hints) { hints.tx_attr->op_flags = FI_COMMIT_COMPLETE; },
        [](fi_info& hints) { hints.rx_attr->msg_order = FI_ORDER_RAW; },
        [](fi_info& hints) { hints.rx_attr->iov_limit = 65; },
        [](fi_info& hints) { hints.domain_attr->cq_data_size = 9; },
        [](fi_info& hints) { hints.domain_attr->cntr_cnt = 1; },
        [](fi_info& hints) { hints.fabric_attr->name = strdup("other"); }};
    for (const auto& ask : asks) {
        EXPECT_EQ(offer(ask), nullptr) << "hint " << &ask - asks;
    }
}

TEST(Hints, OnlyALocalServiceIsTolerated) {
    const auto is_offered = [](const char* service, uint64_t flags) {
        const Info hints = offer([](fi_info&) {});
        fi_info* info = nullptr;
        fi_getinfo(FI_VERSION(1, 9), nullptr, service, flags, hints.get(), &info);
        return Info(info, fi_freeinfo) != nullptr;
    };
    EXPECT_TRUE(is_offered("9228", FI_SOURCE));
    EXPECT_FALSE(is_offered("9228", 0));
}

TEST(Hints, OnlyWhatIsAskedForIsGrantedAndNothingStarts) {
    const auto threads = [] {
        return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
    };
    const auto before = threads();
    const Info info = offer([](fi_info& hints) {
        hints.caps = FI_TAGGED | FI_SEND;
        hints.mode = FI_CONTEXT;
        hints.domain_attr->threading = FI_THREAD_DOMAIN;
    });
    ASSERT_NE(info, nullptr);
    EXPECT_EQ(info->caps, FI_TAGGED | FI_SEND | FI_LOCAL_COMM | FI_REMOTE_COMM);
    EXPECT_EQ(info->mode, 0U);
    EXPECT_EQ(info->domain_attr->threading, FI_THREAD_DOMAIN);
    EXPECT_EQ(threads(), before);
}

// Two endpoints of one domain, at addresses 0 and 1. Both send into one queue and receive into
// another, and either queue drives both.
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
        EXPECT_EQ(fi_enable(endpoint), 0);
        Name name{};
        size_t size = name.size();
        EXPECT_EQ(fi_getname(&endpoint->fid, name.data(), &size), 0);
        EXPECT_EQ(fi_av_insert(addresses, name.data(), 1, nullptr, 0, nullptr), 1);
    }

    void TearDown() override {
        ASSERT_FALSE(HasFatalFailure());
        for (fid* used : {&addresses->fid, &sent->fid, &domain->fid, &fabric->fid}) {
            EXPECT_EQ(fi_close(used), -FI_EBUSY);
        }
        for (fid* each : {&a->fid, &b->fid, &addresses->fid, &sent->fid, &received->fid,
                          &domain->fid, &fabric->fid}) {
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

    Info info = offer(
        [](fi_info& hints) { hints.caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_SOURCE; });
    cpu_set_t cpus{};
    fid_fabric* fabric = nullptr;
    fid_domain* domain = nullptr;
    fid_av* addresses = nullptr;
    fid_cq* sent = nullptr;
    fid_cq* received = nullptr;
    fid_ep* a = nullptr;
    fid_ep* b = nullptr;
    fi_addr_t source = 0;
    fi_context context{};
    char text[16]{};
};

TEST_F(Endpoints, PlainAndTaggedMessagesAreMatchedApart) {
    EXPECT_EQ(fi_tinject(b, "tagged", 7, 0, 0), 0);
    EXPECT_EQ(fi_injectdata(b, "plain", 6, 42, 0), 0);
    const iovec halves[] = {{text, 2}, {text + 2, 14}};
    EXPECT_EQ(fi_recvv(a, halves, nullptr, 2, FI_ADDR_UNSPEC, &context), 0);
    const fi_cq_err_entry entry = next(received);
    EXPECT_STREQ(text, "plain");
    EXPECT_EQ(std::tuple(entry.op_context, entry.flags, entry.len, entry.data, source),
              std::tuple(&context, FI_MSG | FI_RECV | FI_REMOTE_CQ_DATA, 6U, 42U, 1U));

    EXPECT_EQ(fi_trecv(a, text, 3, nullptr, 1, 0, 0, &context), 0);
    const fi_cq_err_entry cut = next(received);
    EXPECT_EQ(std::tuple(cut.err, cut.len, cut.olen), std::tuple(FI_ETRUNC, 3U, 4U));
    EXPECT_EQ(next(sent, 0).err, FI_EAGAIN);
}

TEST_F(Endpoints, FailedSendThatNobodyCanOwnGivesNoEntry) {
    fid_ep* gone = nullptr;
    open(gone, 0);
    EXPECT_EQ(fi_tinject(b, "", 0, 2, 0), 0);
    EXPECT_EQ(fi_trecv(gone, nullptr, 0, nullptr, 1, 0, 0, &context), 0);
    EXPECT_EQ(next(received).err, 0);
    EXPECT_EQ(fi_close(&gone->fid), 0);

    for (void* owner : {static_cast<void*>(nullptr), static_cast<void*>(&context)}) {
        const fi_msg_tagged message{nullptr, nullptr, 0, 2, 0, 0, owner, 0};
        EXPECT_EQ(fi_tsendmsg(b, &message, 0), 0);
    }
    const fi_cq_err_entry entry = next(sent);
    EXPECT_EQ(std::tuple(entry.err, entry.op_context), std::tuple(FI_ESHUTDOWN, &context));
}

TEST_F(Endpoints, SendsCompleteAsTheirFlagsSay) {
    char changing[] = "first";
    const iovec buffer{changing, sizeof changing};
    const fi_msg_tagged message{&buffer, nullptr, 1, 0, 7, 0, &context, 0};
    EXPECT_EQ(fi_tsendmsg(b, &message, FI_COMPLETION | FI_INJECT | FI_MATCH_COMPLETE), 0);
    changing[0] = 'w';
    EXPECT_EQ(fi_tsendmsg(b, &message, 0), 0);
    EXPECT_EQ(next(sent, 20).err, FI_EAGAIN);
    EXPECT_EQ(fi_trecv(a, text, sizeof text, nullptr, 1, 7, 0, nullptr), 0);
    EXPECT_EQ(next(sent).flags, FI_TAGGED | FI_SEND);
    EXPECT_EQ(next(received).err, 0);
    EXPECT_STREQ(text, "first");
    EXPECT_EQ(fi_tsendmsg(b, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE), 0);
    EXPECT_EQ(next(sent).err, 0);
    EXPECT_EQ(next(sent, 0).err, FI_EAGAIN);
}

TEST_F(Endpoints, MessagesArePeekedAtClaimedAndDiscarded) {
    for (const char* word : {"one", "two", "six"}) {
        const iovec buffer{const_cast<char*>(word), 4};
        const fi_msg_tagged message{&buffer, nullptr, 1, 1, 7, 0, nullptr, 0};
        EXPECT_EQ(fi_tsendmsg(a, &message, FI_TRANSMIT_COMPLETE), 0);
        EXPECT_EQ(next(sent).err, 0);
    }
    EXPECT_EQ(look(FI_CLAIM), -FI_EINVAL);
    const uint64_t steps[] = {FI_PEEK,
                              FI_PEEK | FI_DISCARD,
                              FI_PEEK | FI_CLAIM,
                              FI_CLAIM | FI_DISCARD,
                              FI_PEEK | FI_CLAIM,
                              FI_CLAIM};
    for (const uint64_t flags : steps) {
        EXPECT_EQ(look(flags, {text, sizeof text}), 0);
        const fi_cq_err_entry entry = next(received);
        EXPECT_EQ(std::tuple(entry.err, entry.len, entry.tag), std::tuple(0, 4U, 7U)) << flags;
        EXPECT_STREQ(text, flags == FI_CLAIM ? "six" : "");
    }
    EXPECT_EQ(look(FI_PEEK), 0);
    EXPECT_EQ(next(received).err, FI_ENOMSG);
}

TEST_F(Endpoints, AQueueKeepsAnyNumberOfCompletionsInOrder) {
    std::vector<fi_context> contexts(3000);
    for (fi_context& each : contexts) {
        EXPECT_EQ(fi_trecv(a, text, 1, nullptr, 1, 0, 0, &each), 0);
    }
    for (fi_context& each : contexts) {
        EXPECT_EQ(fi_cancel(&a->fid, &each), 0);
    }
    for (fi_context& each : contexts) {
        const fi_cq_err_entry entry = next(received);
        ASSERT_EQ(std::tuple(entry.err, entry.op_context), std::tuple(FI_ECANCELED, &each));
    }
    EXPECT_EQ(fi_cq_signal(received), 0);
    EXPECT_EQ(next(received, -1).err, FI_EAGAIN);
}

TEST_F(Endpoints, AddressesAreCheckedRemovedAndUsedAgain) {
    std::array<Name, 2> names{Name{"not a card"}};
    size_t size = sizeof(Name);
    EXPECT_EQ(fi_av_lookup(addresses, 1, names[1].data(), &size), 0);
    fi_addr_t address = 1;
    EXPECT_EQ(fi_av_remove(addresses, &address, 1, 0), 0);
    EXPECT_EQ(fi_av_remove(addresses, &address, 1, 0), -FI_EINVAL);
    EXPECT_EQ(fi_inject(a, "", 0, 1), -FI_EINVAL);

    std::array<fi_addr_t, 2> given{};
    EXPECT_EQ(fi_av_insert(addresses, names.data(), 2, given.data(), 0, nullptr), 1);
    EXPECT_EQ(given, (std::array<fi_addr_t, 2>{FI_ADDR_NOTAVAIL, 1}));
    EXPECT_EQ(fi_inject(a, "again", 6, 1), 0);
    EXPECT_EQ(fi_recv(b, text, sizeof text, nullptr, 0, nullptr), 0);
    EXPECT_EQ(next(received).len, 6U);
}

TEST_F(Endpoints, WhatIsNotOfferedIsRefused) {
    const std::array<char, 129> large{};
    EXPECT_EQ(fi_inject(a, large.data(), large.size(), 1), -FI_EMSGSIZE);
    EXPECT_EQ(fi_recv(a, text, 1, nullptr, 2, nullptr), -FI_EINVAL);
    EXPECT_EQ(look(FI_MULTI_RECV), -FI_EBADFLAGS);
    EXPECT_EQ(look(FI_DISCARD), -FI_EBADFLAGS);
    EXPECT_EQ(fi_inject_write(a, text, 1, 1, 0, 0), -FI_ENOSYS);
    EXPECT_EQ(fi_ep_bind(a, &sent->fid, FI_SEND), -FI_EOPBADSTATE);
    size_t size = 0;
    EXPECT_EQ(fi_getname(&a->fid, nullptr, &size), -FI_ETOOSMALL);
    EXPECT_EQ(size, sizeof(Name));
}

TEST_F(Endpoints, AnEventQueueHoldsWhatTheProgramWrites) {
    fi_eq_attr attributes{.flags = FI_WRITE, .wait_obj = FI_WAIT_UNSPEC};
    fid_eq* events = nullptr;
    ASSERT_EQ(fi_eq_open(fabric, &attributes, &events, nullptr), 0);
    uint32_t kind = 0;
    EXPECT_EQ(fi_eq_write(events, 9, "event", 6, 0), 6);
    EXPECT_EQ(fi_eq_read(events, &kind, text, 5, 0), -FI_ETOOSMALL);
    EXPECT_EQ(fi_eq_read(events, &kind, text, sizeof text, 0), 6);
    EXPECT_EQ(std::tuple(kind, std::string(text)), std::tuple(9U, "event"));
    EXPECT_EQ(fi_eq_sread(events, &kind, text, sizeof text, 1, 0), -FI_EAGAIN);
    EXPECT_EQ(fi_close(&events->fid), 0);
}

}  // namespace
