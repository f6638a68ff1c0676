// A port with one queue of each kind, whose rings the test writes by hand.
#pragma once

#include "card/doorbell.h"
#include "card/port.h"
#include "kernel/rule_tables.h"
#include "wire/cable.h"

namespace mlxq::sim {

constexpr uint16_t cx3 = 0x1007;
constexpr uint16_t cx4 = 0x1013;
constexpr uint16_t cx5 = 0x1017;

struct Rig {
    static constexpr uint32_t number = 0x1234;
    static constexpr uint32_t key = 0x77;
    static constexpr uint32_t slots = 64;
    static constexpr uint32_t frame_size = 64;

    explicit Rig(uint16_t pci_id, unsigned longest_session = 0)
        : state(begin_run(pci_id)), card(run().card()) {
        const Ring entries = ring_of(cq_ring, 64, cq_record[0]);
        cq = card.is_mlx4() ? make_mlx4_cq(1, entries, clock)
                            : make_mlx5_cq(1, entries, clock, {longest_session}, chance);
        domain.add(key, Pages(address_of(buffer)), {address_of(buffer), buffer.size()}, true);
        sq_ring.fill(card.is_mlx4() ? 0xff : 0);
        sq = (card.is_mlx4() ? make_mlx4_sq : make_mlx5_sq)(
            {number, 0, ring_of(sq_ring, 64, sq_record), domain, *cq}, card, true);
        sq->bind(port);
        sq->set_state(QueueState::ready);
        doorbell.attach(*sq);
        rq = std::make_unique<ReceiveQueue>(
            QueueSetup{number, 0, ring_of(rq_ring, DataSegment::size, rq_record), domain, *cq});
        rq->set_state(QueueState::ready);
        for (uint32_t slot = 0; slot < slots; ++slot) {
            point(&rq_ring[slot * DataSegment::size], frame_size);
        }
    }

    static std::unique_ptr<RunState> begin_run(uint16_t pci_id) {
        auto state = std::make_unique<RunState>(Config{.pci_id = pci_id});
        current_run = state.get();
        return state;
    }

    template <typename T>
    static uint64_t address_of(const T& object) {
        return reinterpret_cast<uintptr_t>(&object);
    }

    template <typename Entries>
    static Ring ring_of(Entries& entries, uint32_t stride, uint32_t& record) {
        return {address_of(entries), slots, stride, address_of(record)};
    }

    void point(uint8_t* segment, uint32_t length) const {
        store_be32(segment, length);
        store_be32(segment + 4, key);
        store(segment + 8, htobe64(address_of(buffer)));
    }

    // Writes a good, signalled send of one pointer, and returns it for the test to spoil.
    uint8_t* post() {
        uint8_t* send = last = &sq_ring[posted % slots * 64];
        std::fill_n(send, 64, 0);
        if (card.is_mlx4()) {
            store_be32(send, (posted / slots) << 31 | 0x0a);
            send[7] = 2;
            send[11] = 0x0e;
        } else {
            store_be32(send, (posted & 0xffff) << 8 | 0x0a);
            store_be32(send + 4, number << 8 | 3);
            send[11] = 0x08;
        }
        point(send + (card.is_mlx4() ? 16 : 32), frame_size);
        sq_record = htobe32(++posted);
        return send;
    }

    void ring(bool trapped = false) {
        store(doorbell_register.data(), load<uint64_t>(last));
        if (card.is_mlx4()) {
            doorbell_register[1] = htobe32(number << 8);
        }
        doorbell.poll(trapped);
    }

    unsigned send() {
        ring();
        return sq->service(slots);
    }

    std::optional<Drop> receive(size_t size = frame_size, uint32_t hash = 0) {
        return rq->receive({Bytes(arriving).first(size), no_headers, {hash}, 0, false}, 0);
    }

    const uint8_t* completion(uint32_t index) const { return &cq_ring[index % slots * 64]; }
    uint8_t syndrome(uint32_t index) const { return completion(index)[card.is_mlx4() ? 59 : 55]; }
    // The first check that has fired.
    std::string fired() const { return state->violations[0].check.data(); }

    std::unique_ptr<RunState> state;
    CardType card;
    uint64_t readout = 0;
    Clock clock{1000, &readout};
    Chance chance{false, 0};
    Cable wire{WireKind::program};
    RuleTables rules{0};
    Port port{0, wire, rules};
    ProtectionDomain domain;
    Headers no_headers;
    std::array<uint8_t, 256> buffer{};
    std::array<uint8_t, 256> arriving{};
    alignas(64) std::array<uint8_t, slots * 64> cq_ring{};
    alignas(64) std::array<uint8_t, slots * 64> sq_ring{};
    std::array<uint8_t, slots * DataSegment::size> rq_ring{};
    std::array<uint32_t, 2> cq_record{};
    uint32_t sq_record = 0;
    uint32_t rq_record = 0;
    uint32_t posted = 0;
    uint8_t* last = sq_ring.data();
    std::array<uint32_t, 2> doorbell_register{};
    Doorbell doorbell{{&doorbell_register[1]}};
    std::unique_ptr<CompletionQueue> cq;
    std::unique_ptr<SendQueue> sq;
    std::unique_ptr<ReceiveQueue> rq;
};

}  // namespace mlxq::sim
