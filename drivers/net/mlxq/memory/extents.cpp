#include "extents.h"

#include <rte_eal_memconfig.h>
#include <rte_mbuf.h>
#include <rte_memory.h>
#include <rte_tailq.h>
#include <unistd.h>

#include "base/eal_memory.h"

namespace mlxq {
namespace {

// The buffers of one area follow each other at a fixed stride. The padding between them is the
// pool's too, so it is registered with them, unless it is long enough to hide an unmapped page.
class PinnedAreas {
public:
    void add(const rte_mbuf& mbuf) {
        const Extent buffer = Extent::at(mbuf.buf_addr, mbuf.buf_len);
        const uintptr_t gap = areas.empty() ? UINTPTR_MAX : buffer.start - areas.back().end;
        if (!padding_ && gap < page_size_) {
            padding_ = gap;
        }
        if (gap == padding_) {
            areas.back().end = buffer.end;
        } else {
            areas.push_back(buffer);
        }
    }

    std::vector<Extent> areas;

private:
    size_t page_size_ = sysconf(_SC_PAGESIZE);
    std::optional<uintptr_t> padding_;
};

std::vector<Extent> pinned_areas(rte_mempool& pool) {
    PinnedAreas found;
    const rte_mempool_objhdr* header = nullptr;
    STAILQ_FOREACH(header, &pool.elt_list, next) {
        const auto& mbuf = *reinterpret_cast<const rte_mbuf*>(header + 1);
        if (mbuf.pool != &pool) {
            return {};  // Another thread is still making the pool.
        }
        found.add(mbuf);
    }
    return std::move(found.areas);
}

std::vector<Extent> chunks(const rte_mempool& pool) {
    std::vector<Extent> found;
    const rte_mempool_memhdr* chunk = nullptr;
    STAILQ_FOREACH(chunk, &pool.mem_list, next) {
        found.push_back(Extent::at(chunk->addr, chunk->len));
    }
    return found;
}

}  // namespace

// Any kind of mempool may be asked, so first see that it is one of mbufs.
bool has_pinned_buffers(rte_mempool& pool) {
    return pool.private_data_size >= sizeof(rte_pktmbuf_pool_private) &&
           rte_pktmbuf_priv_flags(&pool) == RTE_PKTMBUF_POOL_F_PINNED_EXT_BUF &&
           pool.elt_size >=
               sizeof(rte_mbuf) + rte_pktmbuf_priv_size(&pool) + sizeof(rte_mbuf_ext_shared_info);
}

std::vector<Extent> extents_of(rte_mempool& pool) {
    std::vector<Extent> pieces = has_pinned_buffers(pool) ? pinned_areas(pool) : chunks(pool);
    std::sort(pieces.begin(), pieces.end());
    std::vector<Extent> extents;
    for (const Extent& piece : pieces) {
        if (!extents.empty() && piece.start <= extents.back().end) {
            extents.back().end = std::max(extents.back().end, piece.end);
        } else {
            extents.push_back(piece);
        }
    }
    return extents;
}

void for_each_pool(const std::function<void(rte_mempool&)>& visit) {
    const EalLock<rte_mcfg_tailq_read_lock, rte_mcfg_tailq_read_unlock> lock;
    const rte_tailq_entry* entry = nullptr;
    TAILQ_FOREACH(entry, &rte_eal_tailq_lookup("RTE_MEMPOOL")->tailq_head, next) {
        visit(*static_cast<rte_mempool*>(entry->data));
    }
}

std::optional<HeapPages> heap_pages_around(Extent buffer) {
    rte_memseg_list* list = rte_mem_virt2memseg_list(reinterpret_cast<void*>(buffer.start));
    if (list == nullptr || list->heap == 0) {
        return {};
    }
    const auto base = reinterpret_cast<uintptr_t>(list->base_va);
    const size_t page = (buffer.start - base) / list->page_sz;
    // Each count includes the buffer's first page, and is 0 if that is not mapped.
    const int down = std::max(rte_fbarray_find_rev_contig_used(&list->memseg_arr, page), 0);
    const int up = std::max(rte_fbarray_find_contig_used(&list->memseg_arr, page), 0);
    const Extent pages{base + (page + 1 - down) * list->page_sz,
                       base + (page + up) * list->page_sz};
    if (!pages.covers(buffer)) {
        return {};
    }
    return HeapPages{pages, list->page_sz, list->external != 0};
}

}  // namespace mlxq
