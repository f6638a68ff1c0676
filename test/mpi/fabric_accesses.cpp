// The cases of fabric_test for registration, RMA and atomics.
#include <numeric>
#include <thread>

#include "endpoints.h"

namespace mlxq::test {
namespace {

// Endpoint `a` reaches `memory` through `b`, at address 1.
struct Accesses : Endpoints {
    explicit Accesses(int mr_mode = 0) {
        info = offer([&](fi_info& hints) {
            hints.caps = FI_MSG | FI_RMA | FI_ATOMIC | FI_SOURCE;
            hints.domain_attr->mr_mode = mr_mode;
        });
        std::iota(memory.begin(), memory.end(), 0);
    }

    void SetUp() override {
        ASSERT_NO_FATAL_FAILURE(Endpoints::SetUp());
        ASSERT_EQ(expose(key, FI_REMOTE_READ | FI_REMOTE_WRITE, region), 0);
    }

    void TearDown() override {
        EXPECT_EQ(fi_close(&region->fid), 0);
        Endpoints::TearDown();
    }

    int expose(uint64_t wanted, uint64_t rights, fid_mr*& made) {
        return fi_mr_reg(domain, memory.data(), size, rights, 0, wanted, 0, &made, nullptr);
    }

    // The next entry's error and flags.
    std::pair<int, uint64_t> outcome(ssize_t posted) {
        const fi_cq_err_entry entry = next(sent, posted == 0 ? patience : 0);
        return {posted == 0 ? entry.err : -posted, entry.flags};
    }
    static std::pair<int, uint64_t> success(uint64_t flags) { return {0, flags}; }

