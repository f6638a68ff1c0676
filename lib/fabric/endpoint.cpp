// An endpoint's set-up and teardown.
#include "endpoint.h"

#include <fmt/core.h>
#include <rdma/fi_cm.h>

#include "info.h"

namespace mlxq::fabric {
namespace {

Settings settings_for(const Domain& domain, const fi_info& info) {
    Settings settings = domain.settings();
    const Names& names = domain.names();
    settings.port.udp_port = ntohs(names.source_in(info).value_or(sockaddr_in{}).sin_port);
    settings.port.is_findable = names.are_sockets() || settings.port.udp_port != 0;
    // A program that hands its business card round may give every endpoint the same service.
    settings.port.takes_other_ports = !names.are_sockets();
    return settings;
}

}  // namespace

Endpoint::Endpoint(Domain& domain, const fi_info& info, void* context)
    : Object(FI_CLASS_EP, context),
      domain_(domain),
      caps_(with_directions(info.caps)),
      sending_{FI_SEND, info.tx_attr != nullptr ? info.tx_attr->op_flags : 0},
      receiving_{FI_RECV, info.rx_attr != nullptr ? info.rx_attr->op_flags : 0},
      port_(domain.device(), settings_for(domain, info)) {
    static fi_ops_ep operations{.size = sizeof operations,
                                .cancel = call<&Endpoint::cancel>,
                                .getopt = call<&Endpoint::get_option>,
                                .setopt = call<&Endpoint::set_option>,
                                .tx_ctx = unsupported,
                                .rx_ctx = unsupported,
                                .rx_size_left = unsupported,
                                .tx_size_left = unsupported};
    static fi_ops_cm naming{.size = sizeof naming,
                            .setname = unsupported,
                            .getname = call<&Endpoint::get_name>,
                            .getpeer = unsupported,
                            .connect = unsupported,
                            .listen = unsupported,
                            .accept = unsupported,
                            .reject = unsupported,
                            .shutdown = unsupported,
                            .join = unsupported};
    ops = &operations;
    cm = &naming;
    install_transfer_calls(*this);
    install_access_calls(*this);
    port_->forget_strangers();  // Programs know peers only by address.
    port_->on_write([this](const msg::Completion& write) { report_write(write); });
}

// Once the endpoint is detached no other call can reach it, so the wait for its last sends needs no
// lock.
Endpoint::~Endpoint() {
    {
        const auto lock = domain_->lock();
        for (Side* side : {&sending_, &receiving_}) {
            if (side->queue) {
                (*side->queue)->detach(*this);
                side->queue.reset();
            }
        }
        for (auto& counter : counters_) {
            if (counter) {
                (*counter)->detach(*this);
                counter.reset();
            }
        }
        domain_->regions().detach(*port_);
        if (addresses_) {
            (*addresses_)->detach(*this);
        }
    }
    if (!port_->close()) {
        say("an endpoint closed before its peers had acknowledged all that it sent");
    }
    if (domain_->settings().prints_counters) {
        std::string line = "counters of " + port_->card() + ":";
        for (const auto& [name, value] : port_->counters()) {
            line += fmt::format(" {}={}", name, value);
        }
        say(line);
    }
}

int Endpoint::bind(fid_t other, uint64_t flags) {
    const auto lock = domain_->lock();
    if (is_enabled_) {
        return -FI_EOPBADSTATE;
    }
    if (CompletionQueue* queue = CompletionQueue::checked(other)) {
        return &queue->domain() == &*domain_ ? bind_queue(*queue, flags) : -FI_EDOMAIN;
    }
    if (Counter* counter = Counter::checked(other)) {
        return &counter->domain() == &*domain_ ? bind_counter(*counter, flags) : -FI_EDOMAIN;
    }
    if (AddressVector* vector = AddressVector::checked(other); vector != nullptr && !addresses_) {
        if (&vector->domain() != &*domain_) {
            return -FI_EDOMAIN;
        }
        vector->attach(*this);
        addresses_.emplace(*vector);
        return 0;
    }
    if (EventQueue* queue = EventQueue::checked(other); queue != nullptr && !events_) {
        events_.emplace(*queue);
        return 0;
    }
    return -FI_EINVAL;
}

int Endpoint::bind_queue(CompletionQueue& queue, uint64_t flags) {
    const uint64_t directions = flags & ~FI_SELECTIVE_COMPLETION;
    if (directions == 0 || (directions & ~(FI_SEND | FI_RECV)) != 0) {
        return -FI_EBADFLAGS;
    }
    if (((flags & FI_SEND) != 0 && sending_.queue) ||
        ((flags & FI_RECV) != 0 && receiving_.queue)) {
        return -FI_EINVAL;
    }
    queue.attach(*this);
    for (Side* side : {&sending_, &receiving_}) {
        if ((flags & side->direction) != 0) {
            side->queue.emplace(queue);
            side->is_selective = (flags & FI_SELECTIVE_COMPLETION) != 0;
        }
    }
    return 0;
}

// Remote accesses are counted only under FI_RMA_EVENT, which is never granted. Programs give their
// flags all the same.
int Endpoint::bind_counter(Counter& counter, uint64_t flags) {
    if ((flags & ~(FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)) !=
        0) {
        return -FI_EBADFLAGS;
    }
    for (size_t index = 0; index < counted.size(); ++index) {
        if ((flags & counted[index]) != 0 && counters_[index]) {
            return -FI_EINVAL;
        }
    }
    for (size_t index = 0; index < counted.size(); ++index) {
        if ((flags & counted[index]) != 0) {
            counters_[index].emplace(counter);
            counter.attach(*this);
        }
    }
    return 0;
}

int Endpoint::get_option(int level, int name, void* value, size_t* size) {
    if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV) {
        return -FI_ENOPROTOOPT;
    }
    if (std::exchange(*size, sizeof min_multi_recv_) < sizeof min_multi_recv_) {
        return -FI_ETOOSMALL;
    }
    const auto lock = domain_->lock();
    std::memcpy(value, &min_multi_recv_, sizeof min_multi_recv_);
    return 0;
}

