// RSS as verbs has it: a rule delivers to a hash QP, which picks an RQ from an indirection table.
// Even a port with one Rx queue has these.
#include <cinttypes>

#include "backend.h"

namespace mlxq {
namespace {

// Finds the shared object in the cache, or makes it. `make` also returns what the object depends
// on, which is kept alive as long. The cache forgets the object when its last user does.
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

void Backend::check_rss(const RssConfig& rss) const {
    if ((rss.types & ~caps_.rss_types) != 0) {
        throw Error(ENOTSUP, "the card cannot hash the RSS types %#" PRIx64 "; it has %#" PRIx64,
                    rss.types & ~caps_.rss_types, caps_.rss_types);
    }
    if (rss.is_inner && !caps_.hashes_inner) {
        throw Error(ENOTSUP, "this card's rules hash only the outer headers; use level 0 or 1");
    }
    if (rss.queues.size() > caps_.max_rx_queues) {
        throw Error(EINVAL, "RSS lists %zu queues; the card's table has room for %u",
                    rss.queues.size(), caps_.max_rx_queues);
    }
}

// With no field to hash, only the first queue matters. Such QPs are then equal whatever the key.
HashQp Backend::hash_qp(const RssConfig& rss, uint64_t fields, bool parses_tunnels) {
    const Queues queues =
        fields == 0 ? Queues{rss.queues.front()} : table_for(rss.queues, caps_.reta_size);
    RssKey key = fields == 0 ? default_rss_key : rss.key;
    const auto make_table = [&] {
        std::vector<ibv_wq*> entries;
        for (const uint16_t queue : queues) {
            if (entries.emplace_back(rqs_.at(queue)) == nullptr) {
                throw Error(EINVAL, "Rx queue %u is not set up, and a rule or the RETA names it",
                            queue);
            }
        }
        ibv_rwq_ind_table_init_attr attributes{rte_log2_u32(entries.size()), entries.data()};
        return std::pair(
            own(ibv_create_rwq_ind_table(context(), &attributes), "create an RSS table"), nullptr);
    };
    return share(hash_qps_, {queues, fields, key, parses_tunnels}, [&] {
        const auto table = share(tables_, queues, make_table);
        ibv_qp_init_attr_ex attributes{
            .qp_type = IBV_QPT_RAW_PACKET,
            .comp_mask =
                IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
            .pd = pd_.get(),
            .rwq_ind_tbl = table.get(),
            .rx_hash_conf = {IBV_RX_HASH_FUNC_TOEPLITZ, sizeof key, key.data(), fields},
        };
        return std::pair(create_hash_qp(attributes, parses_tunnels), table);
    });
}

}  // namespace mlxq
