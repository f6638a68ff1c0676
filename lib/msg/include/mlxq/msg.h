// Reliable, ordered, tagged messages over an ethdev port. messages.md in the manual describes them.
#pragma once

#include <sys/uio.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace mlxq::msg {

// Thrown for a set-up that cannot work or an argument that makes no sense. It names the fix.
struct Error : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// Peers are numbered from 0, as they are added or first heard from.
using PeerId = uint32_t;
constexpr PeerId any_peer = UINT32_MAX;

// Names a pending send or receive. It is never 0, and means nothing once that has completed.
enum class Ticket : uint64_t {};
// Names a message that `claim` has set aside. It is never 0.
enum class Claim : uint64_t {};

constexpr size_t max_card_length = 63;
constexpr size_t max_fragment_size = 4096;
constexpr size_t min_mtu = 354;
// A payload up to this size counts as part of its envelope, so it never waits for a match.
constexpr size_t max_inject_size = 128;

enum class Status : uint8_t {
    ok,
    truncated,    // The message was longer than the buffers, which hold its beginning.
    cancelled,    // By `cancel`, or because this endpoint closed.
    closed,       // The peer closed first.
    unreachable,  // The peer did not answer within `peer_timeout`.
    reset,        // The peer restarted, gave up on this endpoint, or broke the protocol.
};
const char* describe(Status status);

// What a message carries besides its payload.
struct Label {
    uint64_t tag = 0;
    std::optional<uint64_t> data = {};  // Handed to the receiver; not matched.
    uint8_t channel = 0;                // Each channel is matched apart from the others.

    bool operator==(const Label&) const = default;
};

// Which messages a receive takes.
struct Pattern {
    PeerId source = any_peer;
    uint64_t tag = 0;
    uint64_t ignore = 0;  // Bits of the tag that match anything.
    uint8_t channel = 0;
};

struct Envelope {
    PeerId peer = any_peer;  // The other side.
    Label label;
    size_t size = 0;  // Of the whole message.
};

struct Completion : Envelope {
    Status status = Status::ok;
    size_t received = 0;  // Bytes put in a receive's buffers.
};

// Runs once for each send and receive, inside `progress` or `close`, and may call the endpoint.
// Until then the operation's buffers belong to the endpoint. It may be empty.
using Callback = std::function<void(const Completion&)>;

// How far a send must get before it completes. One that goes by rendezvous waits for its match.
enum class Until : uint8_t {
    copied,     // The endpoint needs the buffers no more.
    delivered,  // The peer's endpoint has the message.
    matched,    // A receive has taken it: a synchronous send.
};

struct Settings {
    // A peer that is silent for this long fails its pending operations. Also how long `close`
    // waits.
    std::chrono::milliseconds peer_timeout{10'000};
    // Protects each frame that crosses a wire with a CRC32C, both ways. It is off only if both
    // sides turn it off.
    bool crc = true;
    // Longer messages go by rendezvous.
    size_t packetized_limit = 32 << 10;
    // What each peer may leave here unmatched. Past the bytes it sends only envelopes, and past the
    // count it waits.
    uint32_t unexpected_bytes = 4 << 20;
    uint32_t unexpected_messages = 1 << 20;
    uint32_t max_peers = 1 << 16;
    // The size of the fast set, up to 255.
    unsigned fast_peers = 16;
    // Bulk data is polled once in this many rounds.
    unsigned bulk_interval = 4;
    // With more sends than this outstanding, each new one also runs the protocol.
    unsigned send_threshold = 64;
    // How often a thread runs the protocol while the program does not. Zero: there is no thread.
    std::chrono::milliseconds background_interval{5};
};

struct PortSettings {
    // An IPv4 address. By default that of the port's kernel interface or, if the port has no
    // interface, a link-local one made from its MAC address.
    std::string address = {};
    // The UDP port for control frames, with the next for bulk data. By default the kernel picks
    // two.
    uint16_t udp_port = 0;
    // Sizes frames for this MTU, not the port's: less for a narrow path, or more for a port such as
    // net_memif that carries more than it admits. The port's own MTU is never changed.
    uint16_t mtu = 0;
};

// Any thread may call any function.
class Endpoint {
public:
    // Takes a port that EAL has probed and nobody has configured: isolates it, configures it and
    // starts it. The destructor stops it. For a second endpoint, probe the device again as a vdev.
    explicit Endpoint(uint16_t port, const Settings& settings = {},
                      const PortSettings& port_settings = {});
    Endpoint(const Endpoint&) = delete;
    Endpoint& operator=(const Endpoint&) = delete;
    ~Endpoint();

    // This endpoint's business card: its address as printable text, with no spaces. Give it to
    // peers by any means.
    std::string card() const;
    // Sends nothing. The same business card gives the same number, and an endpoint may add its own.
    PeerId add_peer(std::string_view business_card);
    std::string card_of(PeerId peer) const;

    // The list of buffers is copied, so the caller may free the list at once.
    Ticket send(PeerId peer, const Label& label, std::span<const iovec> buffers, Callback callback,
                Until until = Until::copied);
    // Copies up to `max_inject_size` bytes, and has no completion. False if the peer has failed
    // (see `status`) or a great many sends to it are waiting: call `progress`, and try again.
    bool inject(PeerId peer, const Label& label, std::span<const iovec> buffers);
    Ticket receive(const Pattern& pattern, std::span<const iovec> buffers, Callback callback);

    // The message that `receive` would take now.
    std::optional<Envelope> probe(const Pattern& pattern);
    // Also sets it aside, for one `receive` of the claim. Give that no buffers to discard it.
    std::optional<std::pair<Envelope, Claim>> claim(const Pattern& pattern);
    Ticket receive(Claim claim, std::span<const iovec> buffers, Callback callback);

    // False if it is too late. Otherwise the operation completes as `cancelled`, but for a send
    // whose match was already under way.
    bool cancel(Ticket ticket);

    // Runs one round of the protocol, and then the callbacks that are due. False if it was idle.
    bool progress();

    // Not `ok` once the peer has failed or closed. Operations on it then complete with this status.
    Status status(PeerId peer) const;
    // Forgets a failure, and closes the connection once what was sent has arrived. Messages from
    // the peer that wait for a rendezvous are refused. The next use connects again.
    void disconnect(PeerId peer);
    // Cancels the receives that have no message, and waits until what was sent has arrived, for
    // `peer_timeout` at most. False if something may not have. The destructor calls it. Later
    // sends, and receives that find no message, complete as `cancelled`.
    bool close();

    // The counters, by the names that the manual lists.
    std::vector<std::pair<std::string_view, uint64_t>> counters() const;

private:
    class Parts;
    std::unique_ptr<Parts> parts_;
};

}  // namespace mlxq::msg
