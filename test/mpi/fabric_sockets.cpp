// Endpoints that are named by socket addresses. sim0 and sim1 must be joined by a cable.
#include <arpa/inet.h>

#include "endpoints.h"

namespace mlxq::test {
namespace {

Info offer_for(const char* interface, const char* node, const char* service, uint64_t flags,
               uint32_t format = FI_SOCKADDR) {
    const Info hints = offer([&](fi_info& hints) {
        hints.caps = FI_MSG | FI_SOURCE;
        hints.addr_format = format;
        hints.domain_attr->name = strdup(interface);
    });
    fi_info* info = nullptr;
    fi_getinfo(FI_VERSION(1, 9), node, service, flags, hints.get(), &info);
    return {info, fi_freeinfo};
}

// The kernel gives no other program a port below its ephemeral range unasked.
uint16_t unused_port() {
    return 10'000 + 2 * (getpid() % 10'000);
}

struct Host {
    explicit Host(Info offered) : info(std::move(offered)) {
        fi_av_attr table{};
        fi_cq_attr plain{.format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_UNSPEC};
        if (info == nullptr || fi_fabric(info->fabric_attr, &fabric, nullptr) != 0 ||
            fi_domain(fabric, info.get(), &domain, nullptr) != 0 ||
            fi_av_open(domain, &table, &addresses, nullptr) != 0 ||
            fi_cq_open(domain, &plain, &queue, nullptr) != 0 ||
            fi_endpoint(domain, info.get(), &endpoint, nullptr) != 0 ||
            fi_ep_bind(endpoint, &addresses->fid, 0) != 0 ||
            fi_ep_bind(endpoint, &queue->fid, FI_SEND | FI_RECV) != 0 || fi_enable(endpoint) != 0) {
            throw std::runtime_error("cannot open an endpoint");
        }
        if (size_t size = sizeof name; info->addr_format == FI_SOCKADDR_IN) {
            EXPECT_EQ(fi_getname(&endpoint->fid, &name, &size), 0);
            EXPECT_EQ(size, sizeof name);
        }
    }
    ~Host() {
        for (fid* each :
             {&endpoint->fid, &queue->fid, &addresses->fid, &domain->fid, &fabric->fid}) {
            EXPECT_EQ(fi_close(each), 0);
        }
    }

    fi_addr_t insert(const void* peer) const {
        fi_addr_t address = 0;
        fi_av_insert(addresses, peer, 1, &address, 0, nullptr);
        return address;
    }
    ssize_t tell(fi_addr_t peer, const std::string& text) const {
        ssize_t result = -FI_EAGAIN;
        while (result == -FI_EAGAIN) {
            result = fi_inject(endpoint, text.data(), text.size(), peer);
        }
        return result;
    }
    std::pair<fi_addr_t, std::string> hear() const {
        char text[16];
        fi_cq_msg_entry entry{};
        fi_addr_t source = 0;
        EXPECT_EQ(fi_recv(endpoint, text, sizeof text, nullptr, FI_ADDR_UNSPEC, nullptr), 0);
        EXPECT_EQ(fi_cq_sreadfrom(queue, &entry, 1, &source, nullptr, patience), 1);
        return {source, {text, entry.len}};
    }

    Info info;
    sockaddr_in name{};
    fid_fabric* fabric = nullptr;
    fid_domain* domain = nullptr;
    fid_av* addresses = nullptr;
    fid_cq* queue = nullptr;
    fid_ep* endpoint = nullptr;
};

TEST(Sockets, AClientReachesAServerByItsNodeAndService) {
    const Host server(offer_for("sim0", nullptr, nullptr, 0));
    const std::string node = inet_ntoa(server.name.sin_addr);
    const std::string service = std::to_string(ntohs(server.name.sin_port));

    for (const char* interface : {"sim1", "sim0"}) {
        const Host client(offer_for(interface, node.c_str(), service.c_str(), 0));
        const fi_addr_t of_server = client.insert(client.info->dest_addr);
        const fi_addr_t of_client = server.insert(&client.name);

        EXPECT_EQ(client.tell(of_server, "question"), 0);
        EXPECT_EQ(server.hear(), std::pair(of_client, std::string("question")));
        EXPECT_EQ(server.tell(of_client, "answer"), 0);
        EXPECT_EQ(client.hear(), std::pair(of_server, std::string("answer")));
    }
}

TEST(Sockets, APeerThatIsKnownByNodeAndServiceIsTheSourceOfItsFirstMessage) {
    const Host talker(offer_for("sim0", nullptr, nullptr, 0));
    const std::string node = inet_ntoa(talker.name.sin_addr);
    const std::string service = std::to_string(ntohs(talker.name.sin_port));
    // This one's names are business cards. With a local service it can be found too.
    const std::string own_service = std::to_string(unused_port());
    const Host listener(
        offer_for("sim0", nullptr, own_service.c_str(), FI_SOURCE, FI_FORMAT_UNSPEC));
    const Info to_talker = offer_for("sim0", node.c_str(), service.c_str(), 0, FI_FORMAT_UNSPEC);
    const Info to_listener = offer_for("sim0", node.c_str(), own_service.c_str(), 0);
    const fi_addr_t of_talker = listener.insert(to_talker->dest_addr);

    EXPECT_EQ(talker.tell(talker.insert(to_listener->dest_addr), "first"), 0);
    EXPECT_EQ(listener.hear(), std::pair(of_talker, std::string("first")));
}

TEST(Sockets, AnUnreadMessageDoesNotHideItsSendersSuccessor) {
    const std::string service = std::to_string(unused_port());
    const Host client(offer_for("sim0", nullptr, nullptr, 0));
    std::optional<Host> server(offer_for("sim0", nullptr, service.c_str(), FI_SOURCE));
    EXPECT_EQ(server->tell(server->insert(&client.name), "unread"), 0);
    server.emplace(offer_for("sim0", nullptr, service.c_str(), FI_SOURCE));

    EXPECT_EQ(client.tell(client.insert(&server->name), "again"), 0);
    EXPECT_EQ(server->hear().second, "again");
    EXPECT_EQ(client.hear().second, "unread");
}

TEST(Sockets, ALocalServiceIsTheEndpointsPort) {
    const uint16_t port = unused_port();
    const Host host(offer_for("sim0", nullptr, std::to_string(port).c_str(), FI_SOURCE));

    EXPECT_EQ(host.info->addr_format, FI_SOCKADDR_IN);
    EXPECT_EQ(ntohs(host.name.sin_port), port);
}

TEST(Sockets, AnAddressWithNobodyBehindItFailsWhenItIsUsed) {
    const Host host(offer_for("sim0", nullptr, nullptr, 0));
    sockaddr_in nobody = host.name;
    nobody.sin_addr.s_addr ^= htonl(0x80);
    fi_addr_t address = host.insert(&nobody);

    ASSERT_NE(address, FI_ADDR_NOTAVAIL);
    EXPECT_EQ(host.tell(address, "anyone?"), -FI_EHOSTUNREACH);
    EXPECT_EQ(fi_av_remove(host.addresses, &address, 1, 0), 0);
    EXPECT_EQ(host.tell(address, "anyone?"), -FI_EINVAL);
    nobody.sin_port = 0;
    EXPECT_EQ(host.insert(&nobody), FI_ADDR_NOTAVAIL);
}

}  // namespace
}  // namespace mlxq::test
