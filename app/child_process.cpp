#include "child_process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <thread>

#include "system_call.h"

namespace mlxq {
namespace {

using namespace std::chrono_literals;

constexpr int exit_not_executable = 126;
constexpr int exit_not_found = 127;

std::atomic<int> caught_signal = 0;

std::string describe_ending(int status) {
    return WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                               : "exit status " + std::to_string(WEXITSTATUS(status));
}

// The child's side of the fork.
[[noreturn]] void execute(char* const* argv, const ChildProcess::Options& options, int output) {
    if (options.own_process_group) {
        setpgid(0, 0);
    }
    if (options.dies_with_parent) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    }
    if (options.capture_output) {
        dup2(output, STDOUT_FILENO);
        dup2(output, STDERR_FILENO);
    }
    sigprocmask(SIG_SETMASK, options.signal_mask, nullptr);
    execvp(argv[0], argv);
    const int error = errno;
    std::fprintf(stderr, "mlxq: cannot run %s: %s\n", argv[0], std::strerror(error));
    _exit(error == ENOENT ? exit_not_found : exit_not_executable);
}

}  // namespace

sighandler_t catch_interruption(int signal) {
    return std::signal(signal, note_interruption);
}

void note_interruption(int signal) {
    caught_signal = signal;
}

int interruption() {
    return caught_signal;
}

ChildProcess::ChildProcess(const std::vector<std::string>& command, Options options)
    : options_(options) {
    std::vector<char*> argv(command.size() + 1);
    std::ranges::transform(command, argv.begin(),
                           [](const std::string& word) { return const_cast<char*>(word.c_str()); });
    int ends[2] = {-1, -1};
    if (options.capture_output && pipe2(ends, O_CLOEXEC) != 0) {
        throw_errno("pipe");
    }
    output_ = FileDescriptor(ends[0]);
    const FileDescriptor write_end(ends[1]);
    pid_ = fork();
    if (pid_ < 0) {
        throw_errno("fork");
    }
    if (pid_ == 0) {
        execute(argv.data(), options, write_end.get());
    }
}

ChildProcess::~ChildProcess() {
    if (options_.dies_with_parent) {
        end();
    }
}

std::optional<std::string> ChildProcess::read_line(std::optional<Clock::time_point> deadline) {
    const auto interrupted = [&] { return deadline && interruption() != 0; };
    while (unread_.find('\n') == std::string::npos && output_) {
        const bool late = deadline && Clock::now() > *deadline;
        pollfd request{output_.get(), POLLIN, 0};
        if (!deadline || poll(&request, 1, late ? 0 : 100) > 0) {
            char buffer[4096];
            if (const ssize_t size = read(request.fd, buffer, sizeof buffer); size > 0) {
                unread_.append(buffer, size);
            } else {
                output_ = FileDescriptor();
            }
        } else if (late || interrupted()) {
            return std::nullopt;
        }
    }
    if (unread_.empty() || interrupted()) {
        return std::nullopt;
    }
    std::string line = unread_.substr(0, unread_.find('\n'));
    unread_.erase(0, line.size() + 1);
    return line;
}

// If SIGCHLD is ignored, waitpid fails once the child has gone, and its status reads as 0.
std::optional<int> ChildProcess::wait(int flags) {
    int status = 0;
    if (waitpid(pid_, &status, flags) == 0) {
        return std::nullopt;
    }
    pid_ = 0;
    return status;
}

// A child that is stuck in the kernel cannot be killed, and must not make the command hang too.
std::string ChildProcess::end() {
    if (pid_ == 0) {
        return "";
    }
    send_signal(SIGKILL);
    for (const auto start = Clock::now(); Clock::now() - start < 20s;) {
        if (const std::optional<int> status = wait(WNOHANG)) {
            return describe_ending(*status);
        }
        std::this_thread::sleep_for(1ms);
    }
    pid_ = 0;
    return "stuck in the kernel";
}

std::vector<pid_t> descendants() {
    std::multimap<pid_t, pid_t> children;
    for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
        // The line is "pid (name) state parent ...", and the name may hold anything.
        std::string line;
        std::getline(std::ifstream(entry.path() / "stat"), line, '\0');
        std::istringstream after_name(line.substr(line.rfind(')') + 1));
        char state = 0;
        pid_t parent = 0;
        if (std::isdigit(entry.path().filename().native()[0]) != 0 &&
            after_name >> state >> parent) {
            children.emplace(parent, std::stoi(line));
        }
    }
    std::vector<pid_t> family{getpid()};
    for (size_t index = 0; index < family.size(); ++index) {
        for (auto [next, end] = children.equal_range(family[index]); next != end; ++next) {
            family.push_back(next->second);
        }
    }
    return {family.begin() + 1, family.end()};
}

std::string run_process(const std::vector<std::string>& command,
                        const std::function<void(const std::string&)>& on_line) {
    ChildProcess child(command, {.capture_output = true});
    while (const std::optional<std::string> line = child.read_line()) {
        if (interruption() != 0) {
            child.send_signal(SIGINT);
        } else {
            on_line(*line);
        }
    }
    const int status = child.wait(0).value_or(0);
    if (interruption() != 0) {
        throw std::runtime_error("interrupted");
    }
    return status == 0 ? "" : describe_ending(status);
}

}  // namespace mlxq
