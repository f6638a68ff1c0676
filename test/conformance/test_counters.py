"""Basic, per-queue and extended statistics, and telemetry."""

import re

import pytest

from conformance.variants import VARIANTS
from support import telemetry
from support.ethdev.constants import Rss
from support.ethdev.flow import item, mark, queue, rule
from support.ethdev.frames import BROADCAST, GROUP, OWN, frame, mixed, numbered

on, needs = pytest.mark.on, pytest.mark.needs

# What tools read from net/mlx5. A ConnectX-3's kernel driver counts only the first four.
CAST_COUNTS = {"rx_multicast_packets": 2, "rx_broadcast_packets": 3, "tx_multicast_packets": 2,
               "tx_broadcast_packets": 3}
MLX5_COUNTS = {"rx_unicast_packets": 1, "tx_unicast_packets": 1, "rx_unicast_bytes": 100,
               "tx_multicast_bytes": 200, "rx_broadcast_bytes": 300, "rx_phy_packets": 6,
               "tx_phy_packets": 6, "rx_phy_bytes": 624, "tx_phy_bytes": 624, "rx_out_of_buffer": 0,
               "rx_phy_crc_errors": 0, "rx_phy_discard_packets": 0, "rx_wqe_errors": 0}
CASTS = [frame(size=100)] + [frame(size=100, dst=GROUP)] * 2 + [frame(size=100, dst=BROADCAST)] * 3


def pass_casts(port):
    port.allmulticast_enable()
    assert len(port.receive(CASTS)) == len(port.send(CASTS)) == len(CASTS)


def nonzero(counters):
    return {name: value for name, value in counters.items()
            if (any(value) if isinstance(value, list) else value)}


def test_packets_and_bytes_are_counted_by_queue(port):
    port.start(rx_queues=4, tx_queues=3, rss=Rss.ALL)
    mbufs = port.receive(mixed(90))
    sent = [port.send(numbered(10 * index + 1, (60, 333)), index) for index in range(3)]
    received = [[mbuf.data for mbuf in mbufs if mbuf.queue == index] for index in range(4)]
    stats, xstats = port.stats_get(), port.xstats()
    for side, letter, queues in (("rx", "i", received), ("tx", "o", sent)):
        for unit, values in (("packets", list(map(len, queues))),
                             ("bytes", [sum(map(len, frames)) for frames in queues])):
            assert stats[letter + unit] == xstats[f"{side}_good_{unit}"] == sum(values)
            assert [xstats[f"{side}_q{index}_{unit}"] for index in range(len(values))] == values
    assert not any(stats[name] for name in ("imissed", "ierrors", "oerrors", "rx_nombuf"))


def test_queues_past_the_sixteenth_count_in_the_totals(port):
    port.start(rx_queues=32, tx_queues=20, rx_size=32, rss=Rss.ALL)
    assert len(port.receive(mixed(90))) == 90
    port.send(numbered(5), queue=19)
    assert (port.stats().ipackets, port.stats().opackets) == (90, 5)


@pytest.mark.parametrize("reset", ["stats_reset", "xstats_reset"])
def test_a_reset_starts_the_count_again(port, reset):
    port.start(rx_size=64).offer(numbered(100))
    port.drain()
    pass_casts(port)
    getattr(port, reset)()
    assert nonzero(port.stats_get()) == {}
    if reset == "xstats_reset":
        assert nonzero(port.xstats()) == {}
    pass_casts(port)
    assert (port.stats().ipackets, port.stats().obytes) == (6, 600)


def test_counters_outlive_a_restart(port):
    pass_casts(port.start())
    before = port.stats()
    port.dev_stop()
    assert port.stats() == before
    port.dev_start()
    pass_casts(port)
    assert (port.stats().ipackets, port.stats().opackets) == (12, 12)


def test_a_new_port_starts_from_zero(rig):
    port = rig.open().start(rx_size=64)
    port.offer(numbered(100))
    rig.close_all()
    port = rig.open().start()
    assert nonzero(port.stats_get()) == nonzero(port.xstats()) == {}


@needs("`imissed`")
def test_every_frame_offered_is_received_missed_or_an_error(port, rig):
    port.start(rx_size=64)
    rig.interface().mtu = 9000
    received = sum(len(port.receive(numbered(100, (60, 60, 3000, 60)))) for _ in range(3))
    stats = port.stats()
    assert stats.ipackets == received
    assert stats.imissed == rig.drops()["no_buffer"] == port.xstats()["rx_missed_errors"]
    assert stats.ipackets + stats.imissed + stats.ierrors == 300


