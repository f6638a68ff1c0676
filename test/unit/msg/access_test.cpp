// Reads, writes and atomics.
#include "two_hosts.h"

namespace mlxq::msg::test {
namespace {

template <typename T>
Data bytes_of(T value) {
    Data data(sizeof value);
    std::memcpy(data.data(), &value, sizeof value);
    return data;
}

// Nothing, one record, several, the longest that is ordered, and by rendezvous.
constexpr std::array<size_t, 6> access_sizes{
    0, 8, 3000, max_ordered_size, max_ordered_size + 1, rendezvous_size};

struct Accesses : TwoHosts {
    Accesses() { b.engine.expose(key, {halves_of(memory)}); }

    Location at(uint64_t offset, uint64_t which = key) { return {a.id_of(b), which, offset}; }
    Data part(size_t offset, size_t size) const {
        return {memory.begin() + offset, memory.begin() + offset + size};
    }

    // The element is checked where the CPU can change it atomically, where it is not aligned, and
    // where it lies across two buffers.
    template <typename T>
    void expect_atomic(Atomic atomic, T element, T operand, T comparand, T expected) {
        for (const size_t offset : {size_t{8}, size_t{17}, memory.size() / 2 - 1}) {
            std::ranges::copy(bytes_of(element), memory.begin() + offset);
            Data after = memory;
            std::ranges::copy(bytes_of(expected), after.begin() + offset);
            const Operation& fetch =
                a.fetch(at(offset), atomic, bytes_of(operand), bytes_of(comparand));
            ASSERT_TRUE(network.finish());
            EXPECT_TRUE(fetch.is(Status::ok) && fetch.data == bytes_of(element) && memory == after)
                << "op " << int(atomic.op) << ", type " << int(atomic.type) << ", at " << offset;
        }
    }

    template <typename T>
    void expect_every_op(Atomic::Type type) {
        using enum Atomic::Op;
        // On an element of 6, with an operand of 3.
        const std::tuple<Atomic::Op, int, int> cases[]{
            {min, 0, 3},         {max, 0, 6},         {sum, 0, 9},         {product, 0, 18},
            {logical_or, 0, 1},  {logical_and, 0, 1}, {logical_xor, 0, 0}, {bit_or, 0, 7},
            {bit_and, 0, 2},     {bit_xor, 0, 5},     {read, 0, 6},        {write, 0, 3},
            {swap_masked, 5, 3}, {swap_masked, 1, 7}};
        for (const auto& [op, comparand, expected] : cases) {
            if (Atomic{op, type}.is_valid()) {
                expect_atomic<T>({op, type}, 6, 3, comparand, expected);
            }
        }
        // Whether a comparand of 5, 6 and 7 swaps.
        const std::pair<Atomic::Op, std::string_view> swaps[]{
            {swap_if_eq, "nyn"}, {swap_if_ne, "yny"}, {swap_if_le, "yyn"},
            {swap_if_lt, "ynn"}, {swap_if_ge, "nyy"}, {swap_if_gt, "nny"}};
        for (const auto& [op, verdicts] : swaps) {
            for (const int index : {0, 1, 2}) {
                expect_atomic<T>({op, type}, 6, 3, 5 + index, verdicts[index] == 'y' ? 3 : 6);
            }
        }
        expect_atomic<T>({min, type}, 6, T(-1), 0, std::is_signed_v<T> ? T(-1) : 6);
        if constexpr (std::is_integral_v<T>) {
            using Limits = std::numeric_limits<T>;
            expect_atomic<T>({sum, type}, Limits::max(), 1, 0, Limits::min());
            expect_atomic<T>({product, type}, Limits::max(), Limits::max(), 0, 1);
        }
    }

