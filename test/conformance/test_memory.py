"""Buffers in every kind of memory. The model checks each key's bounds, and that its pages stand."""

import pytest

from conformance.checks import assert_carries_traffic
from support.ethdev.constants import DATA_ROOM, HEADROOM, TxOffload
from support.ethdev.frames import numbered
from support.ethdev.port import contents, packet, split
from support.sim import pci_address

on = pytest.mark.on

PAGE = 4096
MEGABYTE = 1 << 20
FRAMES = numbered(60, (400, 1514))  # Too long for any driver to copy.
SAMPLES = FRAMES[:3]


def pages(rig, size, address=0):
    """Unknown to EAL. With an address, new pages take the place of the old."""
    return rig.shell.map_pages(address, size, True)


def scattered_chunks(rig, count, size):
    """With an unreadable page between each and the next."""
    start = rig.shell.map_pages(0, count * (size + PAGE), False)
    return [(pages(rig, size, start + index * (size + PAGE)), size) for index in range(count)]


def assert_sends_from(port, pool):
    assert port.send([packet(data, pool=pool) for data in FRAMES]) == FRAMES


def restart(port):
    """Gives back every sent mbuf, on any driver."""
    port.dev_stop()
    port.setup_tx()
    port.dev_start()


def test_a_pool_made_after_the_start_can_be_sent_from(port, rig):
    assert_sends_from(port.start(), rig.pool("late", size=512))


def test_mbufs_with_a_private_area(port, rig):
    port.start(pool=rig.pool("private", private_size=192))
    assert port.stream(SAMPLES, 1000) == 1000


def test_clones_are_sent_from_the_pool_that_holds_their_data(port, rig):
    chunks = scattered_chunks(rig, 1, 2 * MEGABYTE)
    rig.pool("data", size=512, chunks=chunks)
    rig.pool("clones", size=512, data_room=0)
    port.start(tx=TxOffload.MULTI_SEGS)
    assert_sends_from(port, "data")
    packets = [packet(head, {"data": tail, "pool": "data", "clone_into": "clones"})
               for head, tail in (split(data, 42) for data in FRAMES)]
    packets += [packet({"data": data, "pool": "data", "clone_into": "clones"}) for data in FRAMES]
    assert port.send(packets) == FRAMES * 2


@on(driver="mlxq")
def test_a_clone_may_be_the_first_sight_of_its_pool(port, rig):
    rig.pool("data", size=512, chunks=scattered_chunks(rig, 1, 2 * MEGABYTE))
    assert port.start().send([packet({"data": data, "pool": "data", "clone_into": "main"})
                              for data in FRAMES]) == FRAMES


def test_external_buffers_in_eals_memory_are_sent_and_given_back(port, rig):
    area = rig.shell.allocate(len(FRAMES) * DATA_ROOM, -1)
    assert port.start().send([packet({"data": data, "external": area + index * DATA_ROOM})
                              for index, data in enumerate(FRAMES)]) == FRAMES
    rig.close_all()
    assert rig.shell.external_buffers_in_use() == 0
    rig.shell.rte_free(area)


