// A client of the socket that every DPDK program has, unless it is given --no-telemetry.
#pragma once

#include <nlohmann/json.hpp>

#include <filesystem>
#include <optional>

#include "host/file_descriptor.h"

namespace mlxq::top {

using Json = nlohmann::ordered_json;

struct ProgramEnded {};

class Telemetry {
public:
    // Connects to the one program that fits. Throws if there is none, or more.
    static Telemetry find(const std::optional<std::string>& file_prefix, std::optional<pid_t> pid);

    // Returns null if the program does not know the command, or refuses its parameters. Throws
    // ProgramEnded.
    Json ask(const std::string& command, const std::string& parameters = "");

    pid_t pid() const { return pid_; }

private:
    Telemetry(FileDescriptor socket, std::string prefix);
    static std::optional<Telemetry> connect_to(const std::filesystem::path& path);
    Json receive();

    FileDescriptor socket_;
    std::string prefix_;
    size_t longest_answer_ = 1024;
    pid_t pid_ = 0;
};

}  // namespace mlxq::top