@on(driver="mlxq")
def test_basic_statistics_have_the_ports_errors_and_take_no_ethtool_reading(port, rig):
    port.start().offer([frame(size=4000)] * 3)
    readings = rig.report()["ethtool_readings"]
    assert [port.stats().ierrors for _ in range(5)] == [3] * 5
    assert rig.report()["ethtool_readings"] == readings
    port.xstats()
    assert rig.report()["ethtool_readings"] > readings
    port.stats_reset()
    assert port.stats().ierrors == 0


@on(card="cx3", path="direct")
@VARIANTS
def test_a_frame_with_a_bad_fcs_is_dropped_and_counted(rig, eal):
    port = rig.open(eal=eal).start()
    frames = numbered(10)
    for bad in range(10):
        rig.fault(f"bad-fcs,after={bad}")
        assert [mbuf.data for mbuf in port.receive(frames)] == frames[:bad] + frames[bad + 1:]
    assert (port.stats().ierrors, port.stats().ipackets) == (10, 90)


@on(driver="mlxq")
def test_frames_that_wait_at_a_stop_count_as_missed(port):
    port.start().offer(numbered(10))
    port.rx_burst(3)
    port.dev_stop()
    assert port.stats().imissed == port.xstats()["rx_discarded_packets"] == 7


@needs("Port counters in xstats")
def test_the_ports_counters_have_the_stock_names(port, target):
    pass_casts(port.start())
    expected = {**CAST_COUNTS, **(MLX5_COUNTS if target.family == "mlx5" else {})}
    xstats = port.xstats()
    assert {name: xstats.get(name) for name in expected} == expected
    assert port.xstat_by_name("rx_broadcast_packets") == 3


def test_extended_statistics_follow_ethdevs_naming_scheme(port, rig):
    names = [name for name, _ in rig.shell.xstats(port.start().id)]
    assert len(names) == len(set(names))
    assert [name for name in names if not re.fullmatch("[rt]x(_[a-z0-9]+)+", name)] == []


@on(driver="mlxq")
def test_telemetry_gives_the_path_variant_doorbells_and_completions(rig, target):
    port = rig.open("tx_signal=8", telemetry=True).start()
    assert port.stream(numbered(2), 80, (8,), (8,)) == 80
    port.tx_done_cleanup(0, 0)
    answer = telemetry.ask(rig.shell.directory, f"/mlxq/port,{port.id}")
    assert answer["path"] == target.path
    assert port.rx_burst_mode_get(0).endswith(answer["variant"])
    assert answer["tx_doorbells"] == rig.report()["doorbells"] == 10
    assert answer["tx_completions"] == rig.report()["tx_completions"]
    assert answer["rx_completions"] == 80 and 0 < answer["rx_doorbells"] <= 11
    for wrong in ("", ",", ",9", ",-1", ",zero", ",0x", ",65536"):
        assert telemetry.ask(rig.shell.directory, f"/mlxq/port{wrong}") is None


@on(driver="mlxq", family="mlx5")
@pytest.mark.parametrize("offload", ["mark", "VLAN strip"])
def test_an_offload_ends_after_the_frames_that_the_card_gave_it(rig, offload):
    port = rig.open(telemetry=True).start(rx_size=64)

    def slow_queues():
        answer = telemetry.ask(rig.shell.directory, f"/mlxq/port,{port.id}")
        return answer["rx_queues_with_slow_offloads"]

    assert slow_queues() == 0
    if offload == "mark":
        handle = port.create(rule([item("ETH", dst=OWN)], mark(7), queue(0)))
        assert port.stream(numbered(1), 192) == 192
        port.offer([frame()] * 64)
        port.flow_destroy(handle)
        assert [mbuf.meaning().mark for mbuf in port.drain()] == [7] * 64
    else:
        port.dev_set_vlan_strip_on_queue(0, 1)
        port.offer([frame(vlan=5)] * 64)
        assert slow_queues() == 1
        port.dev_set_vlan_strip_on_queue(0, 0)
        assert [mbuf.meaning().vlan_tci == 5 or mbuf.data == frame(vlan=5)
                for mbuf in port.drain()] == [True] * 64
    assert slow_queues() == 0
