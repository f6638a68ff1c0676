// The control back end: everything that differs between card families, behind one interface.
//
// To add a family, implement this as mlx4.cpp and mlx5.h do, and add it to `make_backend` and to
// the models in lib/host/models.h. If its rings have a format of their own, give it a RingFormat.
#pragma once

#include <map>

#include "base/eal_memory.h"
#include "burst/bursts.h"
#include "burst/rx/striding_ring.h"
#include "burst/tx/direct_ring.h"
#include "burst/tx/verbs_tso.h"
#include "device/device.h"
#include "rule.h"

namespace mlxq {

constexpr uint64_t tunnel_tso_offloads =
    RTE_ETH_TX_OFFLOAD_VXLAN_TNL_TSO | RTE_ETH_TX_OFFLOAD_GRE_TNL_TSO |
    RTE_ETH_TX_OFFLOAD_GENEVE_TNL_TSO | RTE_ETH_TX_OFFLOAD_IPIP_TNL_TSO |
    RTE_ETH_TX_OFFLOAD_IP_TNL_TSO | RTE_ETH_TX_OFFLOAD_UDP_TNL_TSO;

// A CQ as the direct paths reach it.
struct MappedCq {
    Cq ring;
    unsigned cqe_size;

    // These serve to arm it, which asks for an interrupt at its next CQE.
    rte_be32_t* arm_record;
    uint8_t* doorbell;
    uint32_t number;
    uint32_t arm_sequence;  // It counts the interrupts taken.
};

// Exists while a port's queues are made, if the back end needs one. mlx4 uses it to put their
// doorbell records on separate cache lines.
struct QueueBatch {
    virtual ~QueueBatch() = default;
    virtual void between_queues(bool both_are_rx) = 0;
};

// Cards try some rules after all others, whatever their priority.
enum class RuleOrder {
    by_priority,
    last,
    apart,  // By priority, and it can match no packet of a rule that is tried last.
};

class Backend : public Device {
public:
    using Device::Device;
    virtual ~Backend() = default;

    // Queues. The methods from `ring_format` on are only for the direct paths.

    virtual std::unique_ptr<QueueBatch> begin_queues(unsigned /*rx_count*/) { return {}; }
    virtual Owned<ibv_cq> create_rx_cq(CqRequest request) { return create_cq(request); }
    virtual TsoAtRingEnd find_ring_end(ibv_qp*) const { return {}; }  // For TSO through verbs.

    virtual RingFormat ring_format() const = 0;
    virtual MappedCq map_cq(ibv_cq* cq) const = 0;
    virtual void arm_cq(const MappedCq& cq, uint32_t index) const = 0;
    virtual void map_rq(ibv_wq* wq, DirectRxRing& ring) const = 0;
    // Makes and maps an RQ of the ring's shape. Only a card with the capability is asked.
    virtual Owned<ibv_wq> create_striding_rq(ibv_cq*, StridingRxRing&, uint32_t /*flags*/) {
        throw Error(ENOTSUP, "the card has no striding queues");
    }
    virtual std::shared_ptr<TxRing> make_tx_ring(int socket) const = 0;
    virtual Owned<ibv_qp> create_sq(ibv_cq* cq, DirectTxRing& ring, unsigned queue_count,
                                    SendStyle& style) = 0;

    // RSS. Hash QPs can be made only while the port's RQs are attached. A queue that was not set up
    // has a null RQ. `describes_inner` asks for CQEs that describe the packet inside a tunnel.

    virtual void check_rss(const RssConfig& rss) const;
    virtual RssConfig nearest_rss(RssConfig rss) const { return rss; }
    virtual void attach_rqs(const std::vector<ibv_wq*>& rqs, bool /*describes_inner*/) {
        rqs_ = rqs;
    }
    virtual void detach_rqs() { rqs_.clear(); }
    size_t rq_count() const { return rqs_.size(); }

    // Rules.

    // Returns why the card cannot match that, or null. It is asked again after each item.
    virtual const char* objection_to(const Match&) const { return nullptr; }

    // Throws a FlowRefusal, with no cause, if the card would refuse or misplace the whole rule.
    virtual void check_rule(const Rule&, bool /*is_for_vf_address*/) const {}

    virtual RuleOrder order_of(const Match& match) const = 0;
    virtual const char* which_rules_go_last() const = 0;

    // Returns the hardware rules that together do what `rule` says. Each has a HashQp.
    virtual std::vector<Rule> expand(Rule rule) = 0;
    virtual HardwareRule install(const Rule& hardware_rule) const = 0;

protected:
    // Fills in what verbs reports of any card. Set `caps_.parses_tunnels` first.
    ibv_device_attr_ex query_capabilities(const PciFunction& function, bool has_verbs_tso);

    // Makes the QP of a direct Tx ring, whose SQ has twice the WQEBBs if WQEs can be long.
    Owned<ibv_qp> create_direct_qp(ibv_cq* cq, DirectTxRing& ring, bool inlines_frames);
    static void set_doorbell(DirectTxRing& ring, void* doorbell, off_t page);
    static void require_stride(unsigned found, unsigned expected);

    // Rules that hash alike share one hash QP, which goes with the last of them.
    HashQp hash_qp(const RssConfig& rss, uint64_t fields, bool parses_tunnels = false);
    virtual Owned<ibv_qp> create_hash_qp(ibv_qp_init_attr_ex& attributes, bool parses_tunnels) = 0;

private:
    using Queues = std::vector<uint16_t>;

    std::vector<ibv_wq*> rqs_;
    std::map<Queues, std::weak_ptr<ibv_rwq_ind_table>> tables_;
    std::map<std::tuple<Queues, uint64_t, RssKey, bool>, std::weak_ptr<ibv_qp>> hash_qps_;
};

constexpr const char* find_ring = "find a queue's ring (try path=verbs)";

// Opens the port, and fills `caps` in.
using MakeBackend = std::unique_ptr<Backend>(const Location&, const Devargs&, Capabilities& caps);
MakeBackend make_backend, make_mlx4_backend, make_mlx5_backend;

struct VerbsFlowOptions {
    ibv_flow_attr_type type = IBV_FLOW_ATTR_NORMAL;
    bool has_extended_ipv4 = false;
    bool keeps_priority = false;  // Even if it is for a multicast address. Only mlx5 can.
};

// Installs a hardware rule by ibv_create_flow. Returns null, and sets errno, if the kernel refuses.
ibv_flow* create_verbs_flow(const Rule& rule, uint8_t port, VerbsFlowOptions options);

// Names a field of the match that no verbs spec has, or returns null. Such a rule needs an mlx5
// matcher, which takes no verbs counter.
const char* matcher_only_field(const Match& match);
HardwareRule create_matcher_flow(ibv_context* context, const Rule& rule);

// The action to name in an error, when mlx5 refuses a rule.
const char* describe_adding(const Match& match);

}  // namespace mlxq
