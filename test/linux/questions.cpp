// Puts valid and invalid requests to the kernel beneath a ConnectX, and prints each answer.
// test_answers.py compares the imitation's answers with Linux's. It changes sim0's settings.
#include "questions.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <vector>

namespace {

std::string situation;  // Each name starts with this.

std::string read_file(const std::string& path) {
    std::error_code ignored;
    if (std::filesystem::is_symlink(path, ignored)) {
        return "-> " + std::filesystem::canonical(path).filename().string();
    }
    std::string text(4096, '\0');
    const int file = open(path.c_str(), O_RDONLY);
    const ssize_t size = file < 0 ? -1 : read(file, text.data(), text.size());
    text = size < 0 ? outcome(errno) : text.substr(0, size);
    close(file);
    std::ranges::replace(text, '\n', ' ');
    return text;
}

void ask_files(const std::string& directory, std::initializer_list<const char*> names) {
    for (const char* name : names) {
        say(fmt::format("sysfs {}/{}", directory, name),
            read_file(fmt::format("/sys/{}/{}", directory, name)));
    }
}

void ask_about_function(unsigned function) {
    ask_files(fmt::format("bus/pci/devices/0000:3b:00.{}", function),
              {"vendor", "device", "subsystem_vendor", "subsystem_device", "class", "numa_node",
               "sriov_numvfs", "max_link_speed", "max_link_width", "current_link_speed",
               "current_link_width", "modalias", "uevent", "driver", "subsystem", "physfn"});
    ask_files(fmt::format("class/infiniband/mlx5_{}", function),
              {"node_type", "node_guid", "board_id", "fw_ver", "device", "ports/1/link_layer",
               "ports/1/gids/0", "ports/1/gid_attrs/types/0", "ports/1/gid_attrs/ndevs/0",
               "ports/1/hw_counters/out_of_buffer", "ports/2/link_layer"});
    ask_files(fmt::format("class/infiniband_verbs/uverbs{}", function),
              {"ibdev", "abi_version", "device"});
    ask_files(fmt::format("class/net/sim{}", function),
              {"dev_port", "type", "device", "phys_port_name", "phys_switch_id", "master",
               "statistics/rx_crc_errors", "statistics/rx_length_errors"});
}

void ask_about_state(const Card& card, const std::string& interface) {
    ask_about_port(card);
    ask_about_link(interface);
    ask_files("class/net/" + interface,
              {"address", "mtu", "flags", "carrier", "operstate", "speed"});
}

void ask_for_event(const Card& card) {
    pollfd events{card.context->async_fd, POLLIN, 0};
    ibv_async_event event{};
    need(poll(&events, 1, 60000) == 1 && ibv_get_async_event(card.context.get(), &event) == 0,
         "get an event");
    say("event",
        fmt::format("{}, port {}", ibv_event_type_str(event.event_type), event.element.port_num));
    ibv_ack_async_event(&event);
}

void ask_with_privileges() {
    const Card card("mlx5_0");
    ask_files("module", {"ib_core/initstate", "ib_uverbs/initstate", "mlx5_core/initstate",
                         "mlx5_ib/initstate", "mlx4_core/initstate"});
    ask_files("class/infiniband_verbs", {"abi_version"});
    ask_about_function(0);
    ask_about_device(card);
    ask_about_state(card, "sim0");
    ask_about_options(card);
    ask_about_objects(card);
    ask_about_steering(card);
    ask_about_statistics("sim0");

    situation = "down, ";
    set_interface_up("sim0", false);
    ask_for_event(card);
    ask_about_state(card, "sim0");
    situation = "up again, ";
    set_interface_up("sim0", true);
    ask_for_event(card);
    for (const int mtu : {300, 1119, 1120, 1500}) {
        situation = fmt::format("MTU {}, ", mtu);
        need(set_mtu("sim0", mtu) == 0, "set the MTU");
        ask_about_port(card);
    }
    situation = "";
    ask_for_changes("sim0");
}

// The test gives the second port old firmware, a slow slot and no link.
void ask_about_poor_card() {
    situation = "poor card, ";
    const Card card("mlx5_1");
    ask_about_function(1);
    ask_about_device(card);
    ask_about_state(card, "sim1");
    ask_about_options(card);
}

// The test takes away CAP_NET_RAW and CAP_NET_ADMIN, and allows 64 KiB of locked memory.
void ask_without_privileges() {
    situation = "unprivileged, ";
    const Card card("mlx5_0");
    made("qp", card.create_qp(16, 0), ibv_destroy_qp);
    made("large cq", ibv_create_cq(card.context.get(), 4096, nullptr, nullptr, 0), ibv_destroy_cq);
    made("large wq", card.create_wq(8192), ibv_destroy_wq);
    if (const auto wq = made("wq", card.create_wq(), ibv_destroy_wq)) {
        const auto table = made("table", card.create_table(wq.get(), 0), ibv_destroy_rwq_ind_table);
        made("rss qp", card.create_rss_qp(table.get(), 0), ibv_destroy_qp);
    }
    // The same page is counted each time, and so are the CQ's ring and doorbell record.
    const size_t size = 4096;
    void* page = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    std::vector<Owned<ibv_mr>> mrs;
    while (ibv_mr* mr = mrs.size() < 100 ? ibv_reg_mr(card.pd.get(), page, size, 0) : nullptr) {
        mrs.emplace_back(mr, ibv_dereg_mr);
    }
    say("mr past the limit", outcome(errno));
    say("pages that fit", std::to_string(mrs.size()));
    ask_about_link("sim0");
    ask_for_changes("sim0");
}

ibv_context* open_device(const std::string& name) {
    ibv_device** devices = ibv_get_device_list(nullptr);
    ibv_context* context = nullptr;
    for (ibv_device** device = devices; device != nullptr && *device != nullptr; ++device) {
        context = name == (*device)->name ? ibv_open_device(*device) : context;
    }
    ibv_free_device_list(devices);
    return context;
}

}  // namespace

void say(const std::string& name, const std::string& answer) {
    fmt::print("{}{}: {}\n", situation, name, answer);
    errno = 0;
}

std::string outcome(int error) {
    return error == 0 ? "ok" : strerrorname_np(std::abs(error));
}

void need(bool succeeded, const char* what) {
    if (!succeeded) {
        fmt::print(stderr, "cannot {}: {}\n", what, outcome(errno));
        std::exit(1);
    }
}

Card::Card(const std::string& name)
    : context(needed(open_device(name), ibv_close_device)),
      pd(needed(ibv_alloc_pd(context.get()), ibv_dealloc_pd)),
      cq(needed(ibv_create_cq(context.get(), 63, nullptr, nullptr, 0), ibv_destroy_cq)) {}

int main(int count, char** words) {
    if (count > 1 && words[1] == std::string("unprivileged")) {
        ask_without_privileges();
    } else {
        ask_with_privileges();
        ask_about_poor_card();
    }
}
