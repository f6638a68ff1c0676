// The one owning handle of each verbs object.
#pragma once

#include <infiniband/verbs.h>

#include <memory>

#include "error.h"

namespace mlxq {

struct Destroy {
    void operator()(ibv_device** list) const { ibv_free_device_list(list); }
    void operator()(ibv_context* context) const { report(ibv_close_device(context), "context"); }
    void operator()(ibv_pd* domain) const { report(ibv_dealloc_pd(domain), "protection domain"); }
    void operator()(ibv_mr* region) const { report(ibv_dereg_mr(region), "memory region"); }
    void operator()(ibv_cq* cq) const { report(ibv_destroy_cq(cq), "completion queue"); }
    void operator()(ibv_qp* qp) const { report(ibv_destroy_qp(qp), "queue pair"); }
    void operator()(ibv_wq* wq) const { report(ibv_destroy_wq(wq), "receive queue"); }
    void operator()(ibv_flow* flow) const { report(ibv_destroy_flow(flow), "steering rule"); }
    void operator()(ibv_rwq_ind_table* table) const {
        report(ibv_destroy_rwq_ind_table(table), "RSS table");
    }
    void operator()(ibv_comp_channel* channel) const {
        report(ibv_destroy_comp_channel(channel), "completion channel");
    }

private:
    static void report(int result, const char* object) {
        if (result != 0) {
            log(RTE_LOG_WARNING, "cannot destroy a %s: %s", object,
                strerror(result > 0 ? result : errno));
        }
    }
};

template <typename Object>
using Owned = std::unique_ptr<Object, Destroy>;

// Takes what a verbs call has just returned.
template <typename Object>
Owned<Object> own(Object* object, const char* action) {
    if (object == nullptr) {
        throw verbs_error(errno, action);
    }
    return Owned<Object>(object);
}

}  // namespace mlxq
