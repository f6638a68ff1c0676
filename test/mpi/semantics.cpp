// mpi-semantics CASE...: what MPI promises, checked on any even number of ranks.
// Most cases work in pairs of ranks.
#include "semantics.h"

#include <csignal>

namespace {

int count_in(const MPI_Status& status) {
    int count = 0;
    MPI_Get_count(&status, MPI_INT, &count);
    return count;
}

void send(const Data& data, int to, int tag) {
    MPI_Send(data.data(), data.size(), MPI_INT, to, tag, world);
}

Data receive(int room, int from, int tag, MPI_Status* wanted = nullptr) {
    Data data(room);
    MPI_Status own;
    MPI_Status* status = wanted != nullptr ? wanted : &own;
    MPI_Recv(data.data(), room, MPI_INT, from, tag, world, status);
    data.resize(count_in(*status));
    return data;
}

// Sends that are under way, until this goes.
class Outgoing {
public:
    ~Outgoing() { MPI_Waitall(requests_.size(), requests_.data(), MPI_STATUSES_IGNORE); }

    void add(Data data, int to, int tag) {
        const Data& kept = data_.emplace_back(std::move(data));
        MPI_Isend(kept.data(), kept.size(), MPI_INT, to, tag, world, &requests_.emplace_back());
    }

private:
    std::vector<Data> data_;
    std::vector<MPI_Request> requests_;
};

// Every rank to every rank, itself included. A short message must not pass a long one.
void ordering() {
    Outgoing outgoing;
    const auto size_of = [](int number) { return sizes[number * 7 % sizes.size()]; };
    for (int number = 0; number < 18; ++number) {
        for (int to = 0; to < ranks; ++to) {
            outgoing.add(pattern(size_of(number), rank + number), to, number % 2);
        }
    }
    for (int from = 0; from < ranks; ++from) {
        for (int number = 0; number < 18; ++number) {
            CHECK(receive(sizes.back(), from, MPI_ANY_TAG) ==
                  pattern(size_of(number), from + number));
        }
    }
}

void wildcards() {
    Outgoing outgoing;
    for (int tag = 0; tag < std::ssize(sizes); ++tag) {
        outgoing.add(pattern(sizes[tag], rank), 0, tag);
    }
    std::vector<int> next_tag(ranks);
    for (size_t left = rank == 0 ? ranks * sizes.size() : 0; left > 0; --left) {
        MPI_Status status;
        const Data data = receive(sizes.back(), MPI_ANY_SOURCE, MPI_ANY_TAG, &status);
        CHECK(status.MPI_TAG == next_tag.at(status.MPI_SOURCE)++);
        CHECK(data == pattern(sizes.at(status.MPI_TAG), status.MPI_SOURCE));
    }
}

// It has arrived, since the partner has answered a later message, and still it is not complete.
void synchronous() {
    for (const int size : sizes) {
        const Data data = pattern(size, 1);
        if (!sends) {
            send(receive(0, partner, 1), partner, 1);
            receive(0, partner, 2);
            CHECK(receive(size, partner, 0) == data);
            continue;
        }
        MPI_Request request;
        MPI_Issend(data.data(), size, MPI_INT, partner, 0, world, &request);
        send({}, partner, 1);
        receive(0, partner, 1);
        int complete = 0;
        MPI_Test(&request, &complete, MPI_STATUS_IGNORE);
        CHECK(complete == 0);
        send({}, partner, 2);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

void probe() {
    int found = 0;
    MPI_Iprobe(partner, 99, world, &found, MPI_STATUS_IGNORE);
    CHECK(found == 0);
    for (const int size : sizes) {
        Outgoing outgoing;
        outgoing.add(pattern(size, 1), partner, 5);
        outgoing.add(pattern(1, 2), partner, 5);
        MPI_Status status;
        MPI_Probe(MPI_ANY_SOURCE, 5, world, &status);
        CHECK(count_in(status) == size && status.MPI_SOURCE == partner);
        MPI_Message claimed;
        MPI_Mprobe(partner, 5, world, &claimed, &status);
        CHECK(count_in(status) == size && status.MPI_TAG == 5);
        CHECK(receive(1, partner, 5) == pattern(1, 2));
        Data data(size);
        MPI_Mrecv(data.data(), size, MPI_INT, &claimed, MPI_STATUS_IGNORE);
        CHECK(data == pattern(size, 1));
    }
}

void cancel() {
    int untouched = -1;
    for (const int from : {partner, MPI_ANY_SOURCE}) {
        MPI_Request request;
        MPI_Irecv(&untouched, 1, MPI_INT, from, 3, world, &request);
        MPI_Cancel(&request);
        MPI_Status status;
        MPI_Wait(&request, &status);
        int cancelled = 0;
        MPI_Test_cancelled(&status, &cancelled);
        CHECK(cancelled != 0);
    }
    MPI_Barrier(world);
    send({7}, partner, 3);
    CHECK(receive(1, partner, 3) == Data{7} && untouched == -1);
}

int error_class(int result) {
    MPI_Error_class(result, &result);
    return result;
}

void truncate(std::array<int, 2> lengths) {
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    for (const int size : lengths) {
        Outgoing outgoing;
        outgoing.add(pattern(size, 1), partner, 0);
        Data data(size, -1);
        CHECK(error_class(MPI_Recv(data.data(), size / 2, MPI_INT, partner, 0, world,
                                   MPI_STATUS_IGNORE)) == MPI_ERR_TRUNCATE);
        Data expected = pattern(size / 2, 1);
        expected.resize(size, -1);
        CHECK(data == expected);
    }
    MPI_Comm_set_errhandler(world, MPI_ERRORS_ARE_FATAL);
}

void truncation() {
    truncate({2, 300});
}

void long_truncation() {
    truncate({5000, 100'000});
}

// Each is taken last first, so all others lie unmatched before it.
void leave_unexpected(int count, int size) {
    Outgoing outgoing;
    for (int tag = 0; tag < count; ++tag) {
        if (sends) {
            outgoing.add(pattern(size, tag), partner, tag);
        } else {
            CHECK(receive(size, partner, count - 1 - tag) == pattern(size, count - 1 - tag));
        }
    }
}

void unexpected() {
    leave_unexpected(5000, 1);
    leave_unexpected(300, 5000);  // More payload than a peer may leave.
}

void threads() {
    std::vector<std::jthread> workers(3);
    for (int tag = 0; tag < std::ssize(workers); ++tag) {
        workers[tag] = std::jthread([tag] {
            for (const int size : sizes) {
                Outgoing outgoing;
                outgoing.add(pattern(size, tag), partner, tag);
                CHECK(receive(size, partner, tag) == pattern(size, tag));
            }
        });
    }
}

// The sender leaves MPI for twice the timeout, while its partner waits for it.
void computes() {
    const int timeout = std::stoi(std::getenv("FI_MLXQ_TIMEOUT_MS"));
    Outgoing outgoing;
    outgoing.add(pattern(sizes.back(), 1), partner, 0);
    if (sends) {
        std::this_thread::sleep_for(timeout * 2ms);
        send({1}, partner, 1);
    } else {
        CHECK(receive(1, partner, 1) == Data{1});
    }
    CHECK(receive(sizes.back(), partner, 0) == pattern(sizes.back(), 1));
}

// Rank 1 dies. The others get an error from what they ask of it, and still reach each other.
[[noreturn]] void killed() {
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    if (rank == 1) {
        std::raise(SIGKILL);
    }
    Data data(sizes.back());
    CHECK((rank == 0 ? MPI_Recv(data.data(), 1, MPI_INT, 1, 0, world, MPI_STATUS_IGNORE)
                     : MPI_Send(data.data(), data.size(), MPI_INT, 1, 0, world)) != MPI_SUCCESS);
    CHECK(MPI_Probe(1, 0, world, MPI_STATUS_IGNORE) != MPI_SUCCESS);
    if (rank != 0) {
        MPI_Ssend(&rank, 1, MPI_INT, 0, 1, world);
        std::_Exit(0);
    }
    for (int from = 2; from < ranks; ++from) {
        CHECK(receive(1, from, 1) == Data{from});
    }
    std::puts("killed: ok");
    std::fflush(stdout);
    std::_Exit(0);  // MPI_Finalize would wait for the dead.
}

}  // namespace

int main(int argc, char** argv) {
    Cases cases{{"ordering", ordering},
                {"wildcards", wildcards},
                {"synchronous", synchronous},
                {"probe", probe},
                {"cancel", cancel},
                {"truncation", truncation},
                {"long-truncation", long_truncation},
                {"unexpected", unexpected},
                {"threads", threads},
                {"computes", computes},
                {"killed", killed}};
    cases.merge(window_cases());
    const std::vector<std::string> names(argv + 1, argv + argc);
    const int wanted =
        std::ranges::count(names, "threads") != 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    int level = 0;
    MPI_Init_thread(&argc, &argv, wanted, &level);
    world = MPI_COMM_WORLD;
    MPI_Comm_rank(world, &rank);
    MPI_Comm_size(world, &ranks);
    CHECK(level == wanted && ranks % 2 == 0);
    partner = (rank + ranks / 2) % ranks;
    sends = rank < partner;
    for (const std::string& name : names) {
        MPI_Barrier(world);
        cases.at(name)();
        MPI_Barrier(world);
        if (rank == 0) {
            std::printf("%s: ok\n", name.c_str());
            std::fflush(stdout);
        }
    }
    MPI_Finalize();
}
