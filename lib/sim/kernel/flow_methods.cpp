// The ioctl methods for flow matchers, their rules, and flow counters. Only mlx5_ib has them, in
// fs.c and counters.c.
#include <netinet/in.h>
#include <rdma/mlx5-abi.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/mlx5_user_ioctl_verbs.h>

#include "kernel/context.h"
#include "shapes.h"

namespace mlxq::sim {
namespace {

constexpr size_t part_size = match::part_bits / 8;
constexpr size_t kernels_match_size = 8 * part_size;

// The model's card matches nothing in the parts after those of Fields.
Fields read_fields(Bytes bytes) {
    require(!bytes.empty() && bytes.size() <= kernels_match_size);
    const Bytes beyond = bytes.subspan(std::min(bytes.size(), Fields::size));
    require(std::ranges::count(beyond, 0) == std::ssize(beyond));
    return load_prefix<Fields>(bytes);
}

// The firmware refuses a flow group with a mask in a part that its criteria leave out.
bool criteria_cover_mask(const Matcher& matcher) {
    for (size_t at = 0; at < Fields::size; ++at) {
        if (matcher.mask.bytes[at] != 0 && (matcher.criteria >> at / part_size & 1) == 0) {
            return false;
        }
    }
    return true;
}

// As raw_fs_is_multicast, which asks also the IPv4 mask to look like a multicast address.
bool is_multicast_only(const Rule& rule) {
    return rule.value.get(match::multicast) != 0 ||
           (IN_MULTICAST(rule.value.get(match::destination_ipv4)) &&
            IN_MULTICAST(rule.mask.get(match::destination_ipv4)));
}

}  // namespace

bool Context::invoke_flow_method(const Method& method) {
    struct Known {
        uint16_t object;
        uint16_t method;
        uint32_t command;
        void (Context::*handler)(const Method&);
    };
    static constexpr std::array<Known, 6> methods{{
        {MLX5_IB_OBJECT_FLOW_MATCHER, MLX5_IB_METHOD_FLOW_MATCHER_CREATE, method_create_matcher,
         &Context::create_matcher},
        {MLX5_IB_OBJECT_FLOW_MATCHER, MLX5_IB_METHOD_FLOW_MATCHER_DESTROY, method_destroy_matcher,
         &Context::destroy_matcher},
        {UVERBS_OBJECT_FLOW, MLX5_IB_METHOD_CREATE_FLOW, IB_USER_VERBS_EX_CMD_CREATE_FLOW,
         &Context::create_matcher_flow},
        {UVERBS_OBJECT_COUNTERS, UVERBS_METHOD_COUNTERS_CREATE, method_create_counters,
         &Context::create_counters},
        {UVERBS_OBJECT_COUNTERS, UVERBS_METHOD_COUNTERS_DESTROY, method_destroy_counters,
         &Context::destroy_counters},
        {UVERBS_OBJECT_COUNTERS, UVERBS_METHOD_COUNTERS_READ, method_read_counters,
         &Context::read_counters},
    }};
    const auto* found = std::ranges::find_if(
        methods, [&](const Known& known) { return method.is(known.object, known.method); });
    if (found == methods.end() || card_.is_mlx4()) {
        return false;
    }
    admit(command_kind(found->command));
    (this->*found->handler)(method);
    return true;
}

void Context::create_matcher(const Method& method) {
    require(!method.has(MLX5_IB_ATTR_FLOW_MATCHER_FLOW_FLAGS) &&
                (!method.has(MLX5_IB_ATTR_FLOW_MATCHER_FT_TYPE) ||
                 method.value(MLX5_IB_ATTR_FLOW_MATCHER_FT_TYPE) ==
                     MLX5_IB_UAPI_FLOW_TABLE_TYPE_NIC_RX),
            EOPNOTSUPP);
    const Matcher matcher{
        read_fields(method.input(MLX5_IB_ATTR_FLOW_MATCHER_MATCH_MASK)),
        load_prefix<uint8_t>(method.input(MLX5_IB_ATTR_FLOW_MATCHER_MATCH_CRITERIA)),
        load_prefix<uint16_t>(method.input(MLX5_IB_ATTR_FLOW_MATCHER_FLOW_TYPE))};
    note_shape("mlx5 create_matcher criteria={:#x}", matcher.criteria);
    method.set_value(MLX5_IB_ATTR_FLOW_MATCHER_CREATE_HANDLE,
                     matchers_.add(std::make_shared<Matcher>(matcher)));
}

void Context::destroy_matcher(const Method& method) {
    matchers_.remove(method.value(MLX5_IB_ATTR_FLOW_MATCHER_DESTROY_HANDLE));
}

void Context::create_matcher_flow(const Method& method) {
    require(!run().faults.active(Fault::no_net_raw), EPERM);
    const auto& matcher = matchers_.at(method.value(MLX5_IB_ATTR_CREATE_FLOW_MATCHER));
    const auto flags = load_prefix<uint32_t>(method.input(MLX5_IB_ATTR_CREATE_FLOW_FLAGS));
    const bool drops = flags == MLX5_IB_ATTR_CREATE_FLOW_FLAGS_DROP;
    require(flags == 0 || drops, EOPNOTSUPP);
    require(drops != method.has(MLX5_IB_ATTR_CREATE_FLOW_DEST_QP) &&
            !method.has(MLX5_IB_ATTR_CREATE_FLOW_ARR_FLOW_ACTIONS) &&
            !method.has(MLX5_IB_ATTR_CREATE_FLOW_ARR_COUNTERS_DEVX));
    require(matcher->priority <= mlx5_last_priority, ENOMEM);
    require(!run().faults.active(Fault::no_steering), EOPNOTSUPP);

    Rule rule;
    rule.mask = matcher->mask;
    rule.value = read_fields(method.input(MLX5_IB_ATTR_CREATE_FLOW_MATCH_VALUE));
    require((rule.value & rule.mask) == rule.value && criteria_cover_mask(*matcher));
    rule.level = is_multicast_only(rule) ? mlx5_multicast_level : matcher->priority;
    if (method.has(MLX5_IB_ATTR_CREATE_FLOW_TAG)) {
        rule.tag = load_prefix<uint32_t>(method.input(MLX5_IB_ATTR_CREATE_FLOW_TAG));
        require(rule.tag < tag_limit);
    }
    std::shared_ptr<Qp> qp;
    if (!drops) {
        qp = qps_.at(method.value(MLX5_IB_ATTR_CREATE_FLOW_DEST_QP));
        require(!qp->receiver.queues.empty());
        rule.receiver = &qp->receiver;
    }
    auto flow = std::make_shared<Flow>(std::vector<std::shared_ptr<void>>{qp, matcher},
                                       rules_[port(1).index()]);
    flow->add(rule);
    note_shape("mlx5 create_matcher_flow drop={} tag={}", drops, rule.tag.has_value());
    method.set_value(MLX5_IB_ATTR_CREATE_FLOW_HANDLE, flows_.add(std::move(flow)));
}

void Context::create_counters(const Method& method) {
    method.set_value(UVERBS_ATTR_CREATE_COUNTERS_HANDLE,
                     counters_.add(std::make_shared<VerbsCounters>()));
}

void Context::destroy_counters(const Method& method) {
    counters_.remove(method.value(UVERBS_ATTR_DESTROY_COUNTERS_HANDLE));
}

// The first rule that uses the counters says what they are to report, and later ones must not.
std::shared_ptr<VerbsCounters> Context::bind_counters(const FlowRequest& request,
                                                      Bytes driver_request) {
    const auto spec = std::ranges::find(request.specs, IBV_FLOW_SPEC_ACTION_COUNT, &FlowSpec::type);
    if (spec == request.specs.end()) {
        return nullptr;
    }
    const auto& counters = counters_.at(load_prefix<uint32_t>(spec->body));
    const bool describes = load_prefix<uint32_t>(driver_request) != 0;
    require(describes == (counters.use_count() == 1));
    if (describes) {
        require(driver_request.size() > sizeof(mlx5_ib_create_flow));
        const auto data = load_prefix<mlx5_ib_flow_counters_data>(
            driver_request.subspan(sizeof(mlx5_ib_create_flow)));
        const auto* points = reinterpret_cast<const VerbsCounters::Point*>(data.counters_data);
        counters->points.assign(points, points + data.ncounters);
    }
    return counters;
}

// Counters that no rule uses cannot be read.
void Context::read_counters(const Method& method) {
    const auto& counters = counters_.at(method.value(UVERBS_ATTR_READ_COUNTERS_HANDLE));
    require(counters.use_count() > 1);
    std::vector<uint64_t> values(method.length(UVERBS_ATTR_READ_COUNTERS_BUFF) / sizeof(uint64_t));
    for (const auto& [description, index] : counters->points) {
        require(index < values.size());
        values[index] += description == IBV_COUNTER_PACKETS ? counters->counter.packets
                                                            : counters->counter.bytes;
    }
    method.respond_with_bytes(
        UVERBS_ATTR_READ_COUNTERS_BUFF,
        {reinterpret_cast<const uint8_t*>(values.data()), values.size() * sizeof(uint64_t)});
}

}  // namespace mlxq::sim
