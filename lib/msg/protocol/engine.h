// The whole protocol, as a state machine: it has no thread, lock, clock or wire of its own. Its
// functions mean what those of Endpoint do.
#pragma once

#include <set>

#include "directory.h"
#include "peer.h"

namespace mlxq::msg {

class Engine : private FrameSink {
public:
    // Throws if the settings are invalid. The constructor assumes that they have been checked.
    static void check(const Settings& settings);
    Engine(const Settings& settings, const BusinessCard& business_card, Wire& wire, Clock& clock);

    std::string card() const { return core_.business_card.text(); }
    PeerId add_peer(std::string_view business_card);
    std::optional<std::string> find_card(uint32_t ip, uint16_t udp_port);
    std::optional<std::string> card_of_sender(uint32_t ip, uint16_t udp_port) const;
    void remove_peer(PeerId peer);
    void forget_strangers() { forgets_strangers_ = true; }
    std::string card_of(PeerId peer) const { return peer_at(peer).business_card().text(); }
    Status status(PeerId peer) const { return peer_at(peer).failure(); }

    Ticket send(PeerId peer, const Label& label, std::span<const iovec> buffers, Callback callback,
                Until until = Until::copied);
    bool inject(PeerId peer, const Label& label, std::span<const iovec> buffers);
    Ticket receive(const Pattern& pattern, std::span<const iovec> buffers, Callback callback);
    Ticket receive(Claim claim, std::span<const iovec> buffers, Callback callback);
    Ticket receive_many(const Pattern& pattern, iovec buffer, size_t least_room, Callback callback);
    std::optional<Envelope> probe(const Pattern& pattern);
    std::optional<std::pair<Envelope, Claim>> claim(const Pattern& pattern);
    bool cancel(Ticket ticket);

    void expose(uint64_t key, Region region);
    void conceal(uint64_t key);
    void read(const Location& from, std::span<const iovec> buffers, Callback callback);
    void write(const Location& to, std::span<const iovec> buffers, Callback callback,
               std::optional<uint64_t> data = {});
    void on_write(Callback callback) { core_.on_write = std::move(callback); }
    void atomic(const Location& at, Atomic atomic, std::span<const iovec> operands,
                std::span<const iovec> comparands, std::span<const iovec> results,
                Callback callback);

    // Runs one round or, after a long absence, as many as there is work for. Returns true if a
    // frame was sent or received.
    bool turn();
    // Runs a round for when the next is far off: it polls both lanes, and delays no
    // acknowledgement.
    bool last_turn();
    bool has_completion() const { return !core_.finished.empty(); }
    // Hands over the oldest completion, if there is one.
    bool take_completion(Callback& callback, Completion& completion);

    void disconnect(PeerId peer);
    // To close, call `leave` and then run rounds until `has_left` or a time-out. `abandon` then
    // cancels what is left, and returns whether everything that was sent has arrived.
    void leave();
    bool has_left() const;
    bool abandon();

    std::vector<std::pair<std::string_view, uint64_t>> counters() const;

private:
    void on_frame(const Address& source, Bytes bytes) override;
    void on_foreign_frame() override { ++core_.counters.foreign_frames; }
    void on_hello(const Address& source, const Frame& frame);
    void on_directory_frame(const Address& source, const Frame& frame);
    std::optional<BusinessCard> card_of_sender(const Address& source, Bytes text);
    Connection* connection_for(const Frame& frame) const;
    void refuse(const Address& source, const Frame& frame);

    Peer& peer_at(PeerId peer) const;
    Peer* find_or_add(const BusinessCard& business_card);
    std::optional<PeerId> reclaim_peer();
    void post(Request& receive, const Pattern& pattern);
    void fail_if_hopeless(Request& receive);
    void submit(const Location& location, Access access, std::span<const iovec> buffers,
                std::span<const iovec> results, Callback callback);
    Ticket submit(Peer& peer, const Label& label, Request& send, Until until);
    void turn_if_sends_pile_up();
    Arrival* find(const Pattern& pattern);
    Arrival* look_for(const Pattern& pattern);
    void hand_over(Arrival& arrival, Request& receive);

    // `is_last`: the next round may be far off.
    bool run_round(bool with_bulk, bool is_last);
    void make_ready(Peer& peer) { ready_.append(peer, peer.ready_link); }
    void serve(Peer& peer);
    void serve_now(Peer& peer);
    bool send_at_once(Peer& peer, const Label& label, std::span<const iovec> buffers);
    void set_alarm(Peer& peer);

    Clock& clock_;
    Core core_;
    Directory directory_{core_};
    std::vector<std::unique_ptr<Peer>> peers_;
    std::unordered_map<std::string, PeerId> peers_by_business_card_;
    List<Peer> removed_;
    bool has_lost_messages_ = false;  // To a peer that has since been reclaimed.
    bool forgets_strangers_ = false;
    List<Peer> ready_;
    std::set<std::pair<Time, PeerId>> alarms_;
    unsigned rounds_to_bulk_ = 0;
    bool is_bulk_flowing_ = false;
    Time last_round_at_ = clock_.now();
};

}  // namespace mlxq::msg
