// Each verbs object has one owning handle, so a set-up that fails half way undoes itself.
#pragma once

#include <infiniband/verbs.h>

#include <memory>

#include "base/error.h"

namespace mlxq {

struct Destroy {
    void operator()(ibv_device** list) const { ibv_free_device_list(list); }
    void operator()(ibv_context* context) const { report(ibv_close_device(context), "context"); }
    void operator()(ibv_pd* pd) const { report(ibv_dealloc_pd(pd), "protection domain"); }
    void operator()(ibv_mr* mr) const { report(ibv_dereg_mr(mr), "memory region"); }
    void operator()(ibv_cq* cq) const { report(ibv_destroy_cq(cq), "completion queue"); }
    void operator()(ibv_qp* qp) const { report(ibv_destroy_qp(qp), "queue pair"); }
    void operator()(ibv_wq* wq) const { report(ibv_destroy_wq(wq), "receive queue"); }
    void operator()(ibv_flow* flow) const { report(ibv_destroy_flow(flow), "steering rule"); }
    void operator()(ibv_counters* counters) const {
        report(ibv_destroy_counters(counters), "flow counter");
    }
    void operator()(ibv_rwq_ind_table* table) const {
        report(ibv_destroy_rwq_ind_table(table), "RSS indirection table");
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

// Takes the object that a verbs call has just returned, or throws that call's errno.
template <typename Object>
Owned<Object> own(Object* object, const char* action) {
    if (object == nullptr) {
        throw verbs_error(errno, action);
    }
    return Owned<Object>(object);
}

template <typename Function>
Function* provider_function(Function* function, const char* name) {
    if (function == nullptr) {
        throw Error(ENOTSUP, "the rdma-core provider has no %s; use path=direct, or upgrade it",
                    name);
    }
    return function;
}

}  // namespace mlxq
