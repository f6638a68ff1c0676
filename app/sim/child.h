#pragma once

#include <sys/types.h>

#include <chrono>
#include <csignal>
#include <optional>
#include <string>
#include <vector>

namespace mlxq::sim {

// COMMAND. From its start on, this process outlives the signals that would end it, and passes them
// on.
class Child {
public:
    explicit Child(const std::vector<std::string>& command);
    Child(const Child&) = delete;
    ~Child();

    // Its status as a shell gives it, or nothing if it is still running after `patience`.
    std::optional<int> wait(std::chrono::milliseconds patience);

private:
    sigset_t signals_{};
    pid_t pid_;
};

}  // namespace mlxq::sim
