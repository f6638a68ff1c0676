// Mempools, in every kind of memory that programs use, and the audit that ends each test.
#include "memory.h"

#include <rte_errno.h>
#include <rte_malloc.h>
#include <rte_mbuf_pool_ops.h>
#include <sys/mman.h>

#include <algorithm>

#include "shell.h"

namespace shell {
namespace {

constexpr size_t page_size = 4096;

struct PoolOptions {
    unsigned size = 0;
    unsigned cache = 0;
    uint16_t data_room = RTE_MBUF_DEFAULT_BUF_SIZE;
    uint16_t private_size = 0;
    int socket = SOCKET_ID_ANY;
    std::vector<std::pair<uintptr_t, size_t>> chunks;  // Where the pool lies, if not in a heap.
    std::pair<uintptr_t, size_t> pinned;               // Where its buffers lie, if apart.
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(PoolOptions, size, cache, data_room, private_size,
                                                socket, chunks, pinned)

std::vector<rte_mbuf*> kept;
int external_buffers = 0;

std::vector<rte_mbuf*> take_all(rte_mempool* pool) {
    std::vector<rte_mbuf*> taken;
    if (pool->cache_size != 0) {
        rte_mempool_cache_flush(nullptr, pool);
    }
    taken.resize(rte_mempool_get_ops(pool->ops_index)->get_count(pool));
    require(taken.empty() || rte_mempool_generic_get(pool, reinterpret_cast<void**>(taken.data()),
                                                     taken.size(), nullptr) == 0,
            "the pool holds less than it says");
    return taken;
}

void put_back(rte_mempool* pool, const std::vector<rte_mbuf*>& mbufs) {
    rte_mempool_generic_put(pool, reinterpret_cast<void* const*>(mbufs.data()), mbufs.size(),
                            nullptr);
}

// A free mbuf's metadata is whatever its last user left, so a driver must write all of it.
void soil(rte_mempool*, void*, void* object, unsigned) {
    auto* mbuf = static_cast<rte_mbuf*>(object);
    mbuf->ol_flags |= ~(RTE_MBUF_F_EXTERNAL | RTE_MBUF_F_INDIRECT);
    mbuf->packet_type = mbuf->pkt_len = mbuf->hash.rss = mbuf->hash.fdir.hi = 0xdddddddd;
    mbuf->data_len = mbuf->vlan_tci = mbuf->port = 0xdddd;
    mbuf->data_off = 3;
}

rte_mempool* pool_in_chunks(const char* name, const PoolOptions& options) {
    rte_pktmbuf_pool_private layout{options.data_room, options.private_size, 0};
    rte_mempool* pool = rte_mempool_create_empty(
        name, options.size, sizeof(rte_mbuf) + options.private_size + options.data_room,
        options.cache, sizeof layout, options.socket, RTE_MEMPOOL_F_NO_IOVA_CONTIG);
    require(pool != nullptr, rte_strerror(rte_errno));
    // That flag lets mbufs straddle pages, as in VPP's pools, which are for I/O all the same.
    pool->flags &= ~RTE_MEMPOOL_F_NON_IO;
    rte_mempool_set_ops_byname(pool, rte_mbuf_best_mempool_ops(), nullptr);
    rte_pktmbuf_pool_init(pool, &layout);
    for (const auto& [address, length] : options.chunks) {
        rte_mempool_populate_iova(pool, reinterpret_cast<char*>(address), address, length, nullptr,
                                  nullptr);
    }
    require(pool->populated_size == pool->size, "the chunks are too small");
    rte_mempool_obj_iter(pool, rte_pktmbuf_init, nullptr);
    return pool;
}

void create_pool(const char* name, const PoolOptions& options) {
    rte_mempool* pool = nullptr;
    if (!options.chunks.empty()) {
        pool = pool_in_chunks(name, options);
    } else if (const auto& [address, length] = options.pinned; length != 0) {
        const rte_pktmbuf_extmem area{reinterpret_cast<void*>(address), address, length,
                                      options.data_room};
        pool =
            rte_pktmbuf_pool_create_extbuf(name, options.size, options.cache, options.private_size,
                                           options.data_room, options.socket, &area, 1);
    } else {
        pool = rte_pktmbuf_pool_create(name, options.size, options.cache, options.private_size,
                                       options.data_room, options.socket);
    }
    require(pool != nullptr, rte_strerror(rte_errno));
    rte_mempool_obj_iter(pool, soil, nullptr);
}

void free_pool(const std::string& name) {
    rte_mempool_free(pool_named(name));
}

unsigned in_use(const std::string& name) {
    return rte_mempool_in_use_count(pool_named(name));
}

// Takes all but `leave` of the free mbufs, until the release command.
void exhaust(const std::string& name, unsigned leave) {
    rte_mempool* pool = pool_named(name);
    std::vector<rte_mbuf*> taken = take_all(pool);
    for (; taken.size() > leave; taken.pop_back()) {
        rte_pktmbuf_reset(taken.back());
        keep(taken.back());
    }
    put_back(pool, taken);
}

size_t release() {
    std::ranges::for_each(kept, rte_pktmbuf_free_seg);
    return std::exchange(kept, {}).size();
}

// Overwrites the start of every free buffer, which spoils a frame that was freed too early.
void scribble(const std::string& name) {
    rte_mempool* pool = pool_named(name);
    const std::vector<rte_mbuf*> taken = take_all(pool);
    for (rte_mbuf* mbuf : taken) {
        std::memset(mbuf->buf_addr, 0xee, std::min(mbuf->buf_len, uint16_t{256}));
    }
    put_back(pool, taken);
}

// A count alone would let a leak hide a double free.
Json audit(const std::string& name) {
    rte_mempool* pool = pool_named(name);
    std::vector<rte_mbuf*> taken = take_all(pool);
    rte_mbuf** first = taken.data();
    const size_t count = taken.size();
    std::sort(first, first + count);
    taken.resize(std::unique(first, first + count) - first);
    size_t unfit = 0;
    for (const rte_mbuf* mbuf : taken) {
        unfit += mbuf->pool != pool || mbuf->refcnt != 1 || mbuf->next != nullptr ||
                 mbuf->nb_segs != 1 || RTE_MBUF_CLONED(mbuf);
    }
    put_back(pool, taken);
    return {{"lost", pool->size - taken.size()},
            {"freed_twice", count - taken.size()},
            {"unfit_for_reuse", unfit}};
}

// While the list of a pool's mbufs is hidden, whatever walks it crashes.
void hide_mbufs(const std::string& name, bool hide) {
    auto& first = STAILQ_FIRST(&pool_named(name)->elt_list);
    constexpr uintptr_t no_address = uintptr_t{1} << 62;
    const uintptr_t shown = reinterpret_cast<uintptr_t>(first) & ~no_address;
    first = reinterpret_cast<rte_mempool_objhdr*>(hide ? shown | no_address : shown);
}

int external_buffers_in_use() {
    return external_buffers;
}

// Pages that EAL knows nothing of. An address of 0 leaves the place to the kernel.
uintptr_t map_pages(void* address, size_t length, bool accessible) {
    void* pages = mmap(address, length, accessible ? PROT_READ | PROT_WRITE : PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | (address != nullptr ? MAP_FIXED : 0), -1, 0);
    require(pages != MAP_FAILED, "mmap failed");
    return reinterpret_cast<uintptr_t>(pages);
}

int register_pages(void* address, size_t length) {
    return rte_extmem_register(address, length, nullptr, 0, page_size);
}

int add_to_heap(const char* heap, void* address, size_t length) {
    return rte_malloc_heap_memory_add(heap, address, length, nullptr, 0, page_size);
}

uintptr_t allocate(size_t length, int socket) {
    void* memory = rte_malloc_socket(nullptr, length, page_size, socket);
    require(memory != nullptr, "EAL has no memory left");
    return reinterpret_cast<uintptr_t>(memory);
}

Json heap_use() {
    size_t bytes = 0;
    size_t blocks = 0;
    for (unsigned index = 0; index < rte_socket_count(); ++index) {
        rte_malloc_socket_stats stats{};
        rte_malloc_get_socket_stats(rte_socket_id_by_idx(index), &stats);
        bytes += stats.heap_allocsz_bytes;
        blocks += stats.alloc_count;
    }
    return {{"bytes", bytes}, {"blocks", blocks}};
}

}  // namespace

rte_mempool* pool_named(const std::string& name) {
    rte_mempool* pool = rte_mempool_lookup(name.c_str());
    require(pool != nullptr, "no such pool");
    return pool;
}

void keep(rte_mbuf* mbuf) {
    kept.push_back(mbuf);
}

void attach_external(rte_mbuf* mbuf, uintptr_t address, uint16_t length) {
    auto* shared = new rte_mbuf_ext_shared_info{};
    shared->fcb_opaque = shared;
    shared->free_cb = [](void*, void* opaque) {
        delete static_cast<rte_mbuf_ext_shared_info*>(opaque);
        --external_buffers;
    };
    rte_mbuf_ext_refcnt_set(shared, 1);
    rte_pktmbuf_attach_extbuf(mbuf, reinterpret_cast<void*>(address), address, length, shared);
    ++external_buffers;
}

Commands memory_commands() {
    return {
        COMMAND(add_to_heap),
        COMMAND(allocate),
        COMMAND(audit),
        COMMAND(create_pool),
        COMMAND(exhaust),
        COMMAND(external_buffers_in_use),
        COMMAND(free_pool),
        COMMAND(heap_use),
        COMMAND(hide_mbufs),
        COMMAND(in_use),
        COMMAND(map_pages),
        COMMAND(munmap),
        COMMAND(register_pages),
        COMMAND(release),
        COMMAND(rte_extmem_unregister),
        COMMAND(rte_free),
        COMMAND(rte_malloc_heap_create),
        COMMAND(rte_malloc_heap_destroy),
        COMMAND(rte_malloc_heap_get_socket),
        COMMAND(rte_malloc_heap_memory_remove),
        COMMAND(scribble),
    };
}

}  // namespace shell