    static constexpr uint64_t key = 77;
    static constexpr size_t count = 10'000, size = count * sizeof(uint32_t);
    std::vector<uint32_t> memory = std::vector<uint32_t>(count);
    fid_mr* region = nullptr;
};

TEST_F(Accesses, ReadsAndWritesMoveTheirBytes) {
    std::vector<uint32_t> local(count);
    const iovec swapped[] = {{&local[count / 2], size / 2}, {local.data(), size / 2}};
    EXPECT_EQ(outcome(fi_readv(a, swapped, nullptr, 2, 1, 0, key, &context)),
              success(FI_RMA | FI_READ));
    EXPECT_EQ(std::tuple(local[0], local[count / 2 + 1]), std::tuple(count / 2, 1U));
    EXPECT_EQ(outcome(fi_write(a, local.data(), size, nullptr, 1, 0, key, &context)),
              success(FI_RMA | FI_WRITE));
    EXPECT_EQ(memory, local);

    uint32_t value = 5;
    EXPECT_EQ(fi_inject_writedata(a, &value, 4, 42, 1, 8, key), 0);
    value = 6;
    const fi_cq_err_entry notice = next(received);
    EXPECT_EQ(std::tuple(notice.flags, notice.len, notice.data, source, memory[2]),
              std::tuple(FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA, 4U, 42U, 0U, 5U));
    EXPECT_EQ(fi_cntr_wait(accesses, 3, patience), 0);
    EXPECT_EQ(next(sent, 0).err, FI_EAGAIN);
}

TEST_F(Accesses, EachFormOfAtomicWorks) {
    uint32_t operands[] = {10, 20}, comparands[] = {11, 0}, results[2]{};
    EXPECT_EQ(outcome(fi_atomic(a, operands, 2, nullptr, 1, 4, key, FI_UINT32, FI_SUM, nullptr)),
              success(FI_ATOMIC | FI_WRITE));
    EXPECT_EQ(outcome(fi_compare_atomic(a, operands, 2, nullptr, comparands, nullptr, results,
                                        nullptr, 1, 4, key, FI_UINT32, FI_CSWAP, nullptr)),
              success(FI_ATOMIC | FI_READ));
    EXPECT_EQ(std::tuple(results[0], results[1]), std::tuple(11U, 22U));
    EXPECT_EQ(fi_inject_atomic(a, operands, 1, 1, 8, key, FI_UINT32, FI_PROD), 0);
    EXPECT_EQ(outcome(fi_fetch_atomic(a, nullptr, 2, nullptr, results, nullptr, 1, 4, key,
                                      FI_UINT32, FI_ATOMIC_READ, nullptr)),
              success(FI_ATOMIC | FI_READ));
    EXPECT_EQ(std::tuple(results[0], results[1]), std::tuple(10U, 220U));
}

TEST_F(Accesses, WhatIsNotOfferedIsRefused) {
    size_t most = 0;
    EXPECT_EQ(fi_atomicvalid(a, FI_DOUBLE, FI_BOR, &most), -FI_EOPNOTSUPP);
    EXPECT_EQ(fi_atomicvalid(a, FI_LONG_DOUBLE, FI_SUM, &most), -FI_EOPNOTSUPP);
    EXPECT_EQ(fi_fetch_atomicvalid(a, FI_INT8, FI_CSWAP, &most), -FI_EOPNOTSUPP);
    EXPECT_EQ(fi_atomicvalid(a, FI_UINT32, FI_MAX, &most), 0);
    const std::vector<uint32_t> zeros(most + 1);
    for (const auto& [elements, error] : {std::pair(most, 0), std::pair(most + 1, FI_EMSGSIZE)}) {
        const ssize_t posted =
            fi_atomic(a, zeros.data(), elements, nullptr, 1, 0, key, FI_UINT32, FI_MAX, nullptr);
        EXPECT_EQ(outcome(posted).first, error);
    }
    EXPECT_EQ(fi_inject_write(a, zeros.data(), 129, 1, 0, key), -FI_EMSGSIZE);
    EXPECT_EQ(fi_read(a, text, 1, nullptr, 2, 0, key, nullptr), -FI_EINVAL);
    fid_mr* second = nullptr;
    EXPECT_EQ(expose(key, FI_REMOTE_READ, second), -FI_ENOKEY);
}

TEST_F(Accesses, WrongKeyBoundsOrRightsAreErrorsAtTheInitiator) {
    const std::vector<uint32_t> before = memory;
    const auto error_of_write = [&](uint64_t offset, uint64_t which) {
        return outcome(fi_write(a, "12345678", 8, nullptr, 1, offset, which, &context)).first;
    };
    fid_mr* other = nullptr;
    for (const uint64_t rights : {FI_REMOTE_READ, FI_WRITE | FI_RECV}) {
        ASSERT_EQ(expose(1, rights, other), 0);
        EXPECT_EQ(error_of_write(0, 1), FI_EACCES);
        EXPECT_EQ(fi_close(&other->fid), 0);
    }
    ASSERT_EQ(expose(1, FI_REMOTE_WRITE, other), 0);
    EXPECT_EQ(fi_close(&other->fid), 0);
    EXPECT_EQ(error_of_write(0, 1), FI_EACCES);
    EXPECT_EQ(error_of_write(size - 7, key), FI_EACCES);
    EXPECT_EQ(fi_inject_write(a, "1", 1, 1, size, key), 0);
    EXPECT_EQ(next(sent).err, FI_EACCES);
    EXPECT_EQ(fi_cntr_readerr(accesses), 5U);
    EXPECT_EQ(memory, before);
}

// Nothing calls either endpoint here, so their threads do all the work.
TEST_F(Accesses, TakeEffectWhileTheProgramComputes) {
    const uint32_t value = 99;
    EXPECT_EQ(fi_inject_atomic(a, &value, 1, 1, 0, key, FI_UINT32, FI_ATOMIC_WRITE), 0);
    const std::atomic_ref first(memory[0]);
    for (int waited = 0; waited < patience && first == 0; ++waited) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    EXPECT_EQ(first, value);
}

struct BasicRegistration : Accesses {
    BasicRegistration() : Accesses(1) {}  // FI_MR_BASIC, which libfabric 2 warns of.
};

TEST_F(BasicRegistration, UsesAddressesAndTheProvidersKeys) {
    uint32_t value = 0;
    const auto address = reinterpret_cast<uintptr_t>(&memory[9]);
    EXPECT_EQ(outcome(fi_read(a, &value, 4, nullptr, 1, address, fi_mr_key(region), nullptr)),
              success(FI_RMA | FI_READ));
    EXPECT_EQ(value, 9U);
}

}  // namespace
}  // namespace mlxq::test
