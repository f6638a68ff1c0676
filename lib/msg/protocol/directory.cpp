#include "directory.h"

#include <arpa/inet.h>
#include <fmt/core.h>

namespace mlxq::msg {
namespace {

// Every host on the segment gets an inquiry, so they are not repeated quickly.
constexpr unsigned inquiries_per_timeout = 128;

}  // namespace

std::optional<std::string> Directory::find(uint32_t ip, uint16_t port) {
    const Duration timeout = core_.settings.peer_timeout;
    const Search fresh{.give_up_at = core_.now + timeout, .ask_at = core_.now};
    const auto place = searches_.try_emplace({ip, port}, fresh).first;
    Search& search = place->second;
    // A search that the program left long ago starts again, as its outcome may no longer hold.
    if (core_.now > search.ask_at + timeout) {
        search = fresh;
    }
    if (search.answer) {
        return searches_.extract(place).mapped().answer;
    }
    if (core_.now >= search.give_up_at) {
        searches_.erase(place);
        char dotted[INET_ADDRSTRLEN];
        throw Error(
            fmt::format("no endpoint answers at {}:{}; it must be findable, and on this "
                        "Ethernet segment",
                        inet_ntop(AF_INET, &ip, dotted, sizeof dotted), port));
    }
    if (core_.now >= search.ask_at) {
        search.ask_at = core_.now + timeout / inquiries_per_timeout;
        // A card does not loop a broadcast back to the endpoints that share its port.
        const Address& own = core_.business_card.address;
        send_own_card(Kind::inquiry, {ip == own.ip ? own.mac : broadcast_mac, ip, {port, 0}});
        core_.wire.flush();
    }
    return std::nullopt;
}

void Directory::on_frame(Kind kind, const BusinessCard& sender) {
    const Address& address = sender.address;
    if (kind == Kind::inquiry) {
        send_own_card(Kind::card, address);
    } else if (const auto sought = searches_.find({address.ip, address.ports[control_lane]});
               sought != searches_.end()) {
        sought->second.answer = sender.text();
    }
}

// It always has a CRC, since the receiver may insist on one.
void Directory::send_own_card(Kind kind, const Address& destination) {
    const std::string text = core_.business_card.text();
    const bool is_sent =
        emit(core_.wire, destination, control_lane, Header{.flags = has_crc, .kind = kind},
             text.size(), [&](std::byte* body) { std::memcpy(body, text.data(), text.size()); });
    core_.counters.frames_sent += is_sent ? 1 : 0;
}

}  // namespace mlxq::msg
