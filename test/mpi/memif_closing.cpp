// memif-closing ROUNDS: both ends of a net_memif open an endpoint, and close it at about the same
// moment, again and again. Exits with 0 if neither crashed.
#include <rdma/fabric.h>
#include <rdma/fi_endpoint.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <string>

namespace {

using Clock = std::chrono::steady_clock;

void check(bool is_well, const char* action) {
    if (!is_well) {
        std::fprintf(stderr, "cannot %s\n", action);
        _exit(1);
    }
}

void meet(int other) {
    char token = 0;
    check(write(other, &token, 1) == 1 && read(other, &token, 1) == 1, "reach the other end");
}

void open_and_close(bool is_server, int other, const std::string& socket,
                    std::chrono::microseconds delay) {
    const std::string device = "net_memif0,socket=" + socket + (is_server ? ",role=server" : "");
    setenv("FI_MLXQ_DEVICE", device.c_str(), 1);
    fi_info* hints = fi_allocinfo();
    hints->fabric_attr->prov_name = strdup("mlxq");
    fi_info* info = nullptr;
    fid_fabric* fabric = nullptr;
    fid_domain* domain = nullptr;
    fid_ep* endpoint = nullptr;
    check(fi_getinfo(FI_VERSION(1, 9), nullptr, nullptr, 0, hints, &info) == 0 &&
              fi_fabric(info->fabric_attr, &fabric, nullptr) == 0 &&
              fi_domain(fabric, info, &domain, nullptr) == 0,
          "open a domain");
    for (const bool is_servers_turn : {true, false}) {
        check(is_server != is_servers_turn || fi_endpoint(domain, info, &endpoint, nullptr) == 0,
              "open an endpoint");
        meet(other);
    }
    for (const auto until = Clock::now() + delay; Clock::now() < until;) {
    }
    check(
        fi_close(&endpoint->fid) == 0 && fi_close(&domain->fid) == 0 && fi_close(&fabric->fid) == 0,
        "close");
    fi_freeinfo(info);
    fi_freeinfo(hints);
}

}  // namespace

int main(int argc, char** argv) {
    int ends[2];
    check(argc == 2 && socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0, "start");
    const std::string name = "/mlxq-closing-" + std::to_string(getpid()) + "-";
    const bool is_server = fork() != 0;
    close(ends[is_server ? 0 : 1]);
    for (int round = 0; round < std::stoi(argv[1]); ++round) {
        open_and_close(is_server, ends[is_server ? 1 : 0], name + std::to_string(round),
                       std::chrono::microseconds(is_server ? 100 : round * 7 % 200));
    }
    int status = 0;
    return is_server && (wait(&status) < 0 || status != 0) ? 1 : 0;
}
