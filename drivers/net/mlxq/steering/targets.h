#pragma once

#include <map>

#include "device/device.h"
#include "spread.h"

namespace mlxq {

using Target = std::shared_ptr<ibv_qp>;

// The queue pairs that rules deliver to. Rules that ask for the same share one, until the last
// goes.
class Targets {
public:
    // With `parse_tunnels`, completions describe a tunnel's inner packet.
    Targets(Device& device, std::vector<ibv_wq*> queues, bool parse_tunnels);

    size_t queue_count() const { return queues_.size(); }
    Target spreading(const Spread& spread, uint64_t fields);

    // On mlx5 the rule must say to drop as well.
    Target dropping();

private:
    using Queues = std::vector<uint16_t>;

    std::shared_ptr<ibv_rwq_ind_table> table_of(const Queues& queues);
    Owned<ibv_qp> create_qp(ibv_rwq_ind_table* table, uint64_t fields, RssKey key);

    Device& device_;
    std::vector<ibv_wq*> queues_;
    bool parse_tunnels_;
    std::map<Queues, std::weak_ptr<ibv_rwq_ind_table>> tables_;
    std::map<std::tuple<Queues, uint64_t, RssKey>, std::weak_ptr<ibv_qp>> spreading_;
    std::weak_ptr<ibv_qp> dropping_;

    // A ConnectX-3 resets a receive queue when its last target goes, so each keeps one.
    std::vector<Target> anchors_;
};

}  // namespace mlxq
