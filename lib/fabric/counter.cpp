#include "counter.h"

namespace mlxq::fabric {

Counter::Counter(Domain& domain, void* context) : Object(FI_CLASS_CNTR, context), domain_(domain) {
    static fi_ops_cntr operations{.size = sizeof operations,
                                  .read = call<&Counter::read<&Values::successes>>,
                                  .readerr = call<&Counter::read<&Values::errors>>,
                                  .add = call<&Counter::change<&Values::successes, true>>,
                                  .set = call<&Counter::change<&Values::successes, false>>,
                                  .wait = call<&Counter::wait>,
                                  .adderr = call<&Counter::change<&Values::errors, true>>,
                                  .seterr = call<&Counter::change<&Values::errors, false>>};
    ops = &operations;
}

Counter::Values Counter::poll() {
    auto lock = domain_->lock();
    const bool was_busy = progress();
    const Values values = values_;
    domain_->rest_unless(was_busy, std::move(lock));
    return values;
}

int Counter::wait(uint64_t threshold, int timeout) {
    const uint64_t errors = [this] {
        const auto lock = domain_->lock();
        return values_.errors;
    }();
    Values now;
    domain_->wait_until(timeout, [&] {
        now = poll();
        return now.successes >= threshold || now.errors != errors;
    });
    return now.successes >= threshold ? 0 : now.errors != errors ? -FI_EAVAIL : -FI_ETIMEDOUT;
}

}  // namespace mlxq::fabric