@pytest.mark.parametrize("count", [1, 5, 40])
def test_a_pool_in_chunks_of_the_programs_own_pages(port, rig, count):
    size = -(-1024 // count) * 2560 // PAGE * PAGE + PAGE
    port.start(pool=rig.pool("own", size=1024, chunks=scattered_chunks(rig, count, size)))
    assert port.stream(SAMPLES, 5000, (100, 3)) == 5000


@on(card=("cx3", "cx5"), driver="mlxq")
def test_a_pool_in_more_than_512_chunks(port, rig):
    port.start(pool=rig.pool("own", size=700, cache=0, chunks=scattered_chunks(rig, 700, PAGE)),
               rx_size=128, tx_size=64)
    assert port.stream(SAMPLES, 3000) == 3000


def test_the_link_goes_down_and_up_with_buffers_in_the_programs_own_pages(port, rig):
    port.start(pool=rig.pool("own", size=1024, chunks=scattered_chunks(rig, 3, MEGABYTE)))
    for _ in range(2):
        port.dev_set_link_down()
        port.dev_stop()
        port.dev_start()
        port.dev_set_link_up()
        assert port.stream(SAMPLES, 500) == 500


def test_a_pool_in_an_external_heap(port, rig):
    rig.reusable = False
    size = 8 * MEGABYTE
    area = pages(rig, size)
    rig.shell.rte_malloc_heap_create("outside")
    socket = rig.shell.rte_malloc_heap_get_socket("outside")
    port.start()
    for _ in range(2):
        rig.shell.add_to_heap("outside", area, size)
        port.dev_stop()
        port.start(pool=rig.pool("heap", size=1024, socket=socket))
        assert port.stream(SAMPLES, 2000) == 2000
        port.dev_stop()
        port.start()
        rig.free_pool("heap")
        rig.shell.rte_malloc_heap_memory_remove("outside", area, size)
        pages(rig, size, area)


@on(driver="mlxq")
def test_a_buffer_of_an_external_heap_must_be_mapped_for_dma_without_hugepages(port, rig):
    """EAL then tells nobody when the heap's memory goes, so its key could become stale."""
    rig.reusable = False
    area = pages(rig, MEGABYTE)
    rig.shell.rte_malloc_heap_create("outside")
    rig.shell.add_to_heap("outside", area, MEGABYTE)
    buffer = rig.shell.allocate(PAGE, rig.shell.rte_malloc_heap_get_socket("outside"))
    attached = packet({"data": FRAMES[1], "external": buffer})
    assert port.start().send([attached]) == []
    assert port.stats().oerrors == 1
    rig.shell.dma_map(pci_address(), area, MEGABYTE, True)
    assert port.send([attached]) == [FRAMES[1]]


def test_a_pool_of_pinned_external_buffers(port, rig):
    size = 1024 * (HEADROOM + DATA_ROOM)
    area = rig.shell.allocate(size, -1)
    port.start(pool=rig.pool("pinned", size=1024, pinned=(area, size)))
    assert port.stream(SAMPLES, 3000) == 3000
    rig.close_all()
    rig.free_pool("pinned")
    rig.shell.rte_free(area)


@on(driver="mlxq")
def test_pinned_buffers_in_the_programs_own_pages(port, rig):
    size = 1024 * (HEADROOM + DATA_ROOM)
    port.start(pool=rig.pool("pinned", size=1024, pinned=(pages(rig, size), size)))
    assert port.stream(SAMPLES, 3000) == 3000


def test_a_pool_that_is_freed_and_made_again_in_new_pages_gets_a_new_key(port, rig):
    (area, size), = chunks = scattered_chunks(rig, 1, 2 * MEGABYTE)
    port.start()
    for _ in range(3):
        assert_sends_from(port, rig.pool("own", size=512, cache=0, chunks=chunks))
        restart(port)
        rig.free_pool("own")
        pages(rig, size, area)


@on(driver="mlxq")
def test_a_running_queue_forgets_the_key_of_a_freed_pool(port, rig):
    (area, size), = chunks = scattered_chunks(rig, 1, 2 * MEGABYTE)
    port.start()
    for _ in range(3):
        assert_sends_from(port, rig.pool("own", size=512, cache=0, chunks=chunks))
        port.take_back_sent_mbufs()
        rig.free_pool("own")
        pages(rig, size, area)
    assert port.stats().oerrors == 0


@on(family="mlx5")
def test_memory_that_is_mapped_for_dma_unmapped_and_mapped_again(port, rig):
    area = pages(rig, MEGABYTE)
    port.start()
    for _ in range(3):
        rig.shell.register_pages(area, MEGABYTE)
        rig.shell.dma_map(pci_address(), area, MEGABYTE, True)
        assert port.send([packet({"data": data, "external": area + index * DATA_ROOM})
                          for index, data in enumerate(FRAMES)]) == FRAMES
        restart(port)
        rig.shell.dma_map(pci_address(), area, MEGABYTE, False)
        rig.shell.rte_extmem_unregister(area, MEGABYTE)
        pages(rig, MEGABYTE, area)


@on(driver="mlxq")
def test_external_buffers_in_pages_that_nobody_announced_never_use_a_stale_key(port, rig):
    area = pages(rig, MEGABYTE)
    port.start()
    for _ in range(2):
        errors = port.stats().oerrors
        sent = port.send([packet({"data": FRAMES[1], "external": area}), FRAMES[0]])
        assert sent == ([FRAMES[0]] if port.stats().oerrors > errors else [FRAMES[1], FRAMES[0]])
        port.take_back_sent_mbufs()
        pages(rig, MEGABYTE, area)
    assert rig.report()["error_completions"] == 0


@on(driver="mlxq")
def test_a_buffer_that_cannot_be_registered_is_an_error_and_wedges_nothing(port, rig):
    port.start(tx=TxOffload.MULTI_SEGS)
    assert_carries_traffic(port)
    rig.pool("own", size=512, chunks=scattered_chunks(rig, 1, 2 * MEGABYTE))
    rig.fault("memlock,bytes=0")
    head, tail = split(FRAMES[1], 500)
    packets = [FRAMES[0], packet(FRAMES[1], pool="own"), FRAMES[2],
               packet(head, {"data": tail, "pool": "own"}), FRAMES[3]]
    assert port.send(packets) == [FRAMES[0], FRAMES[2], FRAMES[3]]
    assert port.stats().oerrors == 2
    rig.clear()
    assert_sends_from(port, "own")


@on(card=("cx3", "cx5"))
@pytest.mark.xdist_group("hugepages")
def test_hugepages_that_are_freed_and_mapped_again_get_a_new_key(rig, session):
    port = rig.open(session=session).start()
    size = 16 * MEGABYTE
    for _ in range(3):
        area = rig.shell.allocate(size, -1)
        assert port.send([packet({"data": data, "external": area + index * (size // 64)})
                          for index, data in enumerate(FRAMES)]) == FRAMES
        restart(port)
        rig.shell.rte_free(area)
        assert contents(port.receive(FRAMES)) == FRAMES
