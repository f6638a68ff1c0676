#include "targets.h"

#include <infiniband/mlx5dv.h>

#include <bit>

namespace mlxq {
namespace {

// Finds the shared object, or makes it. The cache forgets it when its last user does.
template <typename Cache, typename Make>
auto share(Cache& cache, const typename Cache::key_type& key, Make make) {
    const auto entry = cache.try_emplace(key).first;
    if (auto found = entry->second.lock()) {
        return found;
    }
    auto [object, dependency] = make();
    using Object = typename decltype(object)::element_type;
    std::shared_ptr<Object> shared(object.release(),
                                   [&cache, entry, kept = dependency](Object* last) mutable {
                                       Destroy()(last);
                                       kept = {};
                                       cache.erase(entry);
                                   });
    entry->second = shared;
    return shared;
}

// The shortest table, of a power of two of entries, that acts as `queues` repeated over `size`.
std::vector<uint16_t> table_for(const std::vector<uint16_t>& queues, size_t size) {
    std::vector<uint16_t> table(std::has_single_bit(queues.size()) ? queues.size() : size);
    for (size_t index = 0; index < table.size(); ++index) {
        table[index] = queues[index % queues.size()];
    }
    while (table.size() > 1 &&
           std::equal(table.begin() + table.size() / 2, table.end(), table.begin())) {
        table.resize(table.size() / 2);
    }
    return table;
}

}  // namespace

Targets::Targets(Device& device, std::vector<ibv_wq*> queues, bool parse_tunnels)
    : device_(device), queues_(std::move(queues)), parse_tunnels_(parse_tunnels) {
    for (size_t queue = 0; device.can().is_mlx4() && queue < queues_.size(); ++queue) {
        anchors_.push_back(spreading({.queues = {static_cast<uint16_t>(queue)}}, 0));
    }
}

std::shared_ptr<ibv_rwq_ind_table> Targets::table_of(const Queues& queues) {
    return share(tables_, queues, [&] {
        std::vector<ibv_wq*> entries;
        for (const uint16_t queue : queues) {
            entries.push_back(queues_.at(queue));
        }
        ibv_rwq_ind_table_init_attr attributes{rte_log2_u32(entries.size()), entries.data()};
        return std::pair(
            own(ibv_create_rwq_ind_table(device_.context(), &attributes), "create an RSS table"),
            nullptr);
    });
}

Owned<ibv_qp> Targets::create_qp(ibv_rwq_ind_table* table, uint64_t fields, RssKey key) {
    const char* action = "create an RSS queue pair";
    ibv_qp_init_attr_ex attributes{
        .qp_type = IBV_QPT_RAW_PACKET,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
        .pd = device_.domain(),
        .rwq_ind_tbl = table,
        .rx_hash_conf = {IBV_RX_HASH_FUNC_TOEPLITZ, sizeof key, key.data(), fields},
    };
    if (device_.can().is_mlx4()) {
        Owned<ibv_qp> qp = own(ibv_create_qp_ex(device_.context(), &attributes), action);
        device_.bring_up(qp.get(), IBV_QPS_RTR);
        return qp;
    }
    mlx5dv_qp_init_attr options{};
    if (parse_tunnels_) {
        options.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS;
        options.create_flags = MLX5DV_QP_CREATE_TUNNEL_OFFLOADS;
    }
    return own(mlx5dv_create_qp(device_.context(), &attributes, &options), action);
}

Target Targets::spreading(const Spread& spread, uint64_t fields) {
    const Queues queues = fields == 0 ? Queues{spread.queues.front()}
                                      : table_for(spread.queues, device_.can().reta_size);
    const RssKey& key = fields == 0 ? default_rss_key : spread.key;
    return share(spreading_, {queues, fields, key}, [&] {
        const auto table = table_of(queues);
        return std::pair(create_qp(table.get(), fields, key), table);
    });
}

// A ConnectX-3 has no drop action, but drops what goes to a queue that was never started.
Target Targets::dropping() {
    if (!device_.can().is_mlx4()) {
        return spreading({}, 0);
    }
    Target target = dropping_.lock();
    if (!target) {
        struct IdleQueue {
            Owned<ibv_cq> cq;
            Owned<ibv_qp> qp;
        };
        const auto idle = std::make_shared<IdleQueue>();
        idle->cq = device_.create_cq({.entries = 2});
        idle->qp = device_.create_qp(idle->cq.get(), {.max_recv_wr = 1, .max_recv_sge = 1});
        dropping_ = target = Target(idle, idle->qp.get());
    }
    return target;
}

}  // namespace mlxq
