// ethdev-shell EAL_ARGUMENT...: runs one ethdev call for each line of its input. It knows no
// driver, so the conformance suite can put the same questions to all of them.
#include <mlxq_sim.h>
#include <net/if.h>
#include <rte_eal.h>
#include <rte_memory.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <future>
#include <iostream>
#include <list>
#include <set>

#include "allocation.h"
#include "shell.h"

namespace shell {
namespace {

thread_local std::list<Bytes> borrowed;
std::atomic<bool> repeating;
std::future<std::set<Json>> repetitions;

Json answer(const std::string& line);

// Runs requests over and over in a second thread, at least once each.
void repeat(const std::vector<Json>& requests) {
    repeating = true;
    repetitions = std::async(std::launch::async, [requests] {
        std::set<Json> replies;
        do {
            for (const Json& request : requests) {
                replies.insert(answer(request.dump()));
            }
            usleep(100);  // The model's lock is not fair.
        } while (repeating);
        return replies;
    });
}

// Returns the distinct replies.
std::set<Json> stop_repeating() {
    repeating = false;
    return repetitions.get();
}

// Runs `inner` from the memory callbacks that `outer` causes, and returns its replies.
std::vector<Json> within_memory_events(const Json& outer, const Json& inner) {
    std::vector<Json> replies{inner};
    const auto on_event = [](rte_mem_event, const void*, size_t, void* argument) {
        auto& list = *static_cast<std::vector<Json>*>(argument);
        list.push_back(answer(list.front().dump()));
    };
    require(rte_mem_event_callback_register("shell", on_event, &replies) == 0, "no memory events");
    answer(outer.dump());
    rte_mem_event_callback_unregister("shell", &replies);
    return {replies.begin() + 1, replies.end()};
}

// The child shares the parent's memory for a while, and ends with it at the latest.
pid_t fork_idle_child() {
    const pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        sleep(60);
        _exit(0);
    }
    return child;
}

Json report() {
    std::string text(1 << 16, '\0');
    text.resize(MODEL(mlxq_sim_report)(text.data(), text.size()));
    return Json::parse(text);
}

// What `ip link` would do to one of the model's interfaces.
Bytes interface_ioctl(unsigned long request, unsigned port, const Bytes& value) {
    ifreq argument{};
    ("sim" + std::to_string(port)).copy(argument.ifr_name, IFNAMSIZ - 1);
    auto* field = reinterpret_cast<uint8_t*>(&argument.ifr_ifru);
    std::copy_n(value.begin(), std::min(value.size(), sizeof argument.ifr_ifru), field);
    const int descriptor = socket(AF_INET, SOCK_DGRAM, 0);
    const int error = ioctl(descriptor, request, &argument) == 0 ? 0 : errno;
    close(descriptor);
    require(error == 0, std::strerror(error));
    return {field, field + sizeof argument.ifr_ifru};
}

Commands all_commands() {
    Commands commands{
        COMMAND(fail_allocation), COMMAND(fork_idle_child),
        COMMAND(getpid),          COMMAND(interface_ioctl),
        COMMAND(repeat),          COMMAND(report),
        COMMAND(stop_repeating),  COMMAND(within_memory_events),
    };
    // Under the real kernel, the test itself stands in for these.
    if (dlsym(RTLD_DEFAULT, "mlxq_sim_step") != nullptr) {
        commands.merge(Commands{
            {"clear", command(MODEL(mlxq_sim_clear))},
            {"fault", command(MODEL(mlxq_sim_fault))},
            {"step", command(MODEL(mlxq_sim_step))},
            {"set_link", command(MODEL(mlxq_sim_set_link))},
        });
    }
    for (const auto more : {flow_commands, memory_commands, port_commands, traffic_commands}) {
        commands.merge(more());
    }
    return commands;
}

Json answer(const std::string& line) {
    static const Commands commands = all_commands();
    try {
        const Json request = Json::parse(line);
        const auto found = commands.find(request.at(0));
        require(found != commands.end(), "no such command");
        return found->second(request);
    } catch (const std::exception& error) {
        return error.what();
    }
}

void serve(FILE* replies) {
    for (std::string line; std::getline(std::cin, line);) {
        std::list<Bytes> overwritten = std::exchange(borrowed, {});
        for (Bytes& bytes : overwritten) {
            std::ranges::fill(bytes, 0xee);
        }
        const Json reply = answer(line);
        std::fflush(stdout);
        std::fprintf(replies, "%s\n", reply.dump().c_str());
        std::fflush(replies);
    }
    if (repetitions.valid()) {
        stop_repeating();
    }
}

}  // namespace

void* borrow(const void* data, size_t size) {
    const auto* first = static_cast<const uint8_t*>(data);
    return size == 0 ? nullptr : borrowed.emplace_back(first, first + size).data();
}

void to_json(Json& json, const Bytes& bytes) {
    std::string text(2 * bytes.size(), '\0');
    char* digit = text.data();
    for (const uint8_t *byte = bytes.data(), *end = byte + bytes.size(); byte != end; ++byte) {
        *digit++ = "0123456789abcdef"[*byte >> 4];
        *digit++ = "0123456789abcdef"[*byte & 15];
    }
    json = std::move(text);
}

void from_json(const Json& json, Bytes& bytes) {
    const auto& text = json.get_ref<const std::string&>();
    const auto value = [](char digit) { return digit <= '9' ? digit - '0' : digit - 'a' + 10; };
    bytes.resize(text.size() / 2);
    const char* digits = text.data();
    for (uint8_t *byte = bytes.data(), *end = byte + bytes.size(); byte != end; digits += 2) {
        *byte++ = value(digits[0]) << 4 | value(digits[1]);
    }
}

}  // namespace shell

// The stock drivers call this as they load, and libibverbs then reads /proc/self/smaps for every
// ring, which would take most of the suite's time. The shell forks only under Linux, which needs no
// such help. DPDK's own programs are tested without this shortcut, and so is a shell that has
// RDMAV_FORK_SAFE set.
extern "C" int ibv_fork_init() {
    if (getenv("RDMAV_FORK_SAFE") == nullptr) {
        return 0;
    }
    void* library = dlopen("libibverbs.so.1", RTLD_NOW);
    return reinterpret_cast<int (*)()>(dlsym(library, "ibv_fork_init"))();
}

int main(int argc, char** argv) try {
    // Libraries print to the standard output, so the replies take it away from them.
    FILE* replies = fdopen(dup(STDOUT_FILENO), "w");
    dup2(STDERR_FILENO, STDOUT_FILENO);
    std::ios::sync_with_stdio(false);
    shell::require(rte_eal_init(argc, argv) >= 0, "EAL did not start");
    shell::serve(replies);
    return rte_eal_cleanup();
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
