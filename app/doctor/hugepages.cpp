#include "doctor/hugepages.h"

#include <fmt/core.h>
#include <mntent.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>

namespace mlxq::doctor {
namespace {

// The pages of one size, on one node or on all.
struct Pool {
    sysfs::Path directory;
    uint64_t page_size;

    uint64_t count(const char* which) const {
        return sysfs::read<uint64_t>(directory / which).value_or(0);
    }
};

// Smallest first. Arm's pages of 64 KiB are no use to EAL.
std::vector<Pool> pools_on(int node) {
    const sysfs::Path local = fmt::format("/sys/devices/system/node/node{}/hugepages", node);
    std::vector<Pool> pools;
    for (const sysfs::Path& path : sysfs::list(node >= 0 ? local : "/sys/kernel/mm/hugepages")) {
        unsigned long kibibytes = 0;
        if (std::sscanf(path.filename().c_str(), "hugepages-%lukB", &kibibytes) == 1 &&
            kibibytes >= 2048) {
            pools.push_back({path, uint64_t{kibibytes} << 10});
        }
    }
    std::ranges::sort(pools, {}, &Pool::page_size);
    return pools;
}

// A control group can deny pages that are free, as Kubernetes does unless a pod asks for them.
bool can_take_page(uint64_t size) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB;
    void* page = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                      flags | std::countr_zero(size) << MAP_HUGE_SHIFT, -1, 0);
    if (page == MAP_FAILED) {
        return false;
    }
    // Before Linux 5.14 this advice fails with EINVAL, and only a SIGBUS would show a refusal.
    const bool taken = madvise(page, size, MADV_POPULATE_WRITE) == 0 || errno == EINVAL;
    munmap(page, size);
    return taken;
}

// The mounts that EAL would use: the first for each page size.
std::vector<std::string> hugetlbfs_mounts() {
    std::vector<std::string> places;
    std::set<std::string> sizes;
    if (FILE* table = setmntent("/proc/mounts", "r")) {
        while (const mntent* entry = getmntent(table)) {
            const char* option = hasmntopt(entry, "pagesize");
            const std::string size = option != nullptr ? option : "";
            if (std::string_view(entry->mnt_type) == "hugetlbfs" &&
                sizes.insert(size.substr(0, size.find(','))).second) {
                places.emplace_back(entry->mnt_dir);
            }
        }
        endmntent(table);
    }
    return places;
}

std::optional<Problem> lack_on(int node, uint64_t bytes) {
    const std::vector<Pool> pools = pools_on(node);
    const std::string place = node >= 0 ? fmt::format("NUMA node {}", node) : "the machine";
    if (pools.empty()) {
        return Problem{
            "hugepages", place + " can have no hugepages",
            "run programs with --no-huge; hugepages need memory there, and a kernel with",
            "grep CONFIG_HUGETLBFS /boot/config-*"};
    }
    const auto enough = std::ranges::find_if(pools, [&](const Pool& pool) {
        return pool.count("free_hugepages") * pool.page_size >= bytes;
    });
    if (enough == pools.end()) {
        const Pool& pool = pools.front();
        const uint64_t more = (std::max<uint64_t>(bytes, 1 << 30) - 1) / pool.page_size + 1;
        return Problem{
            "hugepages",
            fmt::format("{} has less than {} of free hugepages, so the command below does without",
                        place, size_in_words(bytes)),
            "reserve some, for speed and for secondary processes",
            write_setting(std::to_string(pool.count("nr_hugepages") + more),
                          pool.directory / "nr_hugepages")};
    }
    if (!can_take_page(enough->page_size)) {
        return Problem{
            "hugepages", "there are free hugepages, but this process cannot have one",
            "raise its control group's limit (in a pod, request hugepages-2Mi); it is in",
            "grep . /sys/fs/cgroup/hugetlb.*.max"};
    }
    return std::nullopt;
}

// EAL locks a mount even for --in-memory, and gives up if it cannot.
std::optional<Problem> locked_mount(const std::vector<std::string>& mounts) {
    for (const std::string& place : mounts) {
        if (access(place.c_str(), R_OK) != 0) {
            return Problem{"hugepages", "EAL would fail on " + place + ", which it cannot read",
                           "let it", as_root("chmod a+rx " + shell_word(place))};
        }
    }
    return std::nullopt;
}

void check_writable(const std::vector<std::string>& mounts, Checks& checks) {
    if (std::ranges::none_of(mounts,
                             [](const auto& each) { return access(each.c_str(), W_OK) == 0; })) {
        const std::string place = mounts.empty() ? "/dev/hugepages" : shell_word(mounts.front());
        checks.add(
            Severity::note,
            {"hugetlbfs", "there is no writable hugetlbfs, so programs need EAL's --in-memory",
             "for secondary processes, get one",
             mounts.empty() ? as_root("mount --mkdir -t hugetlbfs -o uid=$(id -u) none " + place)
                            : as_root("chown $(id -u) " + place)});
    }
}

}  // namespace

bool check_hugepages(const std::set<int>& nodes, uint64_t bytes, Severity lack, Checks& checks) {
    const bool has_nodes = sysfs::has("/sys/devices/system/node");
    const std::vector<std::string> mounts = hugetlbfs_mounts();
    for (const int node : nodes) {
        if (const std::optional<Problem> found = lack_on(has_nodes ? node : -1, bytes)) {
            checks.add(lack, *found);
        }
    }
    if (const auto found = locked_mount(mounts); found && !checks.found("hugepages")) {
        checks.add(lack, *found);
    }
    if (checks.found("hugepages")) {
        return false;
    }
    uint64_t free = 0;
    for (const Pool& pool : pools_on(-1)) {
        free += pool.count("free_hugepages") * pool.page_size;
    }
    checks.pass("hugepages", size_in_words(free) + " are free");
    check_writable(mounts, checks);
    return true;
}

}  // namespace mlxq::doctor
