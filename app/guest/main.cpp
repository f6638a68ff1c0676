// Usage: mlxq-guest RUN_DIRECTORY KERNEL COMMAND...
//
// `mlxq sim --kernel linux` runs this in COMMAND's place. It is the card of a virtual machine, runs
// COMMAND there, and ends as COMMAND did.
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include <fstream>
#include <set>

#include "commands.h"
#include "guest/relay.h"
#include "paths.h"

namespace mlxq::guest {
namespace {

namespace fs = std::filesystem;

fs::path beside_this(const char* name) {
    return own_path().replace_filename(name);
}

// The guest has its own of these, so the host's cannot be shown there.
bool is_guests_own(const fs::path& path) {
    const auto within = [&](const char* base) {
        return *path.lexically_relative(base).begin() != "..";
    };
    return within("/proc") || within("/sys") || (within("/dev") && !within("/dev/shm")) ||
           path == "/run" || path == "/";
}

void link_directories(const fs::path& directory) {
    const fs::path work = fs::current_path();
    if (is_guests_own(work)) {
        throw UsageError(
            fmt::format("the guest has its own {}, so it cannot share that working directory; "
                        "change to another",
                        work.string()));
    }
    for (const fs::path& needed : {own_path(), cache_directory()}) {
        if (needed.string().starts_with("/run/")) {
            throw std::runtime_error(fmt::format(
                "the guest has its own /run, so it cannot see {}; move that", needed.string()));
        }
    }
    fs::create_symlink(work, directory / "work");
    fs::create_symlink(beside_this("mlxq-guest-agent"), directory / "agent");
    std::set<fs::path> scratch;
    for (const fs::path& place : {fs::path("/tmp"), fs::path("/var/tmp"), fs::path("/dev/shm"),
                                  fs::temp_directory_path()}) {
        if (fs::is_directory(place) && !is_guests_own(fs::canonical(place))) {
            scratch.insert(fs::canonical(place));
        }
    }
    for (unsigned number = 0; const fs::path& place : scratch) {
        fs::create_symlink(place, directory / fmt::format("scratch{}", number++));
    }
}

bool is_output_shared() {
    struct stat output {};
    struct stat errors {};
    return fstat(STDOUT_FILENO, &output) == 0 && fstat(STDERR_FILENO, &errors) == 0 &&
           output.st_dev == errors.st_dev && output.st_ino == errors.st_ino;
}

void write_request(const fs::path& path, std::span<char*> command, unsigned terminals) {
    utsname host{};
    uname(&host);
    const mode_t mask = umask(0);
    umask(mask);
    std::ofstream file(path);
    file << host.nodename << '\0' << fs::current_path().string() << '\0' << mask << '\0'
         << terminals << '\0' << is_output_shared() << '\0' << command.size() << '\0';
    for (const char* word : command) {
        file << word << '\0';
    }
    for (char** variable = environ; *variable != nullptr; ++variable) {
        file << *variable << '\0';
    }
    if (!file.flush()) {
        throw std::runtime_error("cannot write " + path.string());
    }
}

// Returns a wait status.
int run(const fs::path& directory, const char* kernel, std::span<char*> command) {
#ifndef __x86_64__
    throw UsageError("--kernel linux runs this host's programs on x86-64; use --kernel preload");
#endif
    sim::open_state(directory);
    link_directories(directory);
    ChildProcess builder(
        {beside_this("mlxq-guest-image"), cache_directory() / "guest", kernel, directory / "image"},
        {.dies_with_parent = true});
    if (const int status = builder.wait(0).value_or(0); status != 0) {
        return status;
    }
    Relay relay;
    write_request(directory / "request", command, relay.terminals());
    Machine machine(directory);
    return relay.run(machine);
}

void die_of(int signal) {
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    std::signal(signal, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    raise(signal);
}

}  // namespace
}  // namespace mlxq::guest

int main(int count, char** words) try {
    constexpr int first_of_command = 3;
    if (count <= first_of_command) {
        throw mlxq::UsageError("run this through `mlxq sim --kernel linux`");
    }
    const int status =
        mlxq::guest::run(words[1], words[2], {words + first_of_command, words + count});
    if (WIFSIGNALED(status)) {
        mlxq::guest::die_of(WTERMSIG(status));
    }
    return WEXITSTATUS(status);
} catch (const std::exception& error) {
    std::fprintf(stderr, "mlxq sim: %s\n", error.what());
    return dynamic_cast<const mlxq::UsageError*>(&error) != nullptr ? mlxq::exit_usage
                                                                    : mlxq::exit_failure;
}
