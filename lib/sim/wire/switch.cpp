// The wire that joins a run's processes. It has no thread or process of its own: a sender puts
// each frame straight into the inboxes of those that it is for.
#include <fcntl.h>

#include <algorithm>
#include <cstdio>
#include <list>
#include <random>
#include <system_error>
#include <vector>

#include "file.h"
#include "wire/inbox.h"
#include "wire/wire.h"

namespace mlxq::sim {
namespace {

using namespace std::chrono_literals;
using Time = std::chrono::steady_clock;

constexpr unsigned most_overtakers = 8;
constexpr size_t most_held = 4096;
constexpr auto longest_hold = 1ms;

struct Host {
    std::atomic<bool> exists;
    HostInterfaces interfaces;
};

// The layout of the switch's shared file, which starts as zeros. Each process takes a numbered
// seat, and reads the inbox of that number.
struct Board {
    std::atomic<unsigned> seats_used;
    std::array<Host, max_switch_processes> hosts;
    std::array<Inbox, max_switch_processes> inboxes;
};

// Locks one byte of the file. The kernel releases such a lock however the process ends, which frees
// the seat of a process that has crashed.
bool lock_byte(const File& file, unsigned byte, int command, short type = F_WRLCK) {
    flock range{.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1, .l_pid = 0};
    int result = 0;
    do {
        result = fcntl(file.get(), command, &range);
    } while (result != 0 && errno == EINTR);
    return result == 0;
}

File open_board(const std::string& directory) {
    File file = File::open(directory + switch_file, O_RDWR | O_CREAT);
    file.resize(sizeof(Board));
    return file;
}

void make_host(Host& host, unsigned number) {
    for (unsigned port = 0; port < run().config.ports; ++port) {
        const Interface& pattern = run().interfaces[port];
        Interface& interface = *new (&host.interfaces[port]) Interface;
        interface.set_default_addresses(number, port);
        interface.mtu = pattern.mtu.load();
        interface.flags = pattern.flags.load();
    }
    host.exists = true;
    run().switched[Switched::hosts].add();
}

// A process's place on the switch.
class Seat {
public:
    explicit Seat(const std::string& directory)
        : file_(open_board(directory)), mapping_(file_, sizeof(Board)) {
        constexpr unsigned door = max_switch_processes;
        lock_byte(file_, door, F_SETLKW);
        while (!lock_byte(file_, number_, F_SETLK)) {
            if (++number_ == max_switch_processes) {
                std::fprintf(stderr, "mlxq sim: the switch takes %u processes at a time\n",
                             max_switch_processes);
                throw std::system_error(EUSERS, std::generic_category());
            }
        }
        allocate(board().seats_used);
        allocate(board().hosts[host()]);
        allocate(inbox());
        if (!board().hosts[host()].exists) {
            make_host(board().hosts[host()], host());
        }
        inbox().open();
        board().seats_used = std::max(board().seats_used.load(), number_ + 1);
        lock_byte(file_, door, F_SETLK, F_UNLCK);
        run().switched[Switched::processes].add();
    }

    Board& board() const { return *reinterpret_cast<Board*>(mapping_.data()); }
    Inbox& inbox() const { return board().inboxes[number_]; }
    unsigned number() const { return number_; }
    unsigned host() const { return number_ / run().config.per_host; }

private:
    // The file is sparse, as most of its seats stay empty.
    template <typename Part>
    void allocate(const Part& part) const {
        try {
            file_.allocate(bytes_of(part).data() - mapping_.data(), sizeof part);
        } catch (const std::system_error&) {
            std::fputs("mlxq sim: no room for the switch; set TMPDIR to a larger place\n", stderr);
            throw;
        }
    }

    File file_;
    Mapping mapping_;
    unsigned number_ = 0;
};

class Switch : public Wire {
public:
    explicit Switch(std::string directory) : directory_(std::move(directory)) {}

    void join() override {
        if (seat_ == nullptr) {
            seat_ = std::make_unique<Seat>(directory_);
            own_host = &seat_->board().hosts[seat_->host()].interfaces;
            std::seed_seq seeds{run().config.seed, run().config.seed >> 32,
                                uint64_t{seat_->number()}};
            random_.seed(seeds);
        }
    }

    bool send(unsigned port, Bytes frame) override {
        if (happens(run().config.loss)) {
            run().switched[Switched::lost].add();
        } else {
            forward({seat_->host(), port}, frame);
        }
        return true;
    }

