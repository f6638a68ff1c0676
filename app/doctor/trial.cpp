#include "doctor/trial.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <cstring>
#include <memory>

#include "host/privileges.h"

namespace mlxq::doctor {
namespace {

struct Refusal {
    const char* action;
    int code;
};

template <typename Object, typename Destroy>
std::unique_ptr<Object, Destroy> made(Object* object, Destroy destroy, const char* action) {
    if (object == nullptr) {
        throw Refusal{action, errno};
    }
    return {object, destroy};
}

void make_queue(ibv_context* context) {
    const auto domain = made(ibv_alloc_pd(context), ibv_dealloc_pd, "allocate a protection domain");
    const auto cq = made(ibv_create_cq(context, 1, nullptr, nullptr, 0), ibv_destroy_cq,
                         "create a completion queue");
    ibv_qp_init_attr attributes{
        .send_cq = cq.get(),
        .recv_cq = cq.get(),
        .cap = {.max_send_wr = 1, .max_send_sge = 1},
        .qp_type = IBV_QPT_RAW_PACKET,
    };
    made(ibv_create_qp(domain.get(), &attributes), ibv_destroy_qp, "create a raw packet queue");
}

void check_card(ibv_context* context, Device& device, Checks& checks) {
    const std::string& address = device.function.address();
    ibv_device_attr card{};
    if (const int code = ibv_query_device(context, &card)) {
        throw Refusal{"query the card", code};
    }
    device.was_tried = true;
    device.can_start = can_steer(*device.function.model(), card);
    if (!device.can_start) {
        checks.add(Severity::error, problem::no_steering(), address);
    }
    if (std::ranges::all_of(device.ports,
                            [](const Port& port) { return port.link == "infiniband"; })) {
        return;
    }
    if ((card.device_cap_flags & IBV_DEVICE_RAW_IP_CSUM) == 0) {
        checks.add(Severity::warning,
                   {"firmware", "the card offers no checksum offload, as with old firmware",
                    "update it with NVIDIA's firmware tools",
                    as_root("mlxfwmanager --online --update --dev " + address)},
                   address);
    }
    make_queue(context);
}

// A lack of privileges is a finding about the host, as the device may well start once it has them.
void explain(const Refusal& refusal, Device& device, Checks& checks) {
    const std::optional<Problem> known = problem::cause_of_errno(refusal.code);
    constexpr uint64_t enough_for_the_trial = 1 << 20;
    if (known && (refusal.code == EPERM ||
                  (refusal.code == ENOMEM && locked_memory_limit() < enough_for_the_trial))) {
        checks.add(Severity::error, *known);
        return;
    }
    const std::string& address = device.function.address();
    device.can_start = false;
    checks.add(Severity::error,
               {"card", fmt::format("cannot {}: {}", refusal.action, std::strerror(refusal.code)),
                "the card may have failed; see the kernel's log, and reload it, which takes its "
                "links down",
                as_root("devlink dev reload pci/" + address)},
               address);
}

}  // namespace

bool load_providers(Checks& checks) {
    for (const char* library : {"libmlx4.so.1", "libmlx5.so.1"}) {
        if (dlopen(library, RTLD_NOW) == nullptr) {
            checks.add(Severity::error, problem::no_provider(dlerror()));
            return false;
        }
    }
    return true;
}

void try_device(Device& device, Checks& checks) {
    int count = 0;
    const std::unique_ptr<ibv_device*, decltype(&ibv_free_device_list)> list(
        ibv_get_device_list(&count), ibv_free_device_list);
    ibv_device* found = device.function.among({list.get(), static_cast<size_t>(count)});
    if (found == nullptr) {
        checks.add(Severity::error, problem::not_listed(device.function),
                   device.function.address());
        return;
    }
    try {
        check_card(made(ibv_open_device(found), ibv_close_device, "open the device").get(), device,
                   checks);
    } catch (const Refusal& refusal) {
        explain(refusal, device, checks);
    }
}

}  // namespace mlxq::doctor
