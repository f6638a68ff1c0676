// Another endpoint: opens and closes the connection to it, and notices when it has failed.
#pragma once

#include "initiator.h"
#include "target.h"

namespace mlxq::msg {

class Peer {
public:
    Peer(Core& core, PeerId id, const BusinessCard& business_card)
        : inbox(core, id),
          outbox(core),
          initiator(core, inbox, outbox),
          core_(core),
          id_(id),
          business_card_(business_card),
          target_(core, id, inbox, outbox) {}

    PeerId id() const { return id_; }
    const BusinessCard& business_card() const { return business_card_; }
    Status failure() const { return failure_; }
    // Whether something that was sent to it may never have arrived.
    bool has_lost_messages() const { return has_lost_messages_; }
    bool is_finished() const { return !connection_ && !has_backlog(); }
    // Whether it has nothing left, and no frame of its last connection can still be on the way.
    bool may_be_forgotten() const;
    bool is_watched() const { return watch_at_ != never; }

    // False if it refuses the connection.
    bool on_hello(const Frame& frame);
    // For a frame that is addressed to its connection.
    void on_frame(const Frame& frame);

    // Sends what is due. True if it should be called again in the next round.
    bool serve();
    // Whether `serve` can wait for a later round. At most, it would report a smaller share.
    bool is_quiet() const;
    // Sends a small message, unless it would have to wait.
    enum class Attempt : uint8_t { must_wait, sent, wire_was_busy };
    Attempt send_at_once(const Label& label, std::span<const iovec> buffers);
    Time deadline();
    void expire();
    void hasten_acknowledgement();

    // A program that keeps probing for this peer's message is waiting for it, so the peer is
    // watched as if a receive were posted.
    void note_probe() { probed_ticks_ = 2; }
    void forget_failure();
    void close();
    void fail(Status status);

    Inbox inbox;
    Outbox outbox;
    Initiator initiator;

    // These belong to the engine.
    Link<Peer> ready_link;
    Link<Peer> removed_link;
    bool was_removed = false;  // By the program. A stranger may be in that list too.
    Time alarm = never;

private:
    // How far the connection is through closing. Each side sends one closing record, after all
    // else.
    struct Closing {
        bool is_wanted = false;
        bool is_sent = false;
        bool is_received = false;
        bool peer_is_leaving = false;

        bool has_begun() const { return is_sent || is_received; }
        bool is_mutual() const { return is_sent && is_received; }
    };

    bool has_backlog() const { return outbox.backlog_size() > 0 || initiator.has_backlog(); }
    void fail_backlog(Status status);
    void connect();
    void open(const Frame& greeting);
    bool on_record(const Record& record);
    void say_goodbye_when_done();
    void end(Status status);
    void end_or_fail(Status status);
    bool is_awaited() const;
    void watch();

    Core& core_;
    const PeerId id_;
    const BusinessCard business_card_;
    Target target_;
    std::unique_ptr<Connection> connection_;
    std::optional<Time> ended_at_;
    std::optional<uint32_t> last_remote_number_;
    Closing closing_;
    Status failure_ = Status::ok;
    bool has_lost_messages_ = false;
    Time watch_at_ = never;
    unsigned silent_ticks_ = 0;
    unsigned probed_ticks_ = 0;
};

}  // namespace mlxq::msg
