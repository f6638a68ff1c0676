// The cases of mpi-semantics for one-sided calls.
#include <atomic>

#include "semantics.h"

namespace {

// A window on `size` ints of each rank, which start as 0.
class Window {
public:
    // Without the hints, MPICH sends its atomics as messages, which the target must call MPI for.
    explicit Window(int size, bool has_hints = true) : memory(size) {
        MPI_Info hints;
        MPI_Info_create(&hints);
        if (has_hints) {
            MPI_Info_set(hints, "disable_shm_accumulate", "true");
            MPI_Info_set(hints, "accumulate_ops", "same_op");
        }
        MPI_Win_create(memory.data(), size * sizeof(int), sizeof(int), hints, world, &handle_);
        MPI_Info_free(&hints);
    }
    ~Window() { MPI_Win_free(&handle_); }
    operator MPI_Win() const { return handle_; }

    Data memory;

private:
    MPI_Win handle_;
};

void fence() {
    for (const int size : sizes) {
        Window window(size + 1, false);
        const Data mine = pattern(size, rank);
        const int addend = rank + 1;
        MPI_Win_fence(0, window);
        MPI_Put(mine.data(), size, MPI_INT, partner, 1, size, MPI_INT, window);
        MPI_Accumulate(&addend, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, window);
        MPI_Win_fence(0, window);
        CHECK(Data(window.memory.begin() + 1, window.memory.end()) == pattern(size, partner));
        CHECK(rank != 0 || window.memory[0] == ranks * (ranks + 1) / 2);
        Data fetched(size);
        MPI_Get(fetched.data(), size, MPI_INT, partner, 1, size, MPI_INT, window);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
        CHECK(fetched == mine);
    }
}

// Only the lock keeps these increments from being lost.
void lock() {
    constexpr int increments = 10;
    const Window window(1);
    int counter = 0;
    for (int step = 0; step <= increments; ++step) {
        if (step == increments) {
            MPI_Barrier(world);
        }
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Get(&counter, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
        MPI_Win_flush(0, window);
        counter += step < increments ? 1 : 0;
        MPI_Put(&counter, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
        MPI_Win_unlock(0, window);
    }
    CHECK(counter == ranks * increments);
}

// An atomic that was lost or applied twice would leave a gap in the tickets, or repeat one.
void atomics() {
    constexpr int draws = 200;
    constexpr int size = 3000;
    const Window window(2 + size);
    const int one = 1, nobody = 0, me = rank + 1;
    Data tickets(draws), all(draws * ranks), sums(size);
    int holder = -1;
    MPI_Win_lock_all(0, window);
    for (int& ticket : tickets) {
        MPI_Fetch_and_op(&one, &ticket, MPI_INT, 0, 0, MPI_SUM, window);
        MPI_Win_flush(0, window);
    }
    MPI_Compare_and_swap(&me, &nobody, &holder, MPI_INT, 0, 1, window);
    const Data addends = pattern(size, 0);
    MPI_Accumulate(addends.data(), size, MPI_INT, 0, 2, size, MPI_INT, MPI_SUM, window);
    MPI_Win_flush(0, window);
    MPI_Allgather(tickets.data(), draws, MPI_INT, all.data(), draws, MPI_INT, world);
    MPI_Get_accumulate(nullptr, 0, MPI_INT, sums.data(), size, MPI_INT, 0, 2, size, MPI_INT,
                       MPI_NO_OP, window);
    MPI_Win_unlock_all(window);

    std::ranges::sort(all);
    CHECK(all == pattern(draws * ranks, 0));
    CHECK(std::ranges::equal(sums, addends, [](int sum, int each) { return sum == each * ranks; }));
    int winners = holder == nobody ? 1 : 0;
    MPI_Allreduce(MPI_IN_PLACE, &winners, 1, MPI_INT, MPI_SUM, world);
    CHECK(winners == 1);
}

// Every other int, within a window that only the partner is let into.
void strided() {
    constexpr int size = 300;
    Window window(2 * size);
    MPI_Datatype alternate;
    MPI_Type_vector(size, 1, 2, MPI_INT, &alternate);
    MPI_Type_commit(&alternate);
    MPI_Group everyone, other;
    MPI_Comm_group(world, &everyone);
    MPI_Group_incl(everyone, 1, &partner, &other);
    const Data mine = pattern(size, rank + 1);
    MPI_Win_post(other, 0, window);
    MPI_Win_start(other, 0, window);
    MPI_Put(mine.data(), size, MPI_INT, partner, 0, 1, alternate, window);
    MPI_Win_complete(window);
    MPI_Win_wait(window);
    const Data theirs = pattern(size, partner + 1);
    for (int index = 0; index < 2 * size; ++index) {
        CHECK(window.memory[index] == (index % 2 == 0 ? theirs[index / 2] : 0));
    }
    MPI_Type_free(&alternate);
    MPI_Group_free(&other);
    MPI_Group_free(&everyone);
}

void dynamic() {
    MPI_Win window;
    MPI_Win_create_dynamic(MPI_INFO_NULL, world, &window);
    Data memory = pattern(sizes.back(), rank), fetched(memory.size());
    MPI_Win_attach(window, memory.data(), memory.size() * sizeof(int));
    MPI_Aint own, theirs;
    MPI_Get_address(memory.data(), &own);
    MPI_Sendrecv(&own, 1, MPI_AINT, partner, 0, &theirs, 1, MPI_AINT, partner, 0, world,
                 MPI_STATUS_IGNORE);
    MPI_Win_lock(MPI_LOCK_SHARED, partner, 0, window);
    MPI_Get(fetched.data(), fetched.size(), MPI_INT, partner, theirs, fetched.size(), MPI_INT,
            window);
    MPI_Win_unlock(partner, window);
    CHECK(fetched == pattern(sizes.back(), partner));
    MPI_Barrier(world);
    MPI_Win_detach(window, memory.data());
    MPI_Win_free(&window);
}

// The ranks of one host store straight into each other's memory.
void shared() {
    MPI_Comm host;
    MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    int place = 0, count = 0, *own = nullptr;
    MPI_Comm_rank(host, &place);
    MPI_Comm_size(host, &count);
    MPI_Win window;
    MPI_Win_allocate_shared(sizeof(int), sizeof(int), MPI_INFO_NULL, host, &own, &window);
    MPI_Win_fence(0, window);
    *own = place;
    MPI_Win_fence(0, window);
    CHECK(Data(own - place, own - place + count) == pattern(count, 0));
    MPI_Win_free(&window);
    MPI_Comm_free(&host);
}

// The target makes no MPI call until its partner's last write has come.
void passive() {
    const int size = sizes.back();
    Window window(size + 1);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    MPI_Barrier(world);
    if (sends) {
        const Data mine = pattern(size, 1);
        Data fetched(size);
        const int one = 1;
        int before = -1;
        MPI_Put(mine.data(), size, MPI_INT, partner, 1, size, MPI_INT, window);
        MPI_Win_flush(partner, window);
        MPI_Get(fetched.data(), size, MPI_INT, partner, 1, size, MPI_INT, window);
        MPI_Win_flush(partner, window);
        MPI_Fetch_and_op(&one, &before, MPI_INT, partner, 0, MPI_SUM, window);
        MPI_Win_flush(partner, window);
        CHECK(fetched == mine && before == 0);
    }
    while (!sends && std::atomic_ref(window.memory[0]).load() == 0) {
        std::this_thread::sleep_for(1ms);
    }
    MPI_Win_unlock_all(window);
}

}  // namespace

Cases window_cases() {
    return {{"fence", fence},     {"lock", lock},     {"atomics", atomics}, {"strided", strided},
            {"dynamic", dynamic}, {"shared", shared}, {"passive", passive}};
}
