"""Buffers in every kind of memory. The model checks each key's bounds, and that its pages stand."""

import itertools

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
    rig.fault("memlock,bytes=0")
    rig.pool("own", size=512, chunks=scattered_chunks(rig, 1, 2 * MEGABYTE))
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


def external(data, address):
    return packet({"data": data, "external": address})


def announced_pages(rig, size):
    """rte_dev_dma_map takes no others."""
    rig.reusable = False
    area = pages(rig, size)
    rig.shell.register_pages(area, size)
    return area


def hugepages(test):
    return pytest.mark.xdist_group("hugepages")(on(card=("cx3", "cx5"), driver="mlxq")(test))


@hugepages
def test_a_buffer_in_flight_outlives_a_neighbour_that_crossed_a_page(rig, session):
    port = rig.open(session=session).start()
    large = rig.shell.allocate(3 * MEGABYTE, -1)
    border = (large + 2 * MEGABYTE) & -(2 * MEGABYTE)
    small = [rig.shell.allocate(PAGE, -1) for _ in range(600)]  # These fill its pages up.
    assert port.send([external(FRAMES[1], border - 700)]) == FRAMES[1:2]
    port.take_back_sent_mbufs()
    packets = [external(data, address) for data, address in zip(FRAMES, small[::10])]
    assert port.tx_burst(packets) == 60
    rig.shell.rte_free(large)
    assert port.sent() == FRAMES


@hugepages
def test_a_heap_buffer_in_a_page_of_the_rx_pool_costs_no_frame(rig, session):
    port = rig.open(session=session).start()
    for data in FRAMES * 10:
        assert port.send([external(data, rig.shell.allocate(PAGE, -1))]) == [data]
    for _ in range(30):
        port.dev_stop()
        port.dev_start()
        assert port.stream(SAMPLES, 700) == 700


@on(driver="mlxq")
def test_two_ports_share_an_rx_pool_whose_chunks_are_mapped_one_by_one(rig):
    ports = rig.launch(ports=2).probe_all()
    size = MEGABYTE // 2
    area = announced_pages(rig, 8 * size)
    chunks = [(area + index * size, size) for index in range(8)]

    def set_mapped(mapped):
        for device, chunk in itertools.product({port.info().device for port in ports}, chunks):
            rig.shell.dma_map(device, *chunk, mapped)

    set_mapped(True)
    rig.pool("own", size=1600, cache=0, chunks=chunks)
    for port in ports:
        port.start(pool="own", rx_size=128).promiscuous_enable()
    assert [port.stream(SAMPLES, 3200) for port in ports] == [3200, 3200]
    set_mapped(False)
    assert [port.stream(SAMPLES, 3200) for port in ports] == [3200, 3200]


@on(driver="mlxq")
@pytest.mark.parametrize("first", [0, 1])
def test_of_two_mappings_that_overlap_either_may_go(port, rig, first):
    area = announced_pages(rig, 3 * MEGABYTE)
    mappings = [(area, 2 * MEGABYTE), (area + MEGABYTE, 2 * MEGABYTE)]
    before = port.start() and rig.mrs()
    for mapping in mappings:
        rig.shell.dma_map(pci_address(), *mapping, True)
    assert port.tx_burst([external(FRAMES[1], area + MEGABYTE)]) == 1
    rig.shell.dma_map(pci_address(), *mappings[first], False)
    assert port.send([external(FRAMES[3], area + MEGABYTE + PAGE)]) == [FRAMES[1], FRAMES[3]]
    rig.shell.dma_map(pci_address(), *mappings[1 - first], False)
    assert rig.mrs() == before


@on(driver="mlxq")
def test_a_heap_buffer_in_flight_outlives_a_mapping_of_its_memory(port, rig):
    area = rig.shell.allocate(MEGABYTE, -1)
    port.start()
    counts = set()
    for _ in range(3):
        rig.shell.dma_map(pci_address(), area, MEGABYTE, True)
        assert port.tx_burst([external(FRAMES[1], area)]) == 1
        rig.shell.dma_map(pci_address(), area, MEGABYTE, False)
        assert port.sent() == FRAMES[1:2]
        counts.add(rig.mrs())
    assert len(counts) == 1
    rig.close_all()
    rig.shell.rte_free(area)


