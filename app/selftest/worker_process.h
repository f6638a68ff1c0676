#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "file.h"

namespace mlxq::selftest {

using Seconds = std::chrono::duration<double>;

// From now on the signals that would end this process are only noted.
void note_interruptions();
// The signal, or 0.
int interruption();

// A worker, which dies with this object or this process. Ctrl-C does not reach it.
class WorkerProcess {
public:
    explicit WorkerProcess(const std::vector<std::string>& command);
    WorkerProcess(const WorkerProcess&) = delete;
    ~WorkerProcess() { end(); }

    // The next line of its stdout and stderr. Nothing at their end, once the deadline has passed,
    // or after an interruption.
    std::optional<std::string> read_line(std::chrono::steady_clock::time_point deadline);
    bool has_closed_output() const { return at_end_; }

    // Kills it if it still runs, and says how it ended.
    std::string end();

private:
    std::optional<sim::File> output_;
    std::string unread_;
    bool at_end_ = false;
    pid_t pid_ = 0;
};

}  // namespace mlxq::selftest
