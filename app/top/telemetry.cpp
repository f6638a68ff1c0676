#include "top/telemetry.h"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "system_call.h"

namespace mlxq::top {
namespace {

namespace fs = std::filesystem;

constexpr timeval answer_patience{20, 0};

// This is the choice that EAL's eal_create_runtime_dir makes.
fs::path runtime_directory() {
    const char* directory = std::getenv("RUNTIME_DIRECTORY");
    if (directory == nullptr) {
        directory = getuid() == 0 ? "/var/run" : std::getenv("XDG_RUNTIME_DIR");
    }
    return fs::path(directory != nullptr ? directory : "/tmp") / "dpdk";
}

// Programs that run with --in-memory may share a prefix, and then number their sockets.
std::vector<fs::path> list_sockets(const std::optional<std::string>& file_prefix) {
    std::vector<fs::path> sockets;
    std::error_code unreadable;
    for (const auto& prefix : fs::directory_iterator(runtime_directory(), unreadable)) {
        if (file_prefix && prefix.path().filename() != *file_prefix) {
            continue;
        }
        for (const auto& file : fs::directory_iterator(prefix, unreadable)) {
            if (file.path().filename().native().starts_with("dpdk_telemetry.v2")) {
                sockets.push_back(file);
            }
        }
    }
    return sockets;
}

}  // namespace

Telemetry::Telemetry(FileDescriptor socket, std::string prefix)
    : socket_(std::move(socket)), prefix_(std::move(prefix)) {
    const Json greeting = receive();
    longest_answer_ = greeting.at("max_output_len");
    pid_ = greeting.at("pid");
}

std::optional<Telemetry> Telemetry::connect_to(const fs::path& path) {
    FileDescriptor connection = own_or_throw(socket(AF_UNIX, SOCK_SEQPACKET, 0), "socket");
    setsockopt(connection.get(), SOL_SOCKET, SO_RCVTIMEO, &answer_patience, sizeof answer_patience);
    sockaddr_un address{AF_UNIX, {}};
    path.native().copy(address.sun_path, sizeof address.sun_path - 1);
    if (connect(connection.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
        return std::nullopt;  // A program that crashed has left it.
    }
    try {
        return Telemetry(std::move(connection), path.parent_path().filename());
    } catch (const ProgramEnded&) {
        return std::nullopt;
    }
}

Telemetry Telemetry::find(const std::optional<std::string>& file_prefix, std::optional<pid_t> pid) {
    std::vector<Telemetry> found;
    std::vector<std::string> choices;
    for (const fs::path& path : list_sockets(file_prefix)) {
        std::optional<Telemetry> program = connect_to(path);
        if (program && program->pid_ == pid.value_or(program->pid_)) {
            choices.push_back(fmt::format("--pid {} (prefix {})", program->pid_, program->prefix_));
            found.push_back(std::move(*program));
        }
    }
    if (found.empty()) {
        throw std::runtime_error(fmt::format(
            "no {}DPDK program answers in {}; start it without --no-telemetry, and run this as the "
            "same user, with the same RUNTIME_DIRECTORY",
            file_prefix || pid ? "such " : "", runtime_directory().string()));
    }
    if (found.size() > 1) {
        throw std::runtime_error(
            fmt::format("several DPDK programs run; choose {}", fmt::join(choices, " or ")));
    }
    return std::move(found.front());
}

Json Telemetry::receive() {
    std::string text(longest_answer_, '\0');
    ssize_t size = 0;
    do {
        size = recv(socket_.get(), text.data(), text.size(), 0);
    } while (size < 0 && errno == EINTR);  // Ctrl-Z breaks off a call that has a timeout.
    if (size < 0 && errno == EAGAIN) {
        throw std::runtime_error(
            fmt::format("the program with the prefix {} does not answer; is it stopped?", prefix_));
    }
    if (size <= 0) {
        throw ProgramEnded();
    }
    return Json::parse(text.begin(), text.begin() + size, nullptr, false);
}

Json Telemetry::ask(const std::string& command, const std::string& parameters) {
    const std::string request = parameters.empty() ? command : command + "," + parameters;
    if (send(socket_.get(), request.data(), request.size(), MSG_NOSIGNAL) < 0) {
        throw ProgramEnded();
    }
    const Json answer = receive();
    return answer.contains(command) ? answer[command] : Json();
}

}  // namespace mlxq::top
