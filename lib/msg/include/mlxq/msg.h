// Reliable, ordered, tagged messages and one-sided accesses over an ethdev port. messages.md in the
// manual describes them.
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

// Peers are numbered from 0, as they are added or first heard from. Only the number of a removed
// peer is used again.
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
// Accesses up to this size take effect at their target in the order of the calls. No atomic is
// longer.
constexpr size_t max_ordered_size = 8 << 10;

enum class Status : uint8_t {
    ok,
    truncated,    // The message was longer than the buffers, which hold its beginning.
    cancelled,    // By `cancel`, or because this endpoint closed.
    closed,       // The peer closed first.
    unreachable,  // The peer did not answer within `peer_timeout`.
    reset,        // The peer restarted, gave up on this endpoint, or broke the protocol.
    denied,       // The peer exposes no such memory, or not for this kind of access.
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
    // For `receive_many`: where in the buffer the message starts, and whether the buffer is still
    // the endpoint's.
    size_t offset = 0;
    bool has_more = false;
};

// Runs once for each operation, inside `progress` or `close`, and may call the endpoint.
// Until then the operation's buffers belong to the endpoint. It may be empty.
using Callback = std::function<void(const Completion&)>;

// How far a send must get before it completes. One that goes by rendezvous waits for its match.
enum class Until : uint8_t {
    copied,     // The endpoint needs the buffers no more.
    delivered,  // The peer's endpoint has the message.
    matched,    // A receive has taken it: a synchronous send.
};

// Memory that peers may reach with its key. They see the buffers as one run of bytes.
struct Region {
    std::vector<iovec> buffers;
    bool is_readable = true;
    bool is_writable = true;
    uint64_t start = 0;  // The offset by which peers name its first byte.
};

// A place in a peer's region.
struct Location {
    PeerId peer = any_peer;
    uint64_t key = 0;
    uint64_t offset = 0;
};

// What an atomic does to each element. The names and their order are those of fi_atomic(3).
struct Atomic {
    enum class Op : uint8_t {
        min,
        max,
        sum,
        product,
        logical_or,
        logical_and,
        bit_or,
        bit_and,
        logical_xor,
        bit_xor,
        read,  // It has no operand.
        write,
        // These write the operand if the comparand is ==, !=, <=, <, >= or > the element.
        swap_if_eq,
        swap_if_ne,
        swap_if_le,
        swap_if_lt,
        swap_if_ge,
        swap_if_gt,
        swap_masked,  // It writes the bits that are set in the comparand.
    };
    enum class Type : uint8_t { i8, u8, i16, u16, i32, u32, i64, u64, f32, f64 };

    Op op = Op::sum;
    Type type = Type::u64;

    constexpr bool compares() const { return op >= Op::swap_if_eq; }
    constexpr size_t element_size() const {
        return type == Type::f32 ? 4 : type == Type::f64 ? 8 : 1 << static_cast<unsigned>(type) / 2;
    }
    // Floating-point types have no bit operations.
    constexpr bool is_valid() const {
        const bool needs_bits =
            op == Op::bit_or || op == Op::bit_and || op == Op::bit_xor || op == Op::swap_masked;
        return op <= Op::swap_masked && type <= (needs_bits ? Type::u64 : Type::f64);
    }
};

