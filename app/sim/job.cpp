#include "sim/job.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <thread>

#include "commands.h"
#include "sim/drain.h"
#include "system_call.h"

namespace mlxq::sim {
namespace {

using namespace std::chrono_literals;

constexpr auto longest_ending = 30s;
constexpr std::array ending_signals{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
constexpr std::array other_signals{SIGUSR1, SIGUSR2, SIGALRM, SIGCHLD};

// Unlike ignoring a signal, catching it does not carry over to COMMAND.
void catch_unless_ignored(int signal, sighandler_t handler) {
    struct sigaction action {};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) {
        action = {};
        action.sa_handler = handler;
        sigaction(signal, &action, nullptr);
    }
}

sigset_t passed_signals() {
    sigset_t signals;
    sigemptyset(&signals);
    for (const auto& list : {ending_signals, other_signals}) {
        for (const int number : list) {
            sigaddset(&signals, number);
        }
    }
    return signals;
}

// Its number is 0 if none came.
siginfo_t take_signal(std::chrono::milliseconds patience) {
    const sigset_t signals = passed_signals();
    const timespec timeout{patience / 1s, patience % 1s / 1ns};
    siginfo_t signal{};
    return sigtimedwait(&signals, &signal, &timeout) > 0 ? signal : siginfo_t{};
}

bool has_children() {
    siginfo_t child{};
    return waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0;
}

}  // namespace

void defer_signals() {
    for (const int number : ending_signals) {
        catch_unless_ignored(number, note_interruption);
    }
    // A write then fails with an errno.
    for (const int number : {SIGPIPE, SIGXFSZ}) {
        catch_unless_ignored(number, [](int) {});
    }
}

Job::Job(const std::vector<std::string>& command) {
    const sigset_t signals = passed_signals();
    sigset_t original_mask;
    sigprocmask(SIG_BLOCK, &signals, &original_mask);
    if (interruption() != 0) {
        throw std::runtime_error("interrupted");
    }
    for (const int number : ending_signals) {
        catch_unless_ignored(number, SIG_DFL);
    }
    std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, the status would be lost.
    if (has_children()) {
        strangers_ = descendants();
    }
    prctl(PR_SET_CHILD_SUBREAPER, 1);  // COMMAND's orphans then remain our descendants.
    child_.emplace(command,
                   ChildProcess::Options{.dies_with_parent = true, .signal_mask = &original_mask});
}

std::optional<int> Job::wait(std::chrono::milliseconds patience) {
    const auto left = deadline_ - ChildProcess::Clock::now();
    if (left <= 0s) {
        say("the command has not ended " + std::to_string(longest_ending.count()) +
            " s after its signal, so it is killed");
        was_terminated_ = true;
        deadline_ = ChildProcess::Clock::time_point::max();
        signal_group(SIGKILL);
    }
    const siginfo_t signal = take_signal(left < longest_ending ? DrainWatch::interval : patience);
    const int number = signal.si_signo;
    group_ = getpgid(child_->pid());
    if (std::ranges::count(ending_signals, number) != 0) {
        last_signal_ = number;
        // The terminal's signals (SI_KERNEL) have already reached COMMAND, in the same process
        // group. A hang-up goes only to the session's leader, so that one is always passed on.
        if (signal.si_code != SI_KERNEL || number == SIGHUP) {
            signal_group(number);
        }
        if (number == SIGTERM) {
            was_terminated_ = true;
            set_deadline();
        }
    } else if (number != 0 && number != SIGCHLD) {
        child_->send_signal(number);
    }
    const std::optional<int> status = child_->wait(WNOHANG);
    was_terminated_ |= status && WIFSIGNALED(*status) && WTERMSIG(*status) == last_signal_;
    reap_orphans();
    return status;
}

void Job::set_deadline() {
    deadline_ = std::min(deadline_, ChildProcess::Clock::now() + longest_ending);
}

void Job::interrupt() {
    was_interrupted_ = true;
    set_deadline();
    signal_group(SIGINT);
}

void Job::terminate() {
    was_terminated_ = true;
    set_deadline();
    signal_group(SIGTERM);
}

// A shell dies of a signal at once, while the program that it ran may be slow to stop, or be in a
// group of its own, as under `timeout`.
bool Job::finish() {
    if (was_terminated_) {
        wait_for_members(3s, true);
        for (const int signal : {SIGTERM, SIGKILL}) {
            for (const pid_t member : members()) {
                kill(member, signal);
            }
            wait_for_members(5s, false);
        }
    } else if (was_interrupted_) {
        wait_for_members(10s, true);
    }
    wait_for_members(200ms, false);  // Most that are left are about to end.
    return !members().empty();
}

std::vector<pid_t> Job::members() const {
    std::vector<pid_t> found = has_children() ? descendants() : std::vector<pid_t>();
    std::erase_if(found, [&](pid_t pid) { return std::ranges::count(strangers_, pid) != 0; });
    return found;
}

// COMMAND usually shares our group, so that it keeps the terminal, and so may whoever started us.
void Job::signal_group(int signal) const {
    for (const pid_t member : members()) {
        if (getpgid(member) == group_) {
            kill(member, signal);
        }
    }
}

void Job::reap_orphans() const {
    for (siginfo_t ended{}; waitid(P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 &&
                            ended.si_pid != 0 && ended.si_pid != child_->pid();
         ended = {}) {
        waitpid(ended.si_pid, nullptr, 0);
    }
}

void Job::wait_for_members(std::chrono::milliseconds patience, bool group_only) const {
    const auto awaited = [&](pid_t member) { return !group_only || getpgid(member) == group_; };
    const auto deadline = ChildProcess::Clock::now() + patience;
    for (reap_orphans();
         std::ranges::any_of(members(), awaited) && ChildProcess::Clock::now() < deadline;
         reap_orphans()) {
        std::this_thread::sleep_for(20ms);
    }
}

int shell_status(int wait_status) {
    return WIFSIGNALED(wait_status) ? exit_signal_base + WTERMSIG(wait_status)
                                    : WEXITSTATUS(wait_status);
}

void continue_in_background(int status) {
    const pid_t copy = fork();
    if (copy < 0) {
        throw_errno("cannot keep the card for the processes that are left");
    }
    if (copy != 0) {
        _exit(status);
    }
    setsid();
    // Whoever reads our output must not be kept waiting for its end.
    const FileDescriptor nothing(open("/dev/null", O_RDWR));
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
        dup2(nothing.get(), stream);
    }
}

bool sleep_in_background(std::chrono::milliseconds time) {
    return take_signal(time).si_signo != SIGTERM;
}

}  // namespace mlxq::sim