int Endpoint::set_option(int level, int name, const void* value, size_t size) {
    if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV) {
        return -FI_ENOPROTOOPT;
    }
    if (size != sizeof min_multi_recv_) {
        return -FI_EINVAL;
    }
    const auto lock = domain_->lock();
    std::memcpy(&min_multi_recv_, value, size);
    return 0;
}

int Endpoint::control(int command, void* argument) {
    const auto lock = domain_->lock();
    if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG) {
        return exchange_default_flags(*static_cast<uint64_t*>(argument), command == FI_SETOPSFLAG);
    }
    return command == FI_ENABLE ? enable() : -FI_ENOSYS;
}

int Endpoint::enable() {
    if (!addresses_) {
        return -FI_ENOAV;
    }
    if (((caps_ & (FI_SEND | FI_READ | FI_WRITE)) != 0 && !sending_.queue) ||
        ((caps_ & FI_RECV) != 0 && !receiving_.queue)) {
        return -FI_ENOCQ;
    }
    sending_.is_ready = (caps_ & FI_SEND) != 0;
    receiving_.is_ready = (caps_ & FI_RECV) != 0;
    domain_->regions().attach(*port_, caps_);
    is_enabled_ = true;
    return 0;
}

int Endpoint::exchange_default_flags(uint64_t& flags, bool to_set) {
    const bool sends = (flags & FI_SEND) != 0;
    if (sends == ((flags & FI_RECV) != 0)) {
        return -FI_EINVAL;
    }
    Side& side = sends ? sending_ : receiving_;
    if (!to_set) {
        flags = side.default_flags;
    } else if ((flags & ~side.direction & ~(sends ? default_send_flags : default_receive_flags)) !=
               0) {
        return -FI_EBADFLAGS;
    } else {
        side.default_flags = flags & ~side.direction;
    }
    return 0;
}

int Endpoint::get_name(void* name, size_t* room) {
    return domain_->names().write(domain_->names().of_card(port_->card()), name, room);
}

}  // namespace mlxq::fabric
