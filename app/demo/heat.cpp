// An ordinary MPI program, which knows nothing of mlxq. Heat spreads through a plate whose rows are
// shared out among the ranks. Rank 0 then does it all alone, and the two must agree to the last
// bit.
#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <vector>

namespace {

constexpr int width = 512;
constexpr int rows_per_rank = 64;
constexpr int steps = 200;

// Some rows of the plate, with one more above and below for those of the neighbours.
class Strip {
public:
    Strip(int first_row, int rows) : rows_(rows), now_((rows + 2) * width), next_(now_.size()) {
        for (int cell = 0; cell < rows * width; ++cell) {
            row(1)[cell] = (first_row * width + cell) % 1009;
        }
    }

    double* row(int number) { return &now_[number * width]; }

    void step() {
        for (int start = width; start <= rows_ * width; start += width) {
            for (int at = start + 1; at < start + width - 1; ++at) {
                next_[at] = (now_[at - 1] + now_[at + 1] + now_[at - width] + now_[at + width]) / 4;
            }
        }
        now_.swap(next_);
    }

private:
    int rows_;
    std::vector<double> now_;
    std::vector<double> next_;
};

void pass_row(const double* from_here, int to, double* to_here, int from) {
    MPI_Sendrecv(from_here, width, MPI_DOUBLE, to, 0, to_here, width, MPI_DOUBLE, from, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

std::vector<double> solve_together(int rank, int ranks) {
    const int above = rank > 0 ? rank - 1 : MPI_PROC_NULL;
    const int below = rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL;
    Strip strip(rank * rows_per_rank, rows_per_rank);
    for (int step = 0; step < steps; ++step) {
        pass_row(strip.row(1), above, strip.row(rows_per_rank + 1), below);
        pass_row(strip.row(rows_per_rank), below, strip.row(0), above);
        strip.step();
    }
    constexpr int cells = rows_per_rank * width;
    std::vector<double> plate(rank == 0 ? ranks * cells : 0);
    MPI_Gather(strip.row(1), cells, MPI_DOUBLE, plate.data(), cells, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return plate;
}

bool check_alone(const std::vector<double>& plate, int ranks) {
    Strip whole(0, ranks * rows_per_rank);
    for (int step = 0; step < steps; ++step) {
        whole.step();
    }
    const bool agrees = std::equal(plate.begin(), plate.end(), whole.row(1));
    std::printf("%d ranks ran %d steps of heat flow on %d x %d cells: the result %s one rank's.\n",
                ranks, steps, ranks * rows_per_rank, width, agrees ? "equals" : "DIFFERS from");
    return agrees;
}

}  // namespace

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    int rank = 0;
    int ranks = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const std::vector<double> plate = solve_together(rank, ranks);
    const bool failed = rank == 0 && !check_alone(plate, ranks);
    MPI_Finalize();
    return failed ? 1 : 0;
}
