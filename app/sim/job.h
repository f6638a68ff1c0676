// COMMAND, and the processes that it starts.
#pragma once

#include "child_process.h"

namespace mlxq::sim {

// Until a Job starts, the signals that would end this process only set interruption() and break
// off a system call, so that it can clean up.
void defer_signals();

// The signals that would end this process are passed on to the job instead, so that the report and
// the clean-up still happen.
class Job {
public:
    // Throws if there has been an interruption().
    explicit Job(const std::vector<std::string>& command);

    // Waits for a signal, at most this long. Returns COMMAND's wait status once it has ended.
    std::optional<int> wait(std::chrono::milliseconds patience);

    // Each signals COMMAND's process group. After either, or a SIGTERM from outside, the job is
    // killed if COMMAND takes too long to end.
    void interrupt();
    void terminate();

    // Call it once COMMAND has ended. If the job was signalled, waits for the rest of it. Returns
    // whether it leaves processes behind.
    bool finish();

private:
    std::vector<pid_t> members() const;
    void signal_group(int signal) const;
    void set_deadline();
    void reap_orphans() const;
    // Returns early if they have all ended.
    void wait_for_members(std::chrono::milliseconds patience, bool group_only) const;

    std::vector<pid_t> strangers_;  // Children that this process had before it ran mlxq.
    std::optional<ChildProcess> child_;
    pid_t group_ = 0;
    bool was_interrupted_ = false;
    bool was_terminated_ = false;
    int last_signal_ = 0;
    ChildProcess::Clock::time_point deadline_ = ChildProcess::Clock::time_point::max();
};

// The exit status that a shell gives for this wait status.
int shell_status(int wait_status);

// Goes on in a detached copy of this process, while the original exits with this status and cleans
// nothing up.
void continue_in_background(int status);
// Sleeps in that copy. Returns false if it is asked to end.
bool sleep_in_background(std::chrono::milliseconds time);

}  // namespace mlxq::sim
