// Preloaded, this makes a program seem to run a DPDK that mlxq is never built for.
extern "C" unsigned rte_version_year() {
    return 21;
}

extern "C" unsigned rte_version_month() {
    return 11;
}
