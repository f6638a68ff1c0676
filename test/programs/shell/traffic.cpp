// Bursts, and the wire at the other end of the stepped model.
#include <mlxq_sim.h>
#include <rte_ethdev.h>
#include <rte_mbuf_dyn.h>

#include <span>

#include "memory.h"
#include "shell.h"

namespace shell {
namespace {

using Mbufs = std::vector<rte_mbuf*>;

void inject_frame(unsigned wire, const Bytes& frame) {
    static auto* const inject = MODEL(mlxq_sim_inject);
    require(inject(wire, frame.data(), frame.size()) == 0, "the wire refused a frame");
}

void inject(unsigned wire, const std::vector<Bytes>& frames) {
    for (const Bytes& frame : frames) {
        inject_frame(wire, frame);
    }
}

// Empty if there is none.
Bytes capture_frame(unsigned wire) {
    static auto* const capture = MODEL(mlxq_sim_capture);
    thread_local std::array<uint8_t, 1 << 16> frame;
    const int length = capture(wire, frame.data(), frame.size());
    require(length >= 0, "the wire cannot be read");
    return {frame.data(), frame.data() + length};
}

std::vector<Bytes> capture(unsigned wire) {
    std::vector<Bytes> frames;
    for (Bytes frame; !(frame = capture_frame(wire)).empty();) {
        frames.push_back(std::move(frame));
    }
    return frames;
}

Mbufs receive(uint16_t port, uint16_t queue, uint16_t size) {
    Mbufs mbufs(size + 8);
    const uint16_t count = rte_eth_rx_burst(port, queue, mbufs.data(), size);
    require(count <= size && std::count(mbufs.begin() + size, mbufs.end(), nullptr) == 8,
            "the burst ran past the end of its array");
    mbufs.resize(count);
    for (const rte_mbuf* mbuf : mbufs) {
        const char* reason = "";
        if (rte_mbuf_check(mbuf, 1, &reason) != 0) {
            throw std::runtime_error(std::string("received a bad mbuf: ") + reason);
        }
    }
    return mbufs;
}

Json timestamp(const rte_mbuf* mbuf) {
    const int field = rte_mbuf_dynfield_lookup(RTE_MBUF_DYNFIELD_TIMESTAMP_NAME, nullptr);
    const int flag = rte_mbuf_dynflag_lookup(RTE_MBUF_DYNFLAG_RX_TIMESTAMP_NAME, nullptr);
    if (field < 0 || flag < 0 || (mbuf->ol_flags >> flag & 1) == 0) {
        return nullptr;
    }
    return *RTE_MBUF_DYNFIELD(mbuf, field, const rte_mbuf_timestamp_t*);
}

// `trailer` is how many bytes past the end of the last segment to show.
Json describe(const rte_mbuf* mbuf, unsigned trailer) {
    Bytes data;
    std::vector<uint16_t> segments;
    for (const rte_mbuf* segment = mbuf; segment != nullptr; segment = segment->next) {
        const auto* first = rte_pktmbuf_mtod(segment, const uint8_t*);
        const unsigned extra = segment->next == nullptr ? trailer : 0;
        data.insert(data.end(), first, first + segment->data_len + extra);
        segments.push_back(segment->data_len);
    }
    return Json::array({data, segments, mbuf->ol_flags, mbuf->packet_type, mbuf->hash.rss,
                        mbuf->hash.fdir.hi, mbuf->vlan_tci, timestamp(mbuf), mbuf->port,
                        mbuf->data_off, mbuf->pool->name});
}

Json rx_burst(uint16_t port, uint16_t queue, uint16_t size, unsigned trailer) {
    Json packets = Json::array();
    for (rte_mbuf* mbuf : receive(port, queue, size)) {
        packets.push_back(describe(mbuf, trailer));
        rte_pktmbuf_free(mbuf);
    }
    return packets;
}

// Received mbufs that the program has not yet freed or sent, oldest first.
Mbufs held;

// Returns how many more it holds.
size_t rx_hold(uint16_t port, uint16_t queue) {
    const size_t before = held.size();
    for (Mbufs burst; !(burst = receive(port, queue, 32)).empty();) {
        held.insert(held.end(), burst.begin(), burst.end());
    }
    return held.size() - before;
}

// Uses all the room round each held frame, as a program that adds headers and trailers would.
void scribble_round_held() {
    for (const rte_mbuf* mbuf : held) {
        std::memset(mbuf->buf_addr, 0xee, mbuf->data_off);
        std::memset(rte_pktmbuf_mtod_offset(mbuf, void*, mbuf->data_len), 0xee,
                    rte_pktmbuf_tailroom(mbuf));
    }
}

// Returns the frames, and frees their mbufs.
std::vector<Bytes> free_held() {
    std::vector<Bytes> frames;
    for (rte_mbuf* mbuf : std::exchange(held, {})) {
        frames.push_back(describe(mbuf, 0)[0]);
        rte_pktmbuf_free(mbuf);
    }
    return frames;
}

// Returns how many the driver took.
uint16_t send_held(uint16_t port, uint16_t queue) {
    const uint16_t taken = rte_eth_tx_burst(port, queue, held.data(), held.size());
    held.erase(held.begin(), held.begin() + taken);
    return taken;
}

rte_mbuf* new_mbuf(const std::string& pool) {
    rte_mbuf* mbuf = rte_pktmbuf_alloc(pool_named(pool));
    require(mbuf != nullptr, "the pool is empty");
    return mbuf;
}

rte_mbuf* make_segment(const Json& segment) {
    const Bytes data = segment.at("data");
    rte_mbuf* mbuf = new_mbuf(segment.at("pool"));
    if (segment.contains("external")) {
        attach_external(mbuf, segment["external"], data.size());
    }
    mbuf->data_off = segment.value("headroom", mbuf->data_off);
    char* room = rte_pktmbuf_append(mbuf, data.size());
    require(room != nullptr, "the segment does not fit its mbuf");
    std::ranges::copy(data, reinterpret_cast<uint8_t*>(room));
    if (segment.contains("clone_into")) {
        rte_mbuf* clone = new_mbuf(segment["clone_into"]);
        rte_pktmbuf_attach(clone, mbuf);
        rte_pktmbuf_free(std::exchange(mbuf, clone));
    }
    if (segment.value("shared", false)) {
        rte_mbuf_refcnt_update(mbuf, 1);
        keep(mbuf);
    }
    return mbuf;
}

rte_mbuf* make_packet(const Json& packet) {
    rte_mbuf* head = nullptr;
    for (const Json& segment : packet.at("segments")) {
        if (head == nullptr) {
            head = make_segment(segment);
        } else {
            rte_pktmbuf_chain(head, make_segment(segment));
        }
    }
    require(head != nullptr, "a packet needs a segment");
    head->ol_flags |= packet.value("flags", uint64_t{});
    head->vlan_tci = packet.value("vlan_tci", 0U);
    head->tx_offload =
        rte_mbuf_tx_offload(packet.value("l2_len", 0U), packet.value("l3_len", 0U),
                            packet.value("l4_len", 0U), packet.value("tso_segsz", 0U),
                            packet.value("outer_l3_len", 0U), packet.value("outer_l2_len", 0U), 0);
    return head;
}

// Returns how many were taken, and rte_errno if tx_prepare stopped short. The rest are freed.
Json tx_burst(uint16_t port, uint16_t queue, const Json& packets, bool prepare) {
    Mbufs mbufs;
    std::ranges::transform(packets, std::back_inserter(mbufs), make_packet);
    rte_errno = 0;
    const uint16_t ready =
        prepare ? rte_eth_tx_prepare(port, queue, mbufs.data(), mbufs.size()) : mbufs.size();
    const int error = ready < mbufs.size() ? rte_errno : 0;
    const uint16_t taken = rte_eth_tx_burst(port, queue, mbufs.data(), ready);
    require(taken <= ready, "the burst took more than it was given");
    std::for_each(mbufs.begin() + taken, mbufs.end(), rte_pktmbuf_free);
    return {taken, error};
}

// Sends `count` frames through queue 0 and back, too many to show to the test one by one. They are
// `samples` in turn, each ending in its number. Some may be lost; none may change or overtake.
class Stream {
public:
    Stream(uint16_t port, unsigned wire, std::vector<Bytes> samples)
        : port_(port), wire_(wire), samples_(std::move(samples)) {}

