// What the firmware refuses. Linux never sends such commands, so test/linux cannot show it.
#include <gtest/gtest.h>

#include "firmware/command_queue.h"
#include "wire/cable.h"

namespace mlxq::sim::firmware {
namespace {

using Settings = std::vector<std::pair<BitField, uint64_t>>;

enum Opcode : uint16_t {
    init_hca = 0x102,
    enable_hca = 0x104,
    disable_hca = 0x105,
    create_mkey = 0x200,
    destroy_mkey = 0x202,
    create_eq = 0x301,
    create_cq = 0x400,
    destroy_cq = 0x401,
    alloc_pd = 0x800,
    dealloc_pd = 0x801,
    alloc_uar = 0x802,
    create_rq = 0x908,
    modify_rq = 0x909,
    create_flow_table = 0x930,
    create_flow_group = 0x933,
};

class FirmwareTest : public testing::Test {
protected:
    static constexpr size_t page = 4096;

    FirmwareTest() {
        succeed(enable_hca);
        succeed(init_hca);
    }

    Command send(uint16_t opcode, const Settings& settings, size_t size = 0x400) {
        std::vector<uint8_t> input(size);
        store_be16(input.data(), opcode);
        for (const auto& [field, value] : settings) {
            field.set(input.data(), value);
        }
        Command command(input, 16);
        hca.execute(command);
        return command;
    }

    Status status(uint16_t opcode, const Settings& settings = {}, size_t size = 0x400) {
        return Status{send(opcode, settings, size).output()[0]};
    }

    // Returns the number of the object that was made.
    uint32_t succeed(uint16_t opcode, const Settings& settings = {}) {
        const Command command = send(opcode, settings);
        EXPECT_EQ(command.output()[0], 0) << opcode;
        return object_number.get(command.output().data());
    }

    // An MR of three pages, less a little at its start, which lie in the opposite order in RAM.
    static Settings mkey_in(uint32_t pd, uint64_t last_page = 1 * page) {
        return {{{0x94, 4}, 0b1101},     {{0xe8, 24}, pd},
                {{0x100, 64}, 0x70010},  {{0x140, 64}, 3 * page - 0x10},
                {{0x25b, 5}, 12},        {{0x880, 64}, 5 * page},
                {{0x8c0, 64}, 3 * page}, {{0x900, 64}, last_page}};
    }

    uint32_t make_cq() {
        const uint32_t uar = succeed(alloc_uar);
        const uint32_t eq = succeed(create_eq, {{{0xe8, 24}, uar}});
        return succeed(create_cq, {{{0xe8, 24}, uar}, {{0x138, 8}, eq}});
    }

    uint32_t make_rq(uint32_t cq) {
        return succeed(create_rq, {{{0x148, 24}, cq}, {{0x280, 4}, 1}, {{0x38c, 4}, 4}});
    }

    static std::unique_ptr<RunState> begin_run() {
        auto made = std::make_unique<RunState>(Config{});
        current_run = made.get();
        return made;
    }

