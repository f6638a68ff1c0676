// Process 1 of the guest. It runs COMMAND, and passes its streams, signals and status to and from
// the host. If it fails, the kernel panics, and the host shows the console.
#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <sched.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <sys/wait.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <vector>

#include "guest/channel.h"
#include "system_call.h"

namespace mlxq::guest {
namespace {

constexpr int exit_not_executable = 126;
constexpr int exit_not_found = 127;

using Clock = std::chrono::steady_clock;
// A signal may end a wrapper at once, while the program that it started is still cleaning up.
constexpr std::chrono::seconds grace{10};

using Streams = std::array<FileDescriptor, 3>;  // By the number of COMMAND's descriptor.

std::vector<std::string> read_request() {
    std::ifstream file("/run/mlxq/request");
    std::vector<std::string> words;
    for (std::string word; std::getline(file, word, '\0');) {
        words.push_back(word);
    }
    return words;
}

// The streams that are terminals on the host share one here, and the others are pipes.
void make_streams(unsigned terminals, bool shares_output, Streams& ours, Streams& theirs) {
    int master = -1;
    int slave = -1;
    if (terminals != 0 && openpty(&master, &slave, nullptr, nullptr, nullptr) != 0) {
        throw_errno("openpty");
    }
    const std::array<FileDescriptor, 2> terminal{FileDescriptor(master), FileDescriptor(slave)};
    for (unsigned stream = 0; stream < ours.size(); ++stream) {
        std::array<int, 2> ends{};
        if ((terminals >> stream & 1) != 0) {
            ours[stream] = own_or_throw(fcntl(master, F_DUPFD_CLOEXEC, 0), "dup");
            theirs[stream] = own_or_throw(fcntl(slave, F_DUPFD_CLOEXEC, 0), "dup");
        } else if (stream == STDERR_FILENO && shares_output) {
            theirs[stream] =
                own_or_throw(fcntl(theirs[STDOUT_FILENO].get(), F_DUPFD_CLOEXEC, 0), "dup");
        } else if (pipe2(ends.data(), O_CLOEXEC) == 0) {
            ours[stream] = FileDescriptor(ends[stream == STDIN_FILENO ? 1 : 0]);
            theirs[stream] = FileDescriptor(ends[stream == STDIN_FILENO ? 0 : 1]);
        }
        fcntl(ours[stream].get(), F_SETFL, O_NONBLOCK);
    }
}

[[noreturn]] void execute(std::vector<std::string>& request, const Streams& streams) {
    setsid();
    for (unsigned stream = 0; stream < streams.size(); ++stream) {
        dup2(streams[stream].get(), static_cast<int>(stream));
    }
    ioctl(STDIN_FILENO, TIOCSCTTY, 0);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    umask(std::stoul(request[file_mode_mask]));

    const size_t first_variable = first_argument + std::stoul(request[argument_count]);
    std::vector<char*> arguments;
    clearenv();
    for (size_t index = first_argument; index < request.size(); ++index) {
        if (index < first_variable) {
            arguments.push_back(request[index].data());
        } else {
            putenv(request[index].data());
        }
    }
    arguments.push_back(nullptr);
    if (chdir(request[working_directory].c_str()) == 0) {
        execvp(arguments[0], arguments.data());
    }
    const int error = errno;
    std::fprintf(stderr, "mlxq: cannot run %s: %s\n", arguments[0], std::strerror(error));
    _exit(error == ENOENT ? exit_not_found : exit_not_executable);
}

class Agent {
public:
    Agent() {
        sigset_t signals;
        sigemptyset(&signals);
        sigaddset(&signals, SIGCHLD);
        children_ = own_or_throw(signalfd(-1, &signals, SFD_CLOEXEC), "signalfd");
        sigaddset(&signals, SIGPIPE);
        sigprocmask(SIG_BLOCK, &signals, nullptr);
        const itimerspec each_second{{1, 0}, {1, 0}};
        timerfd_settime(timer_.get(), 0, &each_second, nullptr);
        // Programs that poll must not hold up the signs of life.
        const sched_param first{sched_get_priority_max(SCHED_FIFO)};
        sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &first);

        std::vector<std::string> request = read_request();
        sethostname(request.at(host_name).data(), request[host_name].size());
        Streams theirs;
        make_streams(std::stoul(request[terminals]), request[shares_output] == "1", streams_,
                     theirs);
        channel_.send({Kind::started});
        command_ = fork();
        if (command_ == 0) {
            execute(request, theirs);
        }
    }