@hugepages
def test_fresh_hugepages_take_one_command_and_no_look_at_a_pinned_pool(rig, session):
    port = rig.open(session=session).start()
    size = 1024 * (HEADROOM + DATA_ROOM)
    rig.shell.hide_mbufs(rig.pool("pinned", size=1024, pinned=(pages(rig, size), size)), True)
    counts = set()
    for _ in range(4):
        area, commands = rig.shell.allocate(64 * MEGABYTE, -1), rig.report()["commands"]
        assert port.send([external(data, area + index * MEGABYTE)
                          for index, data in enumerate(FRAMES)]) == FRAMES
        assert rig.report()["commands"] == commands + 1
        port.take_back_sent_mbufs()
        rig.shell.rte_free(area)
        counts.add(rig.mrs())
    assert len(counts) == 1
    rig.shell.hide_mbufs("pinned", False)


@on(driver="mlxq")
def test_pools_are_registered_before_their_first_packet_and_until_they_go(port, rig):
    size = 64 * (HEADROOM + DATA_ROOM)
    rig.pool("early", size=64)
    rig.pool("pinned", size=64, pinned=(pages(rig, size), size))
    before = port.start() and rig.mrs()
    rig.pool("late", size=64)
    commands = rig.report()["commands"]
    for pool in ("early", "pinned", "late"):
        assert_sends_from(port, pool)
    assert rig.report()["commands"] == commands
    port.take_back_sent_mbufs()
    rig.free_pool("late")
    assert rig.mrs() == before


@on(driver="mlxq")
def test_a_pool_that_no_rx_queue_uses_never_fails_a_start(rig):
    first, second = rig.launch(ports=2).probe_all()
    rig.pool("idle", size=3000)
    rig.fault(f"memlock,bytes={21 * MEGABYTE}")  # For "main" twice, or once with the idle pool.
    assert_carries_traffic(first.start())
    second.start()
    rig.clear()
    first.dev_stop()
    nth = 1 if rig.target.path == "direct" and rig.target.family == "mlx5" else 2
    rig.fault(f"fail-command,name=reg_mr,nth={nth}")
    first.dev_start()
    assert rig.report()["faults"]["fail-command"] == 1
    assert_sends_from(first, "idle")


@on(driver="mlxq")
def test_under_a_limit_on_locked_memory_a_heap_buffer_locks_only_its_own_pages(port, rig):
    area = rig.shell.allocate(PAGE, -1)
    rig.fault(f"memlock,bytes={16 * MEGABYTE}")
    assert port.start().send([external(FRAMES[1], area)]) == FRAMES[1:2]
    rig.close_all()
    rig.shell.rte_free(area)


@on(path=("direct", "verbs"))
def test_mrs_ask_for_relaxed_ordering_where_the_stock_drivers_do(rig):
    def access_flags():
        rig.launch(env={"UNSHARED": "1"}).reusable = False  # A process keeps its shapes.
        assert_carries_traffic(rig.open().start())
        return {shape for shape in rig.report()["shapes"] if "reg_mr access" in shape}

    ours = access_flags()
    rig.switch(path="stock")
    assert ours == access_flags()


@hugepages
@on(path="direct")
def test_memory_can_be_mapped_from_the_callback_that_announces_it(rig, session):
    port = rig.open(session=session).start()
    area = pages(rig, MEGABYTE)
    rig.shell.rte_malloc_heap_create("outside")
    assert rig.shell.within_memory_events(["add_to_heap", "outside", area, MEGABYTE],
                                          ["dma_map", pci_address(), area, MEGABYTE, True]) == [[0]]
    assert port.send([packet({"data": FRAMES[1], "external": area + PAGE})]) == [FRAMES[1]]


@on(driver="mlxq", card="cx5", path="direct")
def test_a_port_closes_while_another_thread_makes_pools(rig):
    rig.reusable = False
    rig.shell.repeat([["create_pool", "brief", {"size": 63}], ["free_pool", "brief"]])
    for _ in range(30):
        assert rig.open().start().send(FRAMES[:1]) == FRAMES[:1]
        rig.close_all()
    assert all(isinstance(reply, list) for reply in rig.shell.stop_repeating())
