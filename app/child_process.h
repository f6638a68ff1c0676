// Starts other programs, reads their output, and handles the signals that interrupt a command.
#pragma once

#include <chrono>
#include <csignal>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "host/file_descriptor.h"

namespace mlxq {

// From now on this signal does not end the process, but is only recorded for interruption().
// Returns the signal's previous handler.
sighandler_t catch_interruption(int signal);
// The handler that catch_interruption() installs.
void note_interruption(int signal);
// The last signal that was caught, or 0.
int interruption();

class ChildProcess {
public:
    using Clock = std::chrono::steady_clock;

    struct Options {
        // Sends its stdout and stderr to read_line().
        bool capture_output = false;
        // Kills it when this object or this process ends. An orphan that polls would spin for ever.
        bool dies_with_parent = false;
        // Keeps the terminal's signals, such as Ctrl-C, from reaching it.
        bool own_process_group = false;
        // By default it inherits this thread's mask.
        const sigset_t* signal_mask = nullptr;
    };

    // A command that cannot be run prints why, and exits with 126 or 127 as in a shell.
    ChildProcess(const std::vector<std::string>& command, Options options);
    ChildProcess(const ChildProcess&) = delete;
    ~ChildProcess();

    // Returns the next line of output, or nothing at its end. Given a deadline, it also returns
    // nothing once that has passed, or after an interruption.
    std::optional<std::string> read_line(std::optional<Clock::time_point> deadline = {});
    bool has_closed_output() const { return !output_; }

    pid_t pid() const { return pid_; }
    void send_signal(int signal) const { kill(pid_, signal); }
    // Calls waitpid with these flags. Returns the wait status if the child has ended.
    std::optional<int> wait(int flags);
    // Kills the child if it still runs, and says in words how it ended.
    std::string end();

private:
    Options options_;
    pid_t pid_ = 0;
    FileDescriptor output_;
    std::string unread_;
};

// This process's children, their children, and so on.
std::vector<pid_t> descendants();

// Runs a command to its end, passing on each line of its stdout and stderr. Returns how it failed,
// in words, or an empty string if it succeeded. An interruption stops the command, and then throws.
std::string run_process(const std::vector<std::string>& command,
                        const std::function<void(const std::string&)>& on_line);

}  // namespace mlxq