    // Returns COMMAND's wait status, once all that it left behind has ended too.
    int run() {
        std::optional<int> status;
        while (true) {
            int ending = 0;
            pid_t child = 0;
            while ((child = waitpid(-1, &ending, WNOHANG)) > 0) {
                status = child == command_ ? ending : status;
            }
            if (status && Clock::now() >= grace_ends_) {
                kill(-1, SIGKILL);
            }
            if (status && child < 0) {
                while (pass_output(STDOUT_FILENO) || pass_output(STDERR_FILENO)) {
                }
                return *status;
            }
            serve();
        }
    }

    const Channel& channel() const { return channel_; }

private:
    void serve() {
        std::array<pollfd, 6> waits{{{input_.empty() ? -1 : streams_[0].get(), POLLOUT, 0},
                                     {streams_[1].get(), POLLIN, 0},
                                     {streams_[2].get(), POLLIN, 0},
                                     {port_.get(), POLLIN, 0},
                                     {timer_.get(), POLLIN, 0},
                                     {children_.get(), POLLIN, 0}}};
        poll(waits.data(), waits.size(), -1);
        const auto& [input, output, errors, host, timer, children] = waits;
        if (input.revents != 0) {
            pass_input();
        }
        pass_output(STDOUT_FILENO);
        pass_output(STDERR_FILENO);
        if (host.revents != 0 && channel_.fill()) {
            while (std::optional<Message> message = channel_.next()) {
                obey(*message);
            }
        }
        if (timer.revents != 0 && read_chunk(timer.fd)) {
            channel_.send({Kind::alive});
        }
        if (children.revents != 0) {
            read_chunk(children.fd);
        }
    }

    void obey(Message& message) {
        if (message.kind == Kind::signal) {
            grace_ends_ = Clock::now() + grace;
            // The group is not there until COMMAND has called setsid.
            if (kill(-command_, message.number) != 0) {
                kill(command_, message.number);
            }
        } else if (message.kind == Kind::window_size) {
            ioctl(streams_[0].get(), TIOCSWINSZ, message.data.data());
        } else if (message.kind == Kind::no_reader) {
            streams_.at(message.number) = FileDescriptor();
        } else if (message.data.empty()) {
            streams_[0] = FileDescriptor();
        } else {
            input_ = std::move(message.data);
        }
    }

    void pass_input() {
        const ssize_t size = write(streams_[0].get(), input_.data(), input_.size());
        if (size < 0 && errno != EAGAIN) {
            streams_[0] = FileDescriptor();
        } else if (input_.erase(0, std::max<ssize_t>(size, 0)).empty()) {
            channel_.send({Kind::input_taken});
        }
    }

    // Returns whether there was any.
    bool pass_output(int stream) {
        const auto chunk = streams_[stream] ? read_chunk(streams_[stream].get()) : std::nullopt;
        if (chunk == "") {
            streams_[stream] = FileDescriptor();
        } else if (chunk) {
            channel_.send({Kind::output, stream, *chunk});
        }
        return chunk && !chunk->empty();
    }

    FileDescriptor port_ = own_or_throw(open("/dev/vport0p1", O_RDWR | O_CLOEXEC), "/dev/vport0p1");
    FileDescriptor timer_ = own_or_throw(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "timerfd");
    FileDescriptor children_;
    Channel channel_{port_.get()};
    Streams streams_;
    std::string input_;
    pid_t command_ = 0;
    Clock::time_point grace_ends_;
};

// The driver then destroys what it made, so any object that the firmware still has is a leak.
void unbind_the_card() {
    std::error_code ignored;
    const std::filesystem::path driver = "/sys/bus/pci/drivers/mlx5_core";
    for (const auto& entry : std::filesystem::directory_iterator(driver, ignored)) {
        if (const std::string name = entry.path().filename(); name.starts_with("0000:")) {
            std::ofstream(driver / "unbind") << name;
        }
    }
}

}  // namespace
}  // namespace mlxq::guest

int main() try {
    using namespace mlxq::guest;
    Agent agent;
    const int status = agent.run();
    sync();
    agent.channel().send({Kind::ended, status});
    unbind_the_card();
    agent.channel().send({Kind::unbound});
    while (true) {
        pause();
    }
} catch (const std::exception& error) {
    std::fprintf(stderr, "mlxq-guest-agent: %s\n", error.what());
    return 1;
}
