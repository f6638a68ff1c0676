// libfabric's API, where Open MPI does not reach. test_provider.py runs it under `mlxq sim`.
#include <malloc.h>

#include <filesystem>
#include <fstream>
#include <set>

#include "endpoints.h"

namespace mlxq::test {
namespace {

TEST(Hints, WhatCannotBeMetIsDeclined) {
    const std::function<void(fi_info&)> asks[] = {
        [](fi_info& hints) { hints.caps = FI_RMA | FI_RMA_EVENT; },
        [](fi_info& hints) { hints.caps = FI_MSG | FI_TRIGGER; },
        [](fi_info& hints) { hints.caps = FI_TAGGED | FI_HMEM; },
        [](fi_info& hints) { hints.addr_format = FI_SOCKADDR_IN6; },
        [](fi_info& hints) { hints.ep_attr->type = FI_EP_DGRAM; },
        [](fi_info& hints) { hints.ep_attr->tx_ctx_cnt = 2; },
        [](fi_info& hints) { hints.tx_attr->inject_size = 129; },
        [](fi_info& hints) { hints.tx_attr->op_flags = FI_COMMIT_COMPLETE; },
        [](fi_info& hints) { hints.rx_attr->msg_order = FI_ORDER_SAW; },
        [](fi_info& hints) { hints.rx_attr->iov_limit = 65; },
        [](fi_info& hints) { hints.domain_attr->cq_data_size = 9; },
        [](fi_info& hints) { hints.domain_attr->ep_cnt = 32; },
        [](fi_info& hints) { hints.ep_attr->max_order_waw_size = 8193; },
        [](fi_info& hints) { hints.fabric_attr->name = strdup("other"); }};
    for (const auto& ask : asks) {
        EXPECT_EQ(offer(ask), nullptr) << "hint " << &ask - asks;
    }
}

TEST(Hints, NodeAndServiceNameEitherEnd) {
    const Info hints = offer([](fi_info&) {});
    const std::string own = static_cast<const char*>(hints->src_addr);
    const std::string ip = own.substr(own.rfind(':') + 1);
    const auto source = [&](const char* node, const char* service, uint64_t flags) {
        fi_info* info = nullptr;
        fi_getinfo(FI_VERSION(1, 9), node, service, flags, hints.get(), &info);
        const Info owner(info, fi_freeinfo);
        return std::string(info != nullptr ? static_cast<const char*>(info->src_addr) : "none");
    };
    EXPECT_TRUE(ip.starts_with("198.18.")) << own;
    EXPECT_EQ(source(nullptr, nullptr, 0), own);
    EXPECT_EQ(source(nullptr, "9228", FI_SOURCE), own + ":9228");
    EXPECT_EQ(source(ip.c_str(), "9228", FI_SOURCE), own + ":9228");
    EXPECT_EQ(source("127.0.0.1", nullptr, FI_SOURCE), own);
    EXPECT_EQ(source("192.0.2.1", nullptr, FI_SOURCE), "none");
    EXPECT_EQ(source("no address", nullptr, FI_SOURCE | FI_NUMERICHOST), "none");
    EXPECT_EQ(source(nullptr, "no service", FI_SOURCE), own);
    EXPECT_EQ(source(ip.c_str(), "9228", 0), own);
    EXPECT_EQ(source(nullptr, "9228", 0), "none");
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

TEST_F(Endpoints, APollSetNamesWhatHasNewsInTurn) {
    fid_poll* set = nullptr;
    fi_poll_attr attributes{};
    ASSERT_EQ(fi_poll_open(domain, &attributes, &set), 0);
    received->fid.context = &received;
    messages->fid.context = &messages;
    for (fid* member : {&received->fid, &messages->fid, &accesses->fid}) {
        EXPECT_EQ(fi_poll_add(set, member, 0), 0);
    }
    EXPECT_EQ(fi_poll_add(set, &received->fid, 0), -FI_EALREADY);
    EXPECT_EQ(fi_poll_add(set, &addresses->fid, 0), -FI_EINVAL);
    void* news = nullptr;
    EXPECT_EQ(fi_poll(set, &news, 1), 0);

    EXPECT_EQ(fi_recv(a, text, sizeof text, nullptr, FI_ADDR_UNSPEC, nullptr), 0);
    EXPECT_EQ(fi_inject(b, "news", 5, 0), 0);
    while (news != &received) {
        ASSERT_GE(fi_poll(set, &news, 1), 0);
    }
    EXPECT_EQ(fi_cntr_add(messages, 1), 0);
    for (void* expected : std::array<void*, 3>{&messages, &received, &received}) {
        EXPECT_EQ(fi_poll(set, &news, 1), 1);
        EXPECT_EQ(news, expected);
    }
    EXPECT_EQ(next(received).len, 5U);
    EXPECT_EQ(fi_poll(set, &news, 1), 0);

    // The counter comes back to the value that was last reported.
    EXPECT_EQ(fi_cntr_set(messages, fi_cntr_read(messages) - 1), 0);
    EXPECT_EQ(fi_inject(b, "more", 5, 0), 0);
    EXPECT_EQ(fi_poll(set, &news, 1), 1);
    EXPECT_EQ(news, &messages);

    EXPECT_EQ(fi_poll_del(set, &received->fid, 0), 0);
    EXPECT_EQ(fi_poll_del(set, &received->fid, 0), -FI_EINVAL);
    EXPECT_EQ(fi_close(&set->fid), 0);
}

TEST_F(Endpoints, OneReadAfterAPauseFindsEachMessage) {
    for (unsigned round = 0; round < 20; ++round) {
        EXPECT_EQ(fi_recv(a, text, sizeof text, nullptr, FI_ADDR_UNSPEC, nullptr), 0);
        EXPECT_EQ(fi_inject(b, "news", 5, 0), 0);
        usleep(1000);
        // The first message waits for the connection.
        EXPECT_EQ(next(received, round == 0 ? patience : 0).len, 5U);
    }
}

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

TEST_F(Endpoints, FailureIsReportedWithOrWithoutAContext) {
    fid_ep* gone = nullptr;
    open(gone, 0);
    EXPECT_EQ(fi_tinject(b, "", 0, 2, 0), 0);
    EXPECT_EQ(fi_trecv(gone, nullptr, 0, nullptr, 1, 0, 0, &context), 0);
    EXPECT_EQ(next(received).err, 0);
    EXPECT_EQ(fi_close(&gone->fid), 0);

    for (void* owner : {static_cast<void*>(nullptr), static_cast<void*>(&context)}) {
        const fi_msg_tagged message{nullptr, nullptr, 0, 2, 0, 0, owner, 0};
        EXPECT_EQ(fi_tsendmsg(b, &message, 0), 0);
        const fi_cq_err_entry entry = next(sent);
        EXPECT_EQ(std::tuple(entry.err, entry.op_context), std::tuple(FI_ESHUTDOWN, owner));
    }
    EXPECT_EQ(fi_cntr_readerr(messages), 2U);
}

TEST_F(Endpoints, CountersSeeWhatQueuesLeaveOut) {
    EXPECT_EQ(fi_cntr_wait(messages, 1, 1), -FI_ETIMEDOUT);
    EXPECT_EQ(fi_inject(b, "a", 2, 0), 0);
    EXPECT_EQ(fi_send(b, "b", 2, nullptr, 0, nullptr), 0);
    EXPECT_EQ(fi_recv(a, text, 2, nullptr, 1, nullptr), 0);
    EXPECT_EQ(fi_cntr_wait(messages, 3, patience), 0);
    EXPECT_EQ(next(sent, 0).err, FI_EAGAIN);

    EXPECT_EQ(fi_recv(a, text, 1, nullptr, 1, nullptr), 0);
    EXPECT_EQ(fi_cntr_wait(messages, 4, patience), -FI_EAVAIL);
    EXPECT_EQ(std::tuple(fi_cntr_read(messages), fi_cntr_readerr(messages), fi_cntr_read(accesses)),
              std::tuple(3U, 1U, 0U));
}

TEST_F(Endpoints, OneBufferTakesManyMessages) {
    const size_t least = 5;
    EXPECT_EQ(fi_setopt(&a->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, sizeof least), 0);
    const iovec buffer{text, sizeof text};
    const fi_msg message{&buffer, nullptr, 1, FI_ADDR_UNSPEC, &context, 0};
    EXPECT_EQ(fi_recvmsg(a, &message, FI_MULTI_RECV), 0);
    for (const size_t offset : {0, 4, 8}) {
        EXPECT_EQ(fi_inject(b, "abcd", 4, 0), 0);
        const fi_cq_err_entry entry = next(received);
        EXPECT_EQ(std::tuple(entry.op_context, entry.buf, entry.len, entry.flags),
                  std::tuple(&context, text + offset, 4U,
                             FI_MSG | FI_RECV | (offset == 8 ? FI_MULTI_RECV : 0)));
    }
    EXPECT_STREQ(text, "abcdabcdabcd");

    EXPECT_EQ(fi_recvmsg(a, &message, FI_MULTI_RECV), 0);
    EXPECT_EQ(fi_cancel(&a->fid, &context), 0);
    const fi_cq_err_entry entry = next(received);
    EXPECT_EQ(std::tuple(entry.err, entry.flags & FI_MULTI_RECV),
              std::tuple(FI_ECANCELED, FI_MULTI_RECV));
}

TEST_F(Endpoints, AllThatAreAdvertisedOpenAndEachHasOneSetOfRings) {
    std::vector<fid_ep*> all{a, b};
    while (all.size() < info->domain_attr->ep_cnt) {
        ASSERT_NO_FATAL_FAILURE(open(all.emplace_back(), 0));
    }
    for (fid_ep* from : all) {
        for (fi_addr_t to = 0; to < all.size(); ++to) {
            EXPECT_EQ(fi_inject(from, "", 0, to), 0);
            EXPECT_EQ(fi_recv(all[to], nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr), 0);
        }
    }
    EXPECT_EQ(fi_cntr_wait(messages, 2 * all.size() * all.size(), patience), 0);

    std::set<std::string> files;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
        if (line.find("memfd:mlxq-msg") != std::string::npos) {
            // All but the address, so that the inode tells files apart.
            files.insert(line.substr(line.find(' ')));
        }
    }
    EXPECT_EQ(files.size(), all.size());
    for (fid_ep* extra : std::span(all).subspan(2)) {
        EXPECT_EQ(fi_close(&extra->fid), 0);
    }
}

Name stranger(unsigned number) {
    Name name{};
    std::snprintf(name.data(), name.size(), "mlxq1:0200000000aa:198.18.0.99:4000:4001:1402:%08x:c",
                  number);
    return name;
}

TEST_F(Endpoints, InsertingAndRemovingAddressesLeaksNothing) {
    const size_t before = mallinfo2().uordblks;
    for (unsigned round = 0; round < 70'000; ++round) {
        fi_addr_t address = 0;
        ASSERT_EQ(fi_av_insert(addresses, stranger(round).data(), 1, &address, 0, nullptr), 1);
        ASSERT_EQ(fi_av_remove(addresses, &address, 1, 0), 0);
    }
    EXPECT_LT(mallinfo2().uordblks, before + 100'000);
}

struct NewestApi : Endpoints {
    NewestApi() {
        info = offer([](fi_info& hints) { hints.caps = FI_MSG | FI_SOURCE; }, fi_version());
    }
};

// The entry is plain words here, since these headers need not be those of the library.
TEST_F(NewestApi, ErrorEntryHasItsSourceOnlyIfItHasTheRoom) {
    EXPECT_EQ(fi_inject(b, "long", 4, 0), 0);
    EXPECT_EQ(fi_recv(a, text, 1, nullptr, FI_ADDR_UNSPEC, nullptr), 0);
    std::array<uint64_t, 12> words{};
    ASSERT_EQ(fi_cq_sread(received, words.data(), 1, nullptr, patience), -FI_EAVAIL);
    EXPECT_EQ(received->ops->readerr(received, reinterpret_cast<fi_cq_err_entry*>(&words), 0), 1);
    EXPECT_EQ(words[10], fi_version() >= FI_VERSION(1, 20) ? 1U : 0U);
    EXPECT_EQ(words[11], 0U);
}

// On a port whose link is down.
using Unplugged = Endpoints;

TEST_F(Unplugged, OtherHostsFailAndThisOneWorks) {
    EXPECT_EQ(fi_av_insert(addresses, stranger(1).data(), 1, nullptr, 0, nullptr), 1);
    for (const auto& [to, error] : {std::pair(2, FI_EHOSTUNREACH), std::pair(1, 0)}) {
        EXPECT_EQ(fi_send(a, "", 0, nullptr, to, nullptr), 0);
        EXPECT_EQ(next(sent).err, error);
    }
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
}  // namespace mlxq::test
