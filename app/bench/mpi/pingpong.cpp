// mlxq-bench-pingpong [LOSS_PERCENT]: the two ranks of `mlxq bench mpi`, on every transport.
// Rank 0 prints "result LATENCY_US BYTES_PER_SECOND FRAMES_SEEN FRAMES_DROPPED".
#include <mpi.h>
#include <rte_ethdev.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cinttypes>
#include <cstdio>
#include <numeric>
#include <random>
#include <vector>

namespace {

constexpr double warm_up_seconds = 0.05;
constexpr double measured_seconds = 0.3;

int rank = 0;

[[noreturn]] void fail(const char* reason) {
    std::fprintf(stderr, "%s\n", reason);
    MPI_Abort(MPI_COMM_WORLD, 1);
    std::abort();
}

// Drops frames as ethdev receives them, where the protocol cannot tell it from a lossy wire.
class Loss {
public:
    void start(double probability) {
        happens_ = std::bernoulli_distribution(probability);
        random_.seed(rank + 1);
        uint16_t port = 0;
        rte_eth_dev_info info{};
        if (rte_eth_dev_get_port_by_name("net_memif0", &port) != 0 ||
            rte_eth_dev_info_get(port, &info) != 0) {
            fail("there is no net_memif0 to lose frames on");
        }
        for (uint16_t queue = 0; queue < info.nb_rx_queues; ++queue) {
            if (rte_eth_add_rx_callback(port, queue, filter, this) == nullptr) {
                fail("this DPDK has no receive callbacks");
            }
        }
    }

    std::array<uint64_t, 2> seen_and_dropped() const { return {seen_, dropped_}; }

private:
    static uint16_t filter(uint16_t /*port*/, uint16_t /*queue*/, rte_mbuf** frames, uint16_t count,
                           uint16_t /*room*/, void* self) {
        Loss& loss = *static_cast<Loss*>(self);
        uint16_t kept = 0;
        for (uint16_t index = 0; index < count; ++index) {
            if (loss.happens_(loss.random_)) {
                rte_pktmbuf_free(frames[index]);
            } else {
                frames[kept++] = frames[index];
            }
        }
        if (count != 0) {
            loss.seen_ += count;
            loss.dropped_ += count - kept;
        }
        return kept;
    }

    std::bernoulli_distribution happens_;
    std::mt19937 random_;
    std::atomic<uint64_t> seen_;
    std::atomic<uint64_t> dropped_;
};

class PingPong {
public:
    PingPong(size_t size, int trips_in_batch)
        : out_(size / sizeof(uint64_t)), in_(out_.size()), trips_in_batch_(trips_in_batch) {
        std::iota(out_.begin(), out_.end(), 1);
    }

    // The one-way time of each batch.
    std::vector<double> measure() {
        batches_for(warm_up_seconds);
        std::ranges::fill(in_, 0);
        std::vector<double> times = batches_for(measured_seconds);
        if (in_ != out_) {
            fail("a message was altered");
        }
        return times;
    }

private:
    std::vector<double> batches_for(double seconds) {
        std::vector<double> times;
        const double deadline = MPI_Wtime() + seconds;
        for (int more = 1; more != 0; MPI_Bcast(&more, 1, MPI_INT, 0, MPI_COMM_WORLD)) {
            const double start = MPI_Wtime();
            for (int trip = 0; trip < trips_in_batch_; ++trip) {
                rank == 0 ? (send(), receive()) : (receive(), send());
            }
            const double end = MPI_Wtime();
            times.push_back((end - start) / (2 * trips_in_batch_));
            more = end < deadline ? 1 : 0;
        }
        return times;
    }

    void send() { MPI_Send(out_.data(), out_.size(), MPI_UINT64_T, 1 - rank, 0, MPI_COMM_WORLD); }

    void receive() {
        MPI_Recv(in_.data(), in_.size(), MPI_UINT64_T, 1 - rank, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    }

    std::vector<uint64_t> out_;
    std::vector<uint64_t> in_;
    int trips_in_batch_;
};

double latency() {
    std::vector<double> times = PingPong(8, 200).measure();
    std::ranges::sort(times);
    return times[times.size() / 2];
}

// Bandwidth is taken from the mean time, so that every wait for a retransmission counts.
double bandwidth() {
    constexpr size_t size = 1 << 20;
    const std::vector<double> times = PingPong(size, 10).measure();
    return size * times.size() / std::accumulate(times.begin(), times.end(), 0.0);
}

}  // namespace

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    static Loss loss;
    if (argc > 1) {
        loss.start(std::strtod(argv[1], nullptr) / 100);
    }
    const double seconds = latency();
    const double bytes_per_second = bandwidth();
    std::array<uint64_t, 2> frames{};
    MPI_Reduce(loss.seen_and_dropped().data(), frames.data(), 2, MPI_UINT64_T, MPI_SUM, 0,
               MPI_COMM_WORLD);
    if (rank == 0) {
        std::printf("\nresult %.4f %.0f %" PRIu64 " %" PRIu64 "\n", seconds * 1e6, bytes_per_second,
                    frames[0], frames[1]);
    }
    MPI_Finalize();
}