    std::unique_ptr<RunState> state = begin_run();
    alignas(page) std::array<uint8_t, 8 * page> ram{};
    Cable wire{WireKind::loop};
    Hca hca{0, wire, GuestMemory(ram), [](unsigned /*vector*/) {}};
};

TEST_F(FirmwareTest, AnUnknownOpcodeIsRefusedAndReported) {
    EXPECT_EQ(status(0x710), Status::bad_opcode);
    EXPECT_NE(report_json(*state).find("firmware refused opcode 0x710"), std::string::npos);
}

TEST_F(FirmwareTest, NumbersAndReferencesAreChecked) {
    const uint32_t pd = succeed(alloc_pd);
    EXPECT_EQ(status(create_mkey, mkey_in(pd + 1)), Status::bad_resource);
    const uint32_t mkey = succeed(create_mkey, mkey_in(pd));
    EXPECT_EQ(status(dealloc_pd, {{object_number, pd}}), Status::bad_resource_state);
    succeed(destroy_mkey, {{object_number, mkey}});
    succeed(dealloc_pd, {{object_number, pd}});
    EXPECT_EQ(status(dealloc_pd, {{object_number, pd}}), Status::bad_resource);
    EXPECT_EQ(state->objects.total(), 0U);
}

TEST_F(FirmwareTest, AnMkeyFollowsItsPageList) {
    const uint32_t pd = succeed(alloc_pd);
    std::array<uint8_t, DataSegment::size> segment{};
    store_be32(&segment[0], page + 2);
    store_be32(&segment[4], succeed(create_mkey, mkey_in(pd)) << 8);
    store(&segment[8], htobe64(0x70fff));
    const PacketBuffer buffer = hca.pds.at(pd)->resolve(DataSegment(segment.data()), true);
    const std::vector<uint8_t> written(page + 2, 7);
    buffer.write(0, written);
    EXPECT_EQ(std::ranges::count(ram, 7), page + 2);
    EXPECT_TRUE(ram[6 * page - 1] == 7 && ram[3 * page] == 7 && ram[page] == 7);
    std::vector<uint8_t> read;
    buffer.append_to(read);
    EXPECT_EQ(read, written);
}

TEST_F(FirmwareTest, APageListMustBeWholeAlignedAndInMemory) {
    const uint32_t pd = succeed(alloc_pd);
    EXPECT_EQ(status(create_mkey, mkey_in(pd, 8 * page)), Status::bad_parameter);
    EXPECT_EQ(status(create_mkey, mkey_in(pd, page + 64)), Status::bad_parameter);
    Settings short_list = mkey_in(pd);
    short_list.pop_back();
    EXPECT_EQ(status(create_mkey, short_list, 0x900 / 8), Status::bad_input_length);
}

TEST_F(FirmwareTest, AQueueKeepsToItsStates) {
    const uint32_t cq = make_cq();
    const uint32_t rq = make_rq(cq);
    const auto move = [&](unsigned from, unsigned to) {
        return status(modify_rq, {{object_number, rq}, {{0x40, 4}, from}, {{0x108, 4}, to}});
    };
    enum State : uint8_t { reset = 0, ready = 1, error = 3 };
    EXPECT_EQ(move(reset, error), Status::bad_resource_state);
    EXPECT_EQ(move(ready, ready), Status::bad_resource_state);
    EXPECT_EQ(move(reset, ready), Status{});
    EXPECT_EQ(move(ready, error), Status{});
    EXPECT_EQ(move(error, ready), Status::bad_resource_state);
    EXPECT_EQ(status(destroy_cq, {{object_number, cq}}), Status::bad_resource_state);
}

TEST_F(FirmwareTest, FlowGroupsMayNotOverlap) {
    const uint32_t table = succeed(create_flow_table, {{{0xd8, 8}, 4}});
    const auto group = [&](unsigned first, unsigned last) {
        return status(create_flow_group,
                      {{{0xa8, 24}, table}, {{0xe0, 32}, first}, {{0x120, 32}, last}});
    };
    EXPECT_EQ(group(4, 7), Status{});
    EXPECT_EQ(group(0, 4), Status::bad_parameter);
    EXPECT_EQ(group(8, 16), Status::bad_parameter);
    EXPECT_EQ(group(8, 15), Status{});
}

TEST_F(FirmwareTest, WhatTheDriverLeavesIsReported) {
    succeed(alloc_pd);
    succeed(disable_hca);
    EXPECT_EQ(state->objects[Object::pd].value(), 1U);
    EXPECT_EQ(status(alloc_pd), Status::bad_system_state);
}

TEST_F(FirmwareTest, ACommandWithNoLengthIsAViolation) {
    run_commands(hca, 0, 1);
    EXPECT_STREQ(state->violations[0].check.data(), "command_queue");
}

}  // namespace
}  // namespace mlxq::sim::firmware