    // Each round offers the next of `batches` and forwards it in bursts of the next of `bursts`.
    uint32_t run(uint32_t count, const std::vector<unsigned>& batches,
                 const std::vector<uint16_t>& bursts) {
        size_t calls = 0;
        for (uint32_t round = 0, offered = 0; offered < count; ++round) {
            const uint32_t end = std::min(count, offered + batches[round % batches.size()]);
            while (offered < end) {
                inject_frame(wire_, frame(offered++));
            }
            step_();
            for (Mbufs mbufs;
                 !(mbufs = receive(port_, 0, bursts[calls++ % bursts.size()])).empty();) {
                send(mbufs);
            }
            check_wire();
        }
        step_();
        check_wire();
        return forwarded_;
    }

private:
    const Bytes& frame(uint32_t number) {
        Bytes& sample = samples_[number % samples_.size()];
        std::memcpy(sample.data() + sample.size() - sizeof number, &number, sizeof number);
        return sample;
    }

    void send(std::span<rte_mbuf*> mbufs) {
        for (unsigned refusals = 0; !mbufs.empty(); ++refusals) {
            require(refusals < 1000, "the Tx queue stays full");
            mbufs = mbufs.subspan(rte_eth_tx_burst(port_, 0, mbufs.data(), mbufs.size()));
            if (!mbufs.empty()) {
                step_();
            }
        }
    }

    void check_wire() {
        for (Bytes sent; !(sent = capture_frame(wire_)).empty(); ++forwarded_) {
            uint32_t number = 0;
            std::memcpy(&number, sent.data() + sent.size() - sizeof number, sizeof number);
            if (number < next_ || sent != frame(number)) {
                throw std::runtime_error("corrupt or out of order where frame " +
                                         std::to_string(next_) + " was due: " + Json(sent).dump());
            }
            next_ = number + 1;
        }
    }

    decltype(mlxq_sim_step)* step_ = MODEL(mlxq_sim_step);
    uint16_t port_;
    unsigned wire_;
    std::vector<Bytes> samples_;
    uint32_t next_ = 0;
    uint32_t forwarded_ = 0;
};

uint32_t stream(uint16_t port, unsigned wire, const std::vector<Bytes>& samples, uint32_t count,
                const std::vector<unsigned>& batches, const std::vector<uint16_t>& bursts) {
    return Stream(port, wire, samples).run(count, batches, bursts);
}

}  // namespace

Commands traffic_commands() {
    return {COMMAND(capture),   COMMAND(free_held), COMMAND(inject),
            COMMAND(rx_burst),  COMMAND(rx_hold),   COMMAND(scribble_round_held),
            COMMAND(send_held), COMMAND(stream),    COMMAND(tx_burst)};
}

}  // namespace shell
