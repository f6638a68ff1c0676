#include "guest/relay.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>

#include "system_call.h"

namespace mlxq::guest {
namespace {

constexpr const char* patience_variable = "MLXQ_GUEST_TIMEOUT";
constexpr unsigned default_patience = 60;
constexpr unsigned boot_patience = 300;

// The seconds for which a guest that has started may be silent.
unsigned patience() {
    const char* text = std::getenv(patience_variable);
    char* end = nullptr;
    const long seconds = text != nullptr ? std::strtol(text, &end, 10) : default_patience;
    if (seconds < 2 || seconds > INT32_MAX || (end != nullptr && *end != '\0')) {
        throw std::runtime_error(
            fmt::format("{}={}: give a whole number of seconds, from 2", patience_variable, text));
    }
    return seconds;
}

bool has_failed_port() {
    bool any = false;
    for (unsigned port = 0; port < sim::run().config.ports; ++port) {
        any |= sim::run().faults.active(sim::Fault::fatal, port);
    }
    return any;
}

void send_window_size(const Channel& channel) {
    winsize size{};
    ioctl(STDIN_FILENO, TIOCGWINSZ, &size);
    channel.send({Kind::window_size, 0, {reinterpret_cast<char*>(&size), sizeof size}});
}

}  // namespace

Relay::Relay() {
    sigset_t signals;
    sigemptyset(&signals);
    for (const int number :
         {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH}) {
        // One that is ignored, as under nohup, is not passed on. --until-drained needs SIGINT.
        if (struct sigaction now{}; sigaction(number, nullptr, &now) == 0 &&
                                    (now.sa_handler != SIG_IGN || number == SIGINT)) {
            sigaddset(&signals, number);
        }
    }
    signals_ = own_or_throw(signalfd(-1, &signals, SFD_CLOEXEC), "signalfd");
    // With these blocked, writing to a broken pipe or reading in the background merely fails.
    sigaddset(&signals, SIGPIPE);
    sigaddset(&signals, SIGTTIN);
    sigprocmask(SIG_BLOCK, &signals, nullptr);
    if (tcgetpgrp(STDIN_FILENO) == getpgrp() && isatty(STDOUT_FILENO) != 0) {
        terminals_ = isatty(STDERR_FILENO) != 0 ? 0b111 : 0b011;
    }
}

Relay::~Relay() {
    if (cooked_) {
        tcsetattr(STDIN_FILENO, TCSADRAIN, &*cooked_);
    }
}

int Relay::run(Machine& machine) {
    Channel channel(machine.agent_socket());
    const unsigned limit = patience();
    // Rounds are counted instead of time, as the guest does not run while this job is stopped.
    for (unsigned silent_seconds = 0;; machine.listen()) {
        std::array<pollfd, 3> waits{{{channel.descriptor(), POLLIN, 0},
                                     {signals_.get(), POLLIN, 0},
                                     {wants_input_ ? STDIN_FILENO : -1, POLLIN, 0}}};
        const auto& [guest, signals, input] = waits;
        if (poll(waits.data(), waits.size(), 1000) == 0 &&
            ++silent_seconds >= (started_ ? limit : std::max(limit, boot_patience))) {
            throw std::runtime_error(
                fmt::format("the guest hangs: it has been silent for {} s ({}). {}", silent_seconds,
                            patience_variable, machine.last_words()));
        }
        if (guest.revents != 0 && !channel.fill()) {
            throw std::runtime_error(fmt::format("the guest stopped before COMMAND {}. {}",
                                                 started_ ? "ended" : "started",
                                                 machine.last_words()));
        }
        while (const std::optional<Message> message = channel.next()) {
            silent_seconds = 0;
            if (const std::optional<int> status = obey(*message, channel, machine)) {
                return *status;
            }
        }
        if (const auto status = signals.revents != 0 ? pass_signal(channel) : std::nullopt) {
            return *status;
        }
        if (const auto chunk = input.revents != 0 ? read_chunk(STDIN_FILENO) : std::nullopt) {
            wants_input_ = false;
            channel.send({Kind::input, 0, *chunk});
        }
    }
}

std::optional<int> Relay::obey(const Message& message, const Channel& channel, Machine& machine) {
    switch (message.kind) {
    case Kind::started:
        started_ = wants_input_ = true;
        machine.start_faults();
        // The guest's terminal does the echoing and editing, and turns Ctrl-C into a signal.
        if (termios mode{}; terminals_ != 0 && tcgetattr(STDIN_FILENO, &mode) == 0) {
            cooked_ = mode;
            cfmakeraw(&mode);
            mode.c_oflag = cooked_->c_oflag;  // The model's own messages need newlines translated.
            tcsetattr(STDIN_FILENO, TCSADRAIN, &mode);
            send_window_size(channel);
        }
        break;
    case Kind::input_taken:
        wants_input_ = true;
        break;
    case Kind::output:
        if (!write_all(message.number, message.data)) {
            channel.send({Kind::no_reader, message.number});
        }
        break;
    case Kind::ended:
        status_ = message.number;
        // Linux does not reset a card that it is unbinding, and would wait for its firmware in
        // vain.
        return has_failed_port() ? std::optional(status_) : std::nullopt;
    case Kind::unbound:
        return status_;
    default:
        break;
    }
    return std::nullopt;
}

// Until COMMAND has started, a signal ends the run, as it would have ended COMMAND. Its number is
// then the wait status.
std::optional<int> Relay::pass_signal(const Channel& channel) const {
    signalfd_siginfo signal{};
    if (read(signals_.get(), &signal, sizeof signal) != sizeof signal) {
        return std::nullopt;
    }
    const int number = static_cast<int>(signal.ssi_signo);
    if (number == SIGWINCH) {
        if (cooked_) {
            send_window_size(channel);
        }
    } else if (started_) {
        channel.send({Kind::signal, number});
    } else {
        return number;
    }
    return std::nullopt;
}

}  // namespace mlxq::guest
