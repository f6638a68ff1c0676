#include "sim/child.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "child_process.h"
#include "commands.h"
#include "file.h"

namespace mlxq::sim {
namespace {

constexpr int exit_not_executable = 126;
constexpr int exit_not_found = 127;

[[noreturn]] void become(const std::vector<std::string>& command, const sigset_t& mask) {
    // A polling program that outlived a killed `mlxq sim` would spin for ever.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_SETMASK, &mask, nullptr);
    const std::vector<char*> arguments = argv_of(command);
    execvp(arguments[0], arguments.data());
    const int error = errno;
    std::fprintf(stderr, "mlxq: cannot run %s: %s\n", arguments[0], std::strerror(error));
    _exit(error == ENOENT ? exit_not_found : exit_not_executable);
}

}  // namespace

Child::Child(const std::vector<std::string>& command) {
    sigemptyset(&signals_);
    for (const int number :
         {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM}) {
        sigaddset(&signals_, number);
    }
    sigset_t before;
    sigprocmask(SIG_BLOCK, &signals_, &before);
    std::signal(SIGCHLD, SIG_DFL);  // Were it ignored, the status would be lost.
    pid_ = fork();
    if (pid_ < 0) {
        throw_errno("fork");
    }
    if (pid_ == 0) {
        become(command, before);
    }
    std::signal(SIGPIPE, SIG_IGN);
}

Child::~Child() {
    if (pid_ > 0) {
        kill(pid_, SIGKILL);
        waitpid(pid_, nullptr, 0);
    }
}

std::optional<int> Child::wait(std::chrono::milliseconds patience) {
    const timespec timeout{patience.count() / 1000, patience.count() % 1000 * 1'000'000};
    siginfo_t signal{};
    // A terminal's signals have reached the command already.
    if (sigtimedwait(&signals_, &signal, &timeout) > 0 && signal.si_signo != SIGCHLD &&
        (signal.si_code != SI_KERNEL || signal.si_signo == SIGHUP)) {
        kill(pid_, signal.si_signo);
    }
    int status = 0;
    if (waitpid(pid_, &status, WNOHANG) != pid_) {
        return std::nullopt;
    }
    pid_ = 0;
    return WIFSIGNALED(status) ? exit_signal_base + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace mlxq::sim
