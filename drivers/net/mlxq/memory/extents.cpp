#include "extents.h"

#include <rte_mbuf.h>
#include <rte_memory.h>

#include <algorithm>

namespace mlxq {
namespace {

Extent extent_at(const void* start, size_t length) {
    return {reinterpret_cast<uintptr_t>(start), reinterpret_cast<uintptr_t>(start) + length};
}

// Any kind of mempool may be asked, so first see that it is one of mbufs.
bool has_pinned_buffers(rte_mempool& pool) {
    return pool.private_data_size >= sizeof(rte_pktmbuf_pool_private) &&
           rte_pktmbuf_priv_flags(&pool) == RTE_PKTMBUF_POOL_F_PINNED_EXT_BUF &&
           pool.elt_size >=
               sizeof(rte_mbuf) + rte_pktmbuf_priv_size(&pool) + sizeof(rte_mbuf_ext_shared_info);
}

std::optional<Extent> in_mempools(Extent buffer) {
    struct Search {
        Extent buffer;
        std::optional<Extent> found;
    } search{buffer, {}};
    rte_mempool_walk(
        [](rte_mempool* pool, void* argument) noexcept {
            auto& [buffer, found] = *static_cast<Search*>(argument);
            for (const Extent& extent : found ? std::vector<Extent>() : extents_of(*pool)) {
                if (extent.covers(buffer)) {
                    found = extent;
                }
            }
        },
        &search);
    return search.found;
}

std::optional<Extent> in_heaps(Extent buffer, bool reports_frees) {
    const rte_memseg_list* list = rte_mem_virt2memseg_list(reinterpret_cast<void*>(buffer.start));
    if (list == nullptr || list->heap == 0 || (list->external != 0 && !reports_frees)) {
        return {};  // Nobody would say when other memory is freed.
    }
    const Extent whole = extent_at(list->base_va, list->len);
    if (!whole.covers(buffer)) {
        return {};
    }
    // Hugepages come and go one at a time. The other heaps do so whole.
    if (list->external != 0 || rte_eal_has_hugepages() == 0) {
        return whole;
    }
    return Extent{RTE_ALIGN_FLOOR(buffer.start, list->page_sz),
                  RTE_ALIGN_CEIL(buffer.end, list->page_sz)};
}

}  // namespace

std::vector<Extent> extents_of(rte_mempool& pool) {
    std::vector<Extent> pieces;
    uintptr_t slack = 0;
    if (has_pinned_buffers(pool)) {
        slack = RTE_CACHE_LINE_SIZE;  // Padding between buffers, too little to hide a page.
        pieces.reserve(pool.populated_size);
        rte_mempool_obj_iter(
            &pool,
            [](rte_mempool*, void* argument, void* object, unsigned) {
                const auto* mbuf = static_cast<rte_mbuf*>(object);
                static_cast<std::vector<Extent>*>(argument)->push_back(
                    extent_at(mbuf->buf_addr, mbuf->buf_len));
            },
            &pieces);
    } else {
        const rte_mempool_memhdr* chunk = nullptr;
        STAILQ_FOREACH(chunk, &pool.mem_list, next) {
            pieces.push_back(extent_at(chunk->addr, chunk->len));
        }
    }
    std::sort(pieces.begin(), pieces.end());
    std::vector<Extent> extents;
    for (const Extent& piece : pieces) {
        if (!extents.empty() && piece.start <= extents.back().end + slack) {
            extents.back().end = std::max(extents.back().end, piece.end);
        } else {
            extents.push_back(piece);
        }
    }
    return extents;
}

std::optional<Extent> extent_around(Extent buffer, bool reports_frees) {
    const std::optional<Extent> extent = in_mempools(buffer);
    return extent ? extent : in_heaps(buffer, reports_frees);
}

}  // namespace mlxq