struct Settings {
    // A peer that is silent for this long fails its pending operations. Also the longest that
    // `close` waits.
    std::chrono::milliseconds peer_timeout{10'000};
    // Protects each frame that crosses a wire with a CRC32C, both ways. It is off only if both
    // sides turn it off.
    bool crc = true;
    // Longer messages go by rendezvous.
    size_t packetized_limit = 32 << 10;
    // What each peer may leave here unmatched. Past the bytes it sends only envelopes, and past the
    // count it waits. All peers together may leave 32 times the bytes, and twice the count.
    uint32_t unexpected_bytes = 4 << 20;
    uint32_t unexpected_messages = 1 << 20;
    uint32_t max_peers = 1 << 16;
    // The size of the fast set, up to 255.
    unsigned fast_peers = 16;
    // Bulk data is polled once in this many rounds and, while it flows, in each otherwise idle one.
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
    // Whether any other ports will do if those of `udp_port` are taken.
    bool takes_other_ports = false;
    // Takes the broadcasts by which peers on other ports look for it, at the cost of a flow rule.
    bool is_findable = false;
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
    // About how much of EAL's memory an endpoint takes on a port with this MTU, with no hugepages.
    static size_t memory_for(uint16_t mtu);

    // This endpoint's business card: its address as printable text, with no spaces. Give it to
    // peers by any means.
    std::string card() const;
    // Sends nothing. The same business card gives the same number, and an endpoint may add its own.
    PeerId add_peer(std::string_view business_card);
    std::string card_of(PeerId peer) const;
    // Asks for the business card of the findable endpoint with this IPv4 address, in network order,
    // and control port. Call `progress`, and try again until it is here. Throws after
    // `peer_timeout`, and starts afresh after a pause that long.
    std::optional<std::string> find_card(uint32_t ip, uint16_t udp_port);
    // The card of a peer at that address whose messages wait here, unless it was removed. It may
    // have gone since, and could then not answer `find_card`.
    std::optional<std::string> card_of_sender(uint32_t ip, uint16_t udp_port) const;
    // Disconnects, and gives the number up. It goes to a new peer once no message or operation
    // refers to it.
    void remove_peer(PeerId peer);
    // A peer that connects, but that `add_peer` was never given, keeps its number after it has
    // closed. After this call, new ones count as removed instead.
    void forget_strangers();

    // The list of buffers is copied, so the caller may free the list at once.
    Ticket send(PeerId peer, const Label& label, std::span<const iovec> buffers, Callback callback,
                Until until = Until::copied);
    // Copies up to `max_inject_size` bytes, and has no completion. False if the peer has failed
    // (see `status`) or a great many sends to it are waiting: call `progress`, and try again.
    bool inject(PeerId peer, const Label& label, std::span<const iovec> buffers);
    Ticket receive(const Pattern& pattern, std::span<const iovec> buffers, Callback callback);
    // Packs message after message into one buffer, until less than `least_room` is left. The
    // callback runs for each, and once more if the receive is cancelled or its source fails.
    Ticket receive_many(const Pattern& pattern, iovec buffer, size_t least_room, Callback callback);

    // The message that `receive` would take now.
    std::optional<Envelope> probe(const Pattern& pattern);
    // Also sets it aside, for one `receive` of the claim. Give that no buffers to discard it.
    std::optional<std::pair<Envelope, Claim>> claim(const Pattern& pattern);
    Ticket receive(Claim claim, std::span<const iovec> buffers, Callback callback);

    // Throws if the key is in use. Once `conceal` returns, no peer touches the memory.
    void expose(uint64_t key, Region region);
    void conceal(uint64_t key);
    // Accesses. Each takes effect once, and then completes; the target's program takes no part. One
    // that leaves its region or lacks the right is `denied`, and touches nothing.
    void read(const Location& from, std::span<const iovec> buffers, Callback callback);
    // With `data`, the target's `on_write` callback gets that in its label, after the write.
    void write(const Location& to, std::span<const iovec> buffers, Callback callback,
               std::optional<uint64_t> data = {});
    void on_write(Callback callback);
    // Each list that the operation uses has the same size. `results`, which may be empty, get the
    // elements as they were.
    void atomic(const Location& at, Atomic atomic, std::span<const iovec> operands,
                std::span<const iovec> comparands, std::span<const iovec> results,
                Callback callback);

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
    // `peer_timeout` at most, and less for a peer that is silent. False if something may not have.
    // The destructor calls it. Later sends, and receives that find no message, complete as
    // `cancelled`.
    bool close();

    // The counters, by the names that the manual lists.
    std::vector<std::pair<std::string_view, uint64_t>> counters() const;

private:
    class Parts;
    std::unique_ptr<Parts> parts_;
};

}  // namespace mlxq::msg
