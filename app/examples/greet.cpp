// greet EAL_ARGUMENTS: prints its business card, reads a peer's, and exchanges a message with it.
//
//     c++ -std=c++20 greet.cpp -o greet $(pkg-config --cflags --libs mlxq-msg)
#include <mlxq/msg.h>
#include <rte_eal.h>

#include <iostream>

using namespace mlxq::msg;

static Status greet(Endpoint& endpoint) {
    std::cout << endpoint.card() << std::endl;
    std::string business_card;
    std::getline(std::cin, business_card);
    const PeerId peer = endpoint.add_peer(business_card);

    constexpr uint64_t tag = 1;
    std::string hello = "hello from " + endpoint.card();
    const iovec out{hello.data(), hello.size()};
    // With no callback, it is `close` that tells when the buffer is free.
    endpoint.send(peer, {.tag = tag}, {&out, 1}, {});

    std::string answer(256, 0);
    const iovec in{answer.data(), answer.size()};
    std::optional<Completion> received;
    endpoint.receive({.source = peer, .tag = tag}, {&in, 1},
                     [&](const Completion& completion) { received = completion; });
    // A peer that is dead ends this too, with an error.
    while (!received) {
        endpoint.progress();
    }
    std::cerr << answer.substr(0, received->received) + "\n";
    return endpoint.close() ? received->status : endpoint.status(peer);
}

int main(int argc, char** argv) try {
    if (rte_eal_init(argc, argv) < 0) {
        throw Error("EAL did not start");
    }
    Endpoint endpoint(0);
    if (const Status status = greet(endpoint); status != Status::ok) {
        throw Error(describe(status));
    }
} catch (const Error& error) {
    std::cerr << "greet: " << error.what() << "\n";
    return 1;
}
