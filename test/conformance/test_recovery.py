"""Error completions, stalls and empty pools. A queue always comes back, and no mbuf is lost."""

import pytest

from conformance.checks import assert_carries_traffic, assert_recovers, driver_lines
from conformance.hashing import landings
from support.console import wait_until
from support.ethdev.constants import Rss, RxOffload, TxOffload
from support.ethdev.frames import flows, numbered
from support.ethdev.port import contents, packet, split

on, needs = pytest.mark.on, pytest.mark.needs
pytestmark = on(driver="mlxq")

SAMPLES = numbered(3, (60, 500, 1514))
ENTRY_SIZES = pytest.mark.parametrize("other_size", [False, True], ids=["64", "32_or_128"])


def open_port(rig, other_size=False, devargs="", **card):
    if other_size:
        card.update({"cqe_size": 32} if rig.target.card == "cx3"
                    else {"env": {"MLX5_CQE_SIZE": "128"}})
    return rig.open(devargs, **card)


def errors_logged(rig):
    return [line for line in driver_lines(rig.log()) if "failed" in line]


@ENTRY_SIZES
def test_a_protection_error_on_the_first_send_is_logged_once_and_counted(rig, other_size):
    port = open_port(rig, other_size).start()
    rig.fault("tx-error")
    for first in (0, 20):
        assert port.tx_burst(numbered(20, first=first)) == 20
    assert port.sent() == []
    assert_recovers(port)
    assert len(errors_logged(rig)) == port.xstats()["tx_queue_resets"] == 1
    assert port.stats().oerrors == port.xstats()["tx_lost_packets"] >= 40


@pytest.mark.parametrize("devargs", ["", "txqs_min_inline=0"], ids=["default", "inlined"])
def test_a_tx_error_amid_chains_and_shared_mbufs_frees_each_once(rig, devargs):
    port = rig.open(devargs).start(tx=TxOffload.MULTI_SEGS)
    frames = numbered(30, (100, 700))
    packets = [packet(*split(data, 40)) if index % 3 else packet({"data": data, "shared": True})
               for index, data in enumerate(frames)]
    for after in (0, 7, 29):
        rig.fault(f"tx-error,after={after}")
        assert port.tx_burst(packets) == 30
        sent = port.sent()
        assert sent == frames[:len(sent)] and len(sent) < 30
        assert_recovers(port)


@ENTRY_SIZES
@pytest.mark.parametrize("compress", [0, 16])
def test_an_rx_error_is_logged_once_and_counted(rig, other_size, compress):
    port = open_port(rig, other_size, compress=compress).start()
    rig.fault("rx-error,after=10")
    assert contents(port.receive(numbered(30))) == numbered(10)
    assert_recovers(port)
    assert len(errors_logged(rig)) == port.xstats()["rx_queue_resets"] == 1
    assert port.stats().ierrors >= 1


@on(path="direct")
@ENTRY_SIZES
def test_an_error_completion_gives_its_syndrome_and_its_place(rig, other_size):
    port = open_port(rig, other_size, "txq_mpw_en=0").start()
    rig.fault("tx-error,after=7")
    rig.fault("rx-error")
    assert port.tx_burst(numbered(20)) == 20
    assert port.sent() == numbered(7)
    assert port.tx_burst(numbered(1)) == 0
    assert port.receive(numbered(1)) == []
    assert port.stats().oerrors == 13
    protection_errors = [line for line in errors_logged(rig) if "syndrome 0x4 " in line]
    assert len(protection_errors) == 2


def test_an_error_on_one_queue_spares_the_others_and_the_spread(port, rig):
    frames = flows("udp4", 64)
    before = landings(port.start(rx_queues=4, rx_size=128, rss=Rss.ALL), frames)
    rig.fault("rx-error")
    assert landings(port, frames) == [None if queue == before[0] else queue for queue in before]
    wait_until(lambda: landings(port, frames) == before, "the queue to return")


@pytest.mark.parametrize("fault", ["rx-error", "tx-error"])
@pytest.mark.parametrize("scatter", [False, True], ids=["plain", "scattered"])
def test_errors_at_every_place_in_the_ring_corrupt_nothing(rig, fault, scatter):
    port = rig.open(compress=8).start(
        rx_size=128, tx_size=64, **({"mtu": 5000, "rx": RxOffload.SCATTER,
                                     "tx": TxOffload.MULTI_SEGS} if scatter else {}))
    rig.fault(f"{fault},after=100,every=211")
    forwarded = port.stream(numbered(3, (60, 4500 if scatter else 1514)), 8000, (8, 5), (8, 3))
    strikes = rig.report()["faults"][fault]
    assert strikes > 20 and forwarded >= 8000 - strikes * 64
    rig.clear()
    assert_recovers(port)


