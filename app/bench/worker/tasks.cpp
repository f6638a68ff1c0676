#include "tasks.h"

#include <rte_eal.h>
#include <rte_memory.h>
#include <rte_memzone.h>
#include <rte_ring.h>
#include <sched.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "card.h"
#include "emulator.h"
#include "forwarder.h"

namespace mlxq::bench {
namespace {

// Where rings and pools lie in the caches sways a timing, so the ports are set up several times.
constexpr unsigned timed_set_ups = 5;
constexpr unsigned rounds_per_set_up = 9;

// Drivers refill, ask for CQEs and free mbufs in batches. Measuring whole laps of the rings, after
// one lap to warm up, counts each of these in its true proportion.
unsigned lap(const Workload& workload) {
    return workload.queues * workload.descriptors;
}

void start_counting() {
    CALLGRIND_START_INSTRUMENTATION;
    CALLGRIND_ZERO_STATS;  // Or the total of a later dump is off by the earlier ones.
    if (RUNNING_ON_VALGRIND == 0) {
        syscall(emulator_call, bench_rx_burst, bench_tx_burst);
    }
}

void dump_counts() {
    CALLGRIND_DUMP_STATS;
    CALLGRIND_STOP_INSTRUMENTATION;
    if (RUNNING_ON_VALGRIND == 0) {
        syscall(emulator_call, nullptr, nullptr);
    }
}

Answer count_instructions(const Request& request) {
    static unsigned dumps = 0;
    Forwarder forwarder(request.drivers.at(0), request.workload);
    forwarder.run(lap(request.workload));

    Answer answer;
    answer.packets = std::max(lap(request.workload), 2048U);
    const BusLoad before = card::bus_load();
    start_counting();
    forwarder.run(answer.packets, {.counted = true});
    dump_counts();
    const BusLoad after = card::bus_load();

    answer.dump = ++dumps;
    answer.bus = {(after.doorbells - before.doorbells) / answer.packets,
                  (after.descriptor_bytes - before.descriptor_bytes) / answer.packets,
                  (after.completion_bytes - before.completion_bytes) / answer.packets};
    answer.rx_mode = forwarder.port().ethdev().rx_burst_mode();
    answer.tx_mode = forwarder.port().ethdev().tx_burst_mode();
    answer.memory_bytes = forwarder.port().memory_bytes();
    forwarder.port().close();
    return answer;
}

Round time_round(std::array<Forwarder, 2>& sides, const Workload& workload, size_t first,
                 bool cold) {
    Round round(sides.size());
    for (const size_t side : {first, 1 - first}) {
        sides[side].run(lap(workload) / 4);  // Takes the caches back from the other driver.
        round[side] = sides[side].run(lap(workload), {.cold = cold});
    }
    return round;
}

void stay_on_this_core() {
    cpu_set_t core{};
    CPU_SET(sched_getcpu(), &core);
    sched_setaffinity(0, sizeof(core), &core);
}

Answer time_cycles(const Request& request) {
    stay_on_this_core();
    const Workload& workload = request.workload;
    Answer answer;
    answer.hugepages = rte_eal_has_hugepages() != 0;
    for (unsigned set_up = 0; set_up < timed_set_ups; ++set_up) {
        std::array sides{Forwarder(request.drivers.at(0), workload),
                         Forwarder(request.drivers.at(1), workload)};
        time_round(sides, workload, 0, false);
        for (unsigned round = 0; round < rounds_per_set_up; ++round) {
            const size_t first = answer.warm.size() % 2;
            answer.warm.push_back(time_round(sides, workload, first, false));
            if (workload.burst != 0) {
                answer.cold.push_back(time_round(sides, workload, first, true));
            }
        }
    }
    return answer;
}

bool belongs_to_pool(const rte_mempool& pool, const void* address) {
    const auto within = [&](const void* start, size_t size) {
        return address >= start && address < static_cast<const char*>(start) + size;
    };
    const rte_memzone* ring = static_cast<const rte_ring*>(pool.pool_data)->memzone;
    bool inside = within(pool.mz->addr, pool.mz->len) || within(ring->addr, ring->len);
    for (const auto* chunk = STAILQ_FIRST(&pool.mem_list); chunk != nullptr;
         chunk = STAILQ_NEXT(chunk, next)) {
        inside = inside || within(chunk->addr, chunk->len);
    }
    return inside;
}

// Compares EAL's memory before and after each queue's burst. The mempool is the application's.
Answer find_shared_lines(const Request& request) {
    const Workload& workload = request.workload;
    Forwarder forwarder(request.drivers.at(0), workload);
    forwarder.run(lap(workload));

    const rte_memseg_list* heap = rte_mem_virt2memseg_list(&forwarder.port().pool());
    const char* memory = static_cast<const char*>(heap->base_va);
    std::vector<char> copy(memory, memory + heap->len);
    std::map<size_t, std::set<unsigned>> writers;
    for (unsigned turn = 0; turn < 4 * workload.queues; ++turn) {
        forwarder.run(workload.burst);
        for (size_t line = 0; line < copy.size(); line += RTE_CACHE_LINE_SIZE) {
            if (std::memcmp(&copy[line], &memory[line], RTE_CACHE_LINE_SIZE) != 0 &&
                !belongs_to_pool(forwarder.port().pool(), &memory[line])) {
                std::memcpy(&copy[line], &memory[line], RTE_CACHE_LINE_SIZE);
                writers[line].insert(turn % workload.queues);
            }
        }
    }
    if (writers.empty()) {
        throw std::runtime_error("the queues keep no state in EAL's memory");
    }
    Answer answer;
    answer.shared_lines =
        std::ranges::count_if(writers, [](const auto& line) { return line.second.size() > 1; });
    return answer;
}

}  // namespace

Answer perform(const Request& request) {
    switch (request.task) {
    case Task::count:
        return count_instructions(request);
    case Task::time:
        return time_cycles(request);
    case Task::sharing:
        return find_shared_lines(request);
    }
    throw std::invalid_argument("unknown task");
}

}  // namespace mlxq::bench
