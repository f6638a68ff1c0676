// The provider as libfabric's core sees it, and the fabric.
#include <fmt/core.h>
#include <rdma/providers/fi_log.h>

#include <algorithm>
#include <cstring>

#include "domain.h"
#include "event_queue.h"
#include "info.h"

namespace mlxq::fabric {
namespace {

fi_provider provider;

int decline(const char* reason) {
    FI_INFO(&provider, FI_LOG_CORE, "no endpoint offered: %s\n", reason);
    return -FI_ENODATA;
}

// Every program that uses libfabric queries this provider, so the reason for its absence is printed
// only if mlxq was asked for. Open MPI's variables count too, as it queries all providers and only
// then applies its list.
bool is_asked_for(const fi_info& hints, const Settings& settings) {
    const std::array<const char*, 4> lists{
        hints.fabric_attr != nullptr ? hints.fabric_attr->prov_name : nullptr,
        std::getenv("FI_PROVIDER"), std::getenv("OMPI_MCA_mtl_ofi_provider_include"),
        std::getenv("OMPI_MCA_opal_common_ofi_provider_include")};
    return !settings.device.empty() || std::ranges::any_of(lists, [](const char* list) {
        return list != nullptr && strcasestr(list, provider_name) != nullptr;
    });
}

int offer(const fi_info& hints, const sockaddr_in& source, fi_info** info) {
    const Settings settings = read_settings();
    if (const char* hint = unmet_hint(hints, settings.protocol.background_interval.count() != 0)) {
        return decline(hint);
    }
    const char* domain = hints.domain_attr != nullptr ? hints.domain_attr->name : nullptr;
    try {
        const Device device = choose_device(settings, domain, device_ip(source));
        if (domain != nullptr && !settings.device.empty() && device.name != domain) {
            return decline("FI_MLXQ_DEVICE is not domain_attr.name");
        }
        if (hints.domain_attr != nullptr && hints.domain_attr->ep_cnt > device.endpoints) {
            return decline("domain_attr.ep_cnt, which FI_MLXQ_MEMORY_MB limits");
        }
        *info = make_info(hints, device, ntohs(source.sin_port));
        return 0;
    } catch (const Error& error) {
        if (is_asked_for(hints, settings)) {
            throw;
        }
        return decline(error.what());
    }
}

int get_info(uint32_t version, const char* node, const char* service, uint64_t flags,
             const fi_info* hints, fi_info** info) {
    if (version < oldest_api) {
        return decline("the API's version is older than 1.5");
    }
    try {
        fi_info asked = hints != nullptr ? *hints : fi_info{.caps = caps_unasked(version)};
        const Names names(asked);
        std::optional<sockaddr_in> source = names.source_in(asked);
        std::string destination;
        const bool has_address = node != nullptr || service != nullptr;
        if (has_address && (flags & FI_SOURCE) != 0) {
            // Many programs give a service by habit, so one that is no port is ignored.
            source = resolve(node, resolve(nullptr, service, flags) ? service : "0", flags);
        } else if (has_address) {
            const auto peer = resolve(node, service, flags);
            if (!peer || device_ip(*peer).empty()) {
                return decline("a peer's node must be the IPv4 address of a port");
            }
            destination = names.padded(names.of_socket(*peer));
            asked.dest_addr = destination.data();
            asked.dest_addrlen = destination.size();
        }
        return source ? offer(asked, *source, info) : decline("the source is no IPv4 address");
    } catch (const std::exception&) {
        return report_exception();
    }
}

int open_fabric(fi_fabric_attr* attributes, fid_fabric** fabric, void* context) {
    if (attributes->name != nullptr && strcasecmp(attributes->name, provider_name) != 0) {
        return -FI_ENODATA;
    }
    *fabric = new (std::nothrow) Fabric(context);
    return *fabric != nullptr ? 0 : -FI_ENOMEM;
}

// Only an event queue can have a descriptor.
int try_wait(fid_fabric* /*fabric*/, fid** objects, int count) {
    for (fid* object : std::span(objects, count)) {
        EventQueue* queue = EventQueue::checked(object);
        if (const int result = queue != nullptr ? queue->try_wait() : -FI_EINVAL) {
            return result;
        }
    }
    return 0;
}

}  // namespace

// A line is not repeated, since one call of a program may reach the provider many times.
void say(const std::string& line) {
    static std::mutex mutex;
    static auto& last = *new std::string;
    const std::lock_guard lock(mutex);
    if (std::exchange(last, line) != line) {
        std::fputs(fmt::format("mlxq: {}\n", line).c_str(), stderr);
    }
}

int report_exception() {
    try {
        throw;
    } catch (const std::bad_alloc&) {
        return -FI_ENOMEM;
    } catch (const Error& error) {
        say(error.what());
        return -error.code;
    } catch (const std::exception& error) {
        say(error.what());
        return -FI_EINVAL;
    }
}

Fabric::Fabric(void* context) : Object(FI_CLASS_FABRIC, context) {
    static fi_ops_fabric operations{.size = sizeof operations,
                                    .domain = call<&Fabric::open_domain>,
                                    .passive_ep = unsupported,
                                    .eq_open = call<&Fabric::open_event_queue>,
                                    .wait_open = unsupported,
                                    .trywait = try_wait};
    ops = &operations;
}

int Fabric::open_domain(const fi_info* info, fid_domain** domain, void* context) {
    if (info == nullptr || info->domain_attr == nullptr) {
        return -FI_EINVAL;
    }
    *domain = new Domain(*this, *info, context);
    return 0;
}

int Fabric::open_event_queue(const fi_eq_attr* attributes, fid_eq** queue, void* context) {
    if (!can_wait_with(attributes->wait_obj) && attributes->wait_obj != FI_WAIT_FD) {
        return -FI_ENOSYS;
    }
    *queue = new EventQueue(*this, attributes->wait_obj, context);
    return 0;
}

}  // namespace mlxq::fabric

extern "C" [[gnu::visibility("default")]] fi_provider* fi_prov_ini() {
    using namespace mlxq::fabric;
    provider = {.version = FI_VERSION(MLXQ_MAJOR, MLXQ_MINOR),
                .fi_version = newest_api(),
                .name = provider_name,
                .getinfo = get_info,
                .fabric = open_fabric};
    define_settings(provider);
    return &provider;
}