@ENTRY_SIZES
def test_a_harmless_rx_error_costs_one_frame(rig, other_size):
    port = open_port(rig, other_size, compress=8).start(rx_size=64)
    rig.fault("rx-length-error,after=5,every=13")
    forwarded = port.stream(SAMPLES, 2000, (20, 7), (32, 3))
    assert 2000 - forwarded == rig.report()["faults"]["rx-length-error"] == port.stats().ierrors
    assert port.xstats()["rx_queue_resets"] == 0


def test_a_stalled_tx_queue_fills_and_then_goes_on(port, rig):
    port.start(tx_size=64)
    rig.fault("tx-stall")
    frames = numbered(500)
    taken = 0
    while count := port.tx_burst(frames[taken:taken + 32]):
        taken += count
        assert port.sent() == []
    port.tx_done_cleanup(0, 0)
    rig.shell.scribble("main")
    rig.clear()
    assert port.sent() == frames[:taken]
    assert_carries_traffic(port)


def test_a_stalled_port_can_be_stopped(port, rig):
    port.start()
    rig.fault("tx-stall", "rx-stall")
    port.tx_burst(numbered(40))
    port.dev_stop()
    rig.clear()
    port.dev_start()
    assert port.sent() == []
    assert_carries_traffic(port)


@pytest.mark.parametrize("fault", ["rx-error", "tx-error"])
@pytest.mark.parametrize("then", ["restart", "close"])
def test_a_port_in_error_can_be_stopped(port, rig, fault, then):
    port.start()
    rig.fault(fault)
    port.offer(numbered(8))
    port.tx_burst(numbered(8))
    port.sent()
    port.dev_stop()
    if then == "restart":
        port.dev_start()
        assert_carries_traffic(port)
    else:
        port.dev_close()
        assert rig.shell.in_use("main") == 0


@pytest.mark.parametrize("fault", ["rx-error", "tx-error"])
def test_a_reset_that_fails_is_tried_again(port, rig, fault):
    port.start()
    rig.fault(fault, "fail-command")
    port.receive(numbered(8))
    port.tx_burst(numbered(8))
    port.sent()
    assert_recovers(port)
    assert rig.report()["faults"]["fail-command"] == 1


def test_an_rx_error_with_the_pool_empty_keeps_the_pool_whole(port, rig):
    port.start(rx_size=64)
    rig.fault("rx-error,after=20")
    port.offer(numbered(30))
    for _ in range(6):
        rig.shell.exhaust("main", 3)
        port.rx_burst(8)
    rig.shell.release()
    assert_recovers(port)


@pytest.mark.parametrize("compress", [0, 128])
@pytest.mark.parametrize("size", [1, 256], ids=["smallest", "256"])
def test_an_empty_pool_only_pauses_rx(rig, compress, size):
    port = rig.open(compress=compress)
    size = port.adjust_descriptors(size, 256)[0]
    port.start(rx_size=size)
    frames = numbered(size * 3)
    received = []
    for batch in range(3):
        rig.shell.exhaust("main", 0)
        port.offer(frames[batch * size:][:size])
        while burst := port.rx_burst(7):
            received += contents(burst)
            rig.shell.exhaust("main", 0)
    assert received == [data for data in frames if data in received]
    assert port.stats().rx_nombuf > 0
    rig.shell.release()
    port.drain()
    assert port.stream(SAMPLES, 500, (size // 2 or 1,)) == 500


@needs("Scattered Rx")
@pytest.mark.parametrize("left", [0, 1, 3, 6])
def test_a_pool_that_runs_out_inside_a_chain_leaves_the_ring_aligned(port, rig, left):
    port.start(mtu=9000, rx=RxOffload.SCATTER, rx_size=128)
    frames = numbered(40, (9000, 60, 5000))
    received = []
    for first in range(0, 40, 8):
        port.offer(frames[first:first + 8])
        for _ in range(8):
            rig.shell.exhaust("main", left)
            received += contents(port.rx_burst(1))
    rig.shell.release()
    received += contents(port.drain())
    assert received and received == [data for data in frames if data in received]
    assert contents(port.receive(frames[:8])) == frames[:8]