    // Readers are woken once for each batch. Waking one for each frame would cost a context switch
    // each time.
    void flush() override {
        for (; !written_to_.empty(); written_to_.pop_back()) {
            written_to_.back()->wake_reader();
        }
    }

    Bytes peek(unsigned port) override {
        while (seat_ != nullptr) {
            offered_ = std::ranges::find_if(held_[port], [](const Held& held) {
                return held.overtakers == 0 || Time::now() >= held.due;
            });
            if (offered_ != held_[port].end()) {
                return offered_->frame;
            }
            const auto letter = seat_->inbox().front();
            if (!letter || held_[letter->label.port].size() == most_held) {
                break;
            }
            const auto& [label, frame] = *letter;
            if (label.port == port && label.overtakers == 0) {
                return frame;
            }
            held_[label.port].push_back(
                {label.overtakers, Time::now() + longest_hold, {frame.begin(), frame.end()}});
            seat_->inbox().pop();
        }
        return {};
    }

    void pop(unsigned port) override {
        for (auto earlier = held_[port].begin(); earlier != offered_; ++earlier) {
            --earlier->overtakers;
            earlier->was_overtaken = true;
        }
        if (offered_ == held_[port].end()) {
            seat_->inbox().pop();
        } else {
            run().switched[Switched::reordered].add(offered_->was_overtaken ? 1 : 0);
            held_[port].erase(offered_);
        }
    }

    void wait(std::chrono::microseconds patience) override { seat_->inbox().wait(patience); }

private:
    struct Outlet {
        unsigned host;
        unsigned port;

        bool operator==(const Outlet&) const = default;
    };
    // A frame that was taken out of the inbox, to be reordered or because it blocked another port's
    // frames.
    struct Held {
        unsigned overtakers;
        Time::time_point due;
        std::vector<uint8_t> frame;
        bool was_overtaken = false;
    };

    bool happens(double probability) { return std::bernoulli_distribution(probability)(random_); }

    template <typename Visit>
    void for_each_outlet(Visit visit) const {
        const Board& board = seat_->board();
        for (unsigned host = 0; host < board.hosts.size() && board.hosts[host].exists; ++host) {
            for (unsigned port = 0; port < run().config.ports; ++port) {
                visit(Outlet{host, port}, board.hosts[host].interfaces[port]);
            }
        }
    }

    std::optional<Outlet> owner_of(const Mac& address) const {
        std::optional<Outlet> owner;
        for_each_outlet([&](Outlet outlet, const Interface& interface) {
            if (!is_multicast(address) && interface.has_address(address)) {
                owner = outlet;
            }
        });
        return owner;
    }

    void forward(Outlet source, Bytes frame) {
        const unsigned overtakers =
            happens(run().config.reorder) ? 1 + random_() % most_overtakers : 0;
        const std::optional<Outlet> owner = owner_of(load<Mac>(frame.data()));
        if (owner == source) {
            run().switched[Switched::own_port].add();
            return;
        }
        run().switched[owner ? Switched::forwarded : Switched::flooded].add();
        for_each_outlet([&](Outlet outlet, const Interface&) {
            if (owner ? outlet == owner : outlet != source) {
                deliver(outlet, overtakers, frame);
            }
        });
    }

    // Rules are known only to the process that made them, so each process on the port gets a copy.
    void deliver(Outlet outlet, unsigned overtakers, Bytes frame) {
        Board& board = seat_->board();
        const unsigned first = outlet.host * run().config.per_host;
        const unsigned end = std::min(first + run().config.per_host, board.seats_used.load());
        for (unsigned seat = first; seat < end; ++seat) {
            Inbox& inbox = board.inboxes[seat];
            if (!inbox.push(outlet.port, overtakers, frame)) {
                run().switched[Switched::overflowed].add();
            } else if (std::ranges::count(written_to_, &inbox) == 0) {
                written_to_.push_back(&inbox);
            }
        }
    }

    std::string directory_;
    std::unique_ptr<Seat> seat_;
    std::mt19937_64 random_;
    std::vector<Inbox*> written_to_;
    std::array<std::list<Held>, max_ports> held_;
    // The frame that the last peek() returned, or end() if that came straight from the inbox.
    std::list<Held>::iterator offered_;
};

}  // namespace

std::unique_ptr<Wire> make_switch(const std::string& directory) {
    return std::make_unique<Switch>(directory);
}

}  // namespace mlxq::sim
