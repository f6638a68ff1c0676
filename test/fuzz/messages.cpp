#include "fuzz.h"
#include "network.h"

namespace mlxq::fuzz {
namespace {

using namespace msg;
using namespace msg::test;

void act(Input& input, Host& host, Host& other, std::vector<Ticket>& tickets, Data& memory) {
    const size_t size = input.take<uint8_t>() << input.below(6);
    const Pattern pattern{input.one_in(2) ? any_peer : host.id_of(other), input.below(2)};
    const Location place{host.id_of(other), input.below(2), input.take<uint8_t>()};
    switch (input.below(12)) {
    case 0:
        for (unsigned count = input.one_in(8) ? 40 : 1; count > 0; --count) {
            tickets.push_back(host.send(other, pattern.tag, size, Until(input.below(3))).ticket);
        }
        break;
    case 1:
        tickets.push_back(host.receive(pattern, size).ticket);
        break;
    case 2:
        if (const auto claimed = host.engine.claim(pattern)) {
            host.receive(claimed->second, size);
        }
        break;
    case 3:
        host.engine.cancel(input.pick(tickets));
        break;
    case 4:
        host.engine.disconnect(host.id_of(other));
        break;
    case 5:
        host.inject(other, pattern.tag, size % (max_inject_size + 1));
        break;
    case 6:
        host.read(place, 2 * size);
        break;
    case 7:
        host.write(place, Data(2 * size), input.one_in(2) ? std::optional(1) : std::nullopt);
        break;
    case 8:
        host.fetch(place, {Atomic::Op(input.below(19)), Atomic::Type(input.below(8))},
                   Data(size / 8 * 8), Data(size / 8 * 8));
        break;
    case 9:
        host.engine.conceal(0);
        break;
    case 10:
        tickets.push_back(host.engine.receive_many(pattern, {memory.data(), size}, 8, {}));
        break;
    default:
        const auto bytes = input.bytes(input.below(128));
        const auto frame = std::as_bytes(std::span(bytes));
        host.arriving[control_lane].emplace(
            Time(), Datagram{other.business_card.address, {}, {}, {frame.begin(), frame.end()}});
    }
}

}  // namespace

// Two endpoints with no CRC get frames that are made up, and real ones that are changed. Whatever
// comes, each operation completes once and every fragment is given back.
void messages(Input& input) {
    Network network;
    const Settings settings{.crc = false,
                            .packetized_limit = 2000,
                            .unexpected_bytes = 4000,
                            .unexpected_messages = 64};
    const std::array hosts{&network.add_host(settings, min_fragment_size),
                           &network.add_host(settings, min_fragment_size)};
    network.filter = [&](Datagram& datagram) {
        Data& bytes = datagram.bytes;
        while (input.one_in(6)) {
            bytes[input.below(std::min<size_t>(bytes.size(), 120))] ^= input.take<std::byte>();
        }
        if (input.one_in(32)) {
            bytes.resize(input.take<uint8_t>() << input.below(6));
        }
        return !input.one_in(16);
    };

    Data memory(12'000);
    for (Host* host : hosts) {
        host->engine.expose(0, {halves_of(memory)});
        host->engine.expose(1, {.buffers = halves_of(memory), .is_writable = false});
        host->engine.on_write([](const Completion&) {});
    }

    std::vector<Ticket> tickets{Ticket()};
    while (!input.empty()) {
        const unsigned side = input.below(2);
        act(input, *hosts[side], *hosts[1 - side], tickets, memory);
        network.run_for(input.below(8) * input.below(8) * 10us);
    }
    network.run_for(2ms);

    for (Host* host : hosts) {
        host->engine.leave();
        host->engine.abandon();
        host->arriving = {};
        host->progress();
        expect(host->pending == 0, "that every operation completes");
        expect(host->counter("fragments_in_use") == 0, "that every fragment is given back");
    }
}

}  // namespace mlxq::fuzz
