#include "selftest/worker_process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "child_process.h"

namespace mlxq::selftest {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

volatile std::sig_atomic_t noted_signal = 0;

}  // namespace

void note_interruptions() {
    for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE}) {
        // Under nohup, a hang-up stays ignored.
        if (std::signal(number, [](int noted) { noted_signal = noted; }) == SIG_IGN) {
            std::signal(number, SIG_IGN);
        }
    }
}

int interruption() {
    return noted_signal;
}

WorkerProcess::WorkerProcess(const std::vector<std::string>& command) {
    const std::vector<char*> words = argv_of(command);
    int ends[2] = {-1, -1};
    const int result = pipe2(ends, O_CLOEXEC);
    output_.emplace(result == 0 ? ends[0] : -1, "pipe");
    const sim::File input(ends[1], "pipe");
    pid_ = fork();
    if (pid_ < 0) {
        sim::throw_errno("fork");
    }
    if (pid_ == 0) {
        setpgid(0, 0);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(input.get(), STDOUT_FILENO);
        dup2(input.get(), STDERR_FILENO);
        execv(words[0], words.data());
        std::perror(words[0]);
        _exit(EXIT_FAILURE);
    }
}

std::optional<std::string> WorkerProcess::read_line(steady_clock::time_point deadline) {
    while (unread_.find('\n') == std::string::npos && !at_end_) {
        const bool late = steady_clock::now() > deadline;
        pollfd request{output_->get(), POLLIN, 0};
        if (poll(&request, 1, late ? 0 : 100) > 0) {
            char buffer[4096];
            const ssize_t size = read(request.fd, buffer, sizeof buffer);
            at_end_ = size <= 0;
            unread_.append(buffer, at_end_ ? 0 : size);
        } else if (late || interruption() != 0) {
            return std::nullopt;
        }
    }
    if (unread_.empty() || interruption() != 0) {
        return std::nullopt;
    }
    std::string line = unread_.substr(0, unread_.find('\n'));
    unread_.erase(0, line.size() + 1);
    return line;
}

// One that is stuck in the kernel cannot be killed, and must not keep the report from the user.
std::string WorkerProcess::end() {
    const pid_t pid = std::exchange(pid_, 0);
    if (pid <= 0) {
        return "";
    }
    kill(pid, SIGKILL);
    int status = 0;
    for (const auto start = steady_clock::now(); waitpid(pid, &status, WNOHANG) == 0;) {
        if (steady_clock::now() - start > 20s) {
            return "stuck in the kernel";
        }
        std::this_thread::sleep_for(1ms);
    }
    return describe_ending(status);
}

}  // namespace mlxq::selftest
