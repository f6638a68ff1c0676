#include "process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <ext/stdio_filebuf.h>
#include <istream>
#include <stdexcept>
#include <system_error>

#include "child_process.h"

namespace mlxq::bench {
namespace {

std::atomic<bool> interrupted = false;

// Returns 0 or an error number.
int spawn(pid_t& child, const std::vector<std::string>& command, int output) {
    const std::vector<char*> argv = argv_of(command);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    const int error = posix_spawn(&child, argv[0], &actions, nullptr, argv.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

}  // namespace

void unwind_on_interrupt() {
    std::signal(SIGINT, [](int) { interrupted = true; });
}

std::string run_process(const std::vector<std::string>& command,
                        const std::function<void(const std::string&)>& on_line) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        throw std::system_error(errno, std::generic_category(), "pipe");
    }
    __gnu_cxx::stdio_filebuf<char> buffer(ends[0], std::ios::in);
    pid_t child = 0;
    const int error = spawn(child, command, ends[1]);
    close(ends[1]);
    if (error != 0) {
        throw std::system_error(error, std::generic_category(), command.front());
    }

    std::istream output(&buffer);
    for (std::string line; std::getline(output, line);) {
        if (interrupted) {
            kill(child, SIGINT);
        } else {
            on_line(line);
        }
    }
    int status = 0;
    waitpid(child, &status, 0);
    if (interrupted) {
        throw std::runtime_error("interrupted");
    }
    return status == 0 ? "" : describe_ending(status);
}

}  // namespace mlxq::bench