    static constexpr uint64_t key = 0xfeed'0000'0007;
    Data memory = pattern_of(rendezvous_size + 32, 1);
};

TEST_F(Accesses, MoveExactlyTheirBytes) {
    for (const size_t size : access_sizes) {
        const size_t offset = (memory.size() - size) / 2;
        Data expected = memory;
        const Operation& write = a.write(at(offset), pattern_of(size, size + 2));
        std::ranges::copy(write.data, expected.begin() + offset);
        ASSERT_TRUE(network.finish());
        const Operation& read = a.read(at(offset), size);
        ASSERT_TRUE(network.finish());
        EXPECT_TRUE(write.is(Status::ok) && memory == expected) << size;
        EXPECT_TRUE(read.is(Status::ok) && read.received() == write.data) << size;
    }
    EXPECT_EQ(b.counter("accesses_served"), 2 * access_sizes.size());
}

TEST_F(Accesses, EachAtomicDoesWhatItsNameSays) {
    using enum Atomic::Type;
    expect_every_op<int8_t>(i8);
    expect_every_op<uint8_t>(u8);
    expect_every_op<int16_t>(i16);
    expect_every_op<uint16_t>(u16);
    expect_every_op<int32_t>(i32);
    expect_every_op<uint32_t>(u32);
    expect_every_op<int64_t>(i64);
    expect_every_op<uint64_t>(u64);
    expect_every_op<float>(f32);
    expect_every_op<double>(f64);
}

TEST_F(Accesses, OutOfBoundsOrWithoutTheRightAreDeniedAndTouchNothing) {
    b.engine.expose(1, {.buffers = halves_of(memory), .is_writable = false});
    b.engine.expose(2, {.buffers = halves_of(memory), .is_readable = false});
    b.engine.expose(3, {.buffers = halves_of(memory), .start = 1000});
    const Data before = memory;
    std::vector<const Operation*> denied;
    for (const size_t size : std::span(access_sizes).subspan(1)) {
        for (const Location& place : {at(0, key + 1), at(memory.size() - size + 1), at(UINT64_MAX),
                                      at(-size), at(999, 3), at(0, 1), at(0, 2)}) {
            if (place.key != 1) {
                denied.push_back(&a.read(place, size));
            }
            if (place.key != 2) {
                denied.push_back(&a.write(place, Data(size)));
            }
            if (size <= max_ordered_size) {
                denied.push_back(&a.fetch(place, {Atomic::Op::write}, Data(size)));
            }
        }
    }
    const Operation& allowed = a.read(at(1000, 3), memory.size());
    ASSERT_TRUE(network.finish());
    for (const Operation* each : denied) {
        EXPECT_TRUE(each->is(Status::denied) && each->data == Data(each->data.size()));
    }
    EXPECT_TRUE(memory == before && allowed.data == before);
    EXPECT_EQ(b.counter("accesses_denied"), denied.size());
}

TEST_F(Accesses, BadArgumentsAreNamed) {
    EXPECT_THROW(b.engine.expose(key, {}), Error);
    EXPECT_THROW(a.engine.read({}, {}, {}), Error);
    Data data(max_ordered_size + 8);
    const auto attempt = [&](Atomic atomic, size_t operands, size_t comparands, size_t results) {
        const iovec lists[]{
            {data.data(), operands}, {data.data(), comparands}, {data.data(), results}};
        a.engine.atomic(at(0), atomic, {lists, 1}, {lists + 1, 1}, {lists + 2, 1}, {});
    };
    EXPECT_THROW(attempt({Atomic::Op::bit_or, Atomic::Type::f64}, 8, 0, 8), Error);
    EXPECT_THROW(attempt({}, 7, 0, 7), Error);
    EXPECT_THROW(attempt({}, 8, 0, 16), Error);
    EXPECT_THROW(attempt({}, data.size(), 0, data.size()), Error);
    EXPECT_THROW(attempt({Atomic::Op::swap_if_eq}, 8, 0, 8), Error);
}

TEST_F(Accesses, ConcealedMemoryIsLeftAloneEvenInMidTransfer) {
    const Operation& read = a.read(at(0), rendezvous_size);
    const Operation& write = a.write(at(0), Data(rendezvous_size));
    ASSERT_TRUE(network.run_until([&] { return !a.arriving[bulk_lane].empty(); }));
    b.engine.conceal(key);
    std::ranges::fill(memory, std::byte{0xee});
    ASSERT_TRUE(network.finish());
    EXPECT_TRUE(read.is(Status::denied) && write.is(Status::denied));
    EXPECT_TRUE(memory == Data(memory.size(), std::byte{0xee}));
    EXPECT_NE(read.data.back(), std::byte{0xee});
}

TEST_F(Accesses, NoticeFollowsItsWriteAndNoticesAreBounded) {
    std::vector<uint64_t> notes;
    b.engine.on_write([&](const Completion& write) {
        notes.push_back(write.label.data.value());
        EXPECT_TRUE(write.peer == b.id_of(a) && part(0, write.size) == Data(write.size));
    });
    a.write(at(0), Data(8));
    a.write(at(0, key + 1), Data(8), 1);
    a.write(at(0), Data(16), 2);
    a.write(at(0), Data(rendezvous_size), 3);
    ASSERT_TRUE(network.finish());
    EXPECT_EQ(notes, (std::vector<uint64_t>{2, 3}));

    // The target computes: its protocol runs, but not its callbacks.
    b.runs_callbacks = false;
    for (unsigned count = 0; count < 4200; ++count) {
        a.write(at(0), {}, count);
    }
    network.run_for(20ms);
    EXPECT_EQ(a.pending, 4200 - 4096);
    b.runs_callbacks = true;
    ASSERT_TRUE(network.finish());
    EXPECT_EQ(notes.size(), 2 + 4200);
}

TEST_F(Accesses, PassMessagesThatWaitForRoom) {
    Host& full = network.add_host({.unexpected_messages = 1});
    full.engine.expose(key, {halves_of(memory)});
    a.send(full, 0, 8);
    const Operation& stuck = a.send(full, 1, 8);
    const Operation& read = a.read({a.id_of(full), key}, rendezvous_size);
    network.run_for(10ms);
    EXPECT_TRUE(read.is(Status::ok) && !stuck.result);
}

TEST_F(Accesses, FailWithTheirPeer) {
    a.read(at(0), 8);
    ASSERT_TRUE(network.finish());
    b.is_running = false;
    std::vector<const Operation*> doomed;
    for (unsigned round = 0; round < 10; ++round) {
        for (const size_t size : access_sizes) {
            doomed.insert(doomed.end(), {&a.write(at(0), Data(size)), &a.read(at(0), size)});
        }
    }
    ASSERT_TRUE(network.finish(11s));
    doomed.push_back(&a.read(at(0), 8));
    a.progress();
    for (const Operation* each : doomed) {
        EXPECT_TRUE(each->is(Status::unreachable));
    }
    EXPECT_EQ(a.counter("fragments_in_use"), 0);
}

// Whenever either side closes, an atomic that succeeds has been applied and one that fails has not.
TEST_F(Accesses, ClosingLeavesNoneInDoubt) {
    network.weather = {.loss = 0.05, .reordering = 0.1};
    std::ranges::fill(memory, std::byte{0});
    std::vector<const Operation*> additions;
    for (unsigned round = 0; round < 300; ++round) {
        additions.push_back(&a.fetch(at(0), {}, bytes_of(uint64_t{1})));
        network.chance(0.5) ? a.read(at(8), 20'000) : a.write(at(8), Data(20'000));
        network.run_for(Duration(network.dice() % 400'000));
        if (network.chance(0.3)) {
            network.chance(0.5) ? a.engine.disconnect(a.id_of(b)) : b.engine.disconnect(b.id_of(a));
        }
    }
    ASSERT_TRUE(network.finish());
    const auto count = [&](Status status) -> uint64_t {
        return std::ranges::count_if(additions, [&](auto* each) { return each->is(status); });
    };
    EXPECT_TRUE(part(0, 8) == bytes_of(count(Status::ok)));
    EXPECT_EQ(count(Status::ok) + count(Status::closed), additions.size());
    EXPECT_GT(b.counter("connections_closed"), 10);
    EXPECT_EQ(a.counter("peer_failures") + b.counter("peer_failures"), 0);
}

struct AccessStorm : Accesses, testing::WithParamInterface<unsigned> {
    AccessStorm() {
        network.dice.seed(GetParam());
        network.weather = {
            .loss = 0.1, .repeats = 0.2, .reordering = 0.2, .corruption = 0.05, .busy = 0.1};
    }
};

TEST_P(AccessStorm, EachAtomicAppliesOnce) {
    std::ranges::fill(memory, std::byte{0});
    std::vector<const Operation*> draws;
    for (Host* host : {&a, &b, &network.add_host()}) {
        for (unsigned count = 0; count < 300; ++count) {
            draws.push_back(&host->fetch({host->id_of(b), key}, {}, bytes_of(uint64_t{1})));
        }
    }
    ASSERT_TRUE(network.finish());
    std::set<Data> tickets;
    for (const Operation* draw : draws) {
        tickets.insert(draw->received());
    }
    EXPECT_EQ(tickets.size(), draws.size());
    EXPECT_TRUE(part(0, 8) == bytes_of(uint64_t{draws.size()}));
    EXPECT_GT(a.counter("retransmissions"), 30);
}

// Short accesses overlap at random and are not waited for, among messages and long accesses. They
// must give what the same steps give in a plain array.
TEST_P(AccessStorm, ShortOnesTakeEffectInOrder) {
    constexpr size_t span = 2 * max_ordered_size;
    Data model = memory;
    std::vector<std::pair<const Operation*, Data>> expected;
    for (unsigned step = 0; step < 300; ++step) {
        const size_t size = 1 + network.dice() % (1 << network.dice() % 14);
        const size_t offset = network.dice() % (span - size);
        const std::span place = std::span(model).subspan(offset, size);
        const Data before(place.begin(), place.end()), operands = pattern_of(size, step);
        switch (network.dice() % 5) {
        case 0:
            expected.emplace_back(&a.read(at(offset), size), before);
            break;
        case 1:
            expected.emplace_back(&a.write(at(offset), operands), operands);
            std::ranges::copy(operands, place.begin());
            break;
        case 2:
            expected.emplace_back(
                &a.fetch(at(offset), {Atomic::Op::swap_if_eq, Atomic::Type::u8}, operands, before),
                before);
            std::ranges::copy(operands, place.begin());
            break;
        case 3:
            expected.emplace_back(&a.read(at(span), 20'000), part(span, 20'000));
            break;
        default:
            b.send(a, step, 3 * size);
            a.send(b, step, 3 * size);
            a.receive(b, step, 3 * size);
            expected.emplace_back(&b.receive(a, step, 3 * size), pattern_of(3 * size, step));
        }
    }
    ASSERT_TRUE(network.finish(60s));
    for (const auto& [operation, data] : expected) {
        ASSERT_TRUE(operation->is(Status::ok) && operation->data == data);
    }
    EXPECT_TRUE(memory == model);
}

INSTANTIATE_TEST_SUITE_P(, AccessStorm, testing::Values(1, 2, 3));

}  // namespace
}  // namespace mlxq::msg::test
