"""Programs that are known to work on real cards work on the model, unmodified."""

import random
import re

import pytest

from model.harness import MAY_LEAK, frame, nonzero, read_capture, write_capture
from support.sim import CARDS, mac_address

FAMILIES = ("cx3", "cx5")


@pytest.mark.parametrize("card, devices, part", [
    ("cx3", ["mlx4_0"], 0x1007), ("cx4", ["mlx5_0", "mlx5_1"], 0x1013),
    ("cx5", ["mlx5_0", "mlx5_1"], 0x1017), ("cx6", ["mlx5_0", "mlx5_1"], 0x101b)])
def test_ibv_devinfo_lists_two_active_ports(model, card, devices, part):
    result = model("--ports", 2, card=card).run(["ibv_devinfo", "-v"])
    assert (result.status, result.stderr) == (0, "")
    assert sorted(re.findall(r"hca_id:\s+(\w+)", result.stdout)) == devices
    assert re.search(rf"vendor_part_id:\s+{part}\n", result.stdout)
    assert result.stdout.count("PORT_ACTIVE (4)") == 2
    assert result.report["objects_left"] == {}


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("inline", [0, 64])
def test_perftest_sends_every_frame(model, home, card, inline):
    result = model("--wire", "pcap:,out", "--check-doorbells", card=card).run(
        ["raw_ethernet_bw", "--client", "-B", mac_address(0), "-E", mac_address(1), "-F",
         "--iters", 300, "--size", 64, "--inline_size", inline, "--noPeak"], env=MAY_LEAK)
    assert result.status == 0, result.stdout + result.stderr
    sent = read_capture(home / "out")
    assert len(sent) == 300
    assert {data[:12].hex(":") for data in sent} == {f"{mac_address(1)}:{mac_address(0)}"}


@pytest.mark.parametrize("card, options", [
    ("cx3", ["--cqe-size", 32, "--check-doorbells"]),
    ("cx3", ["--seed", 1]),
    ("cx4", ["--compress", 8, "--check-doorbells"]),
    ("cx5", ["--compress", 32, "--seed", 2]),
    ("cx6", ["--check-doorbells"])])
def test_testpmd_forwards_a_capture_byte_for_byte(model, home, card, options):
    sizes = random.Random(1).choices(range(60, 1515), k=100)
    frames = [frame(size, number) for number, size in enumerate(sizes)] * 15
    write_capture(home / "in", frames)
    report, _ = model("--wire", "pcap:in,out", *options, card=card).replay(home / "out", frames)
    assert read_capture(home / "out") == frames
    assert nonzero(report["drops"]) == report["objects_left"] == {}
    assert (report["compressed_groups"] > 0) == ("--compress" in options)


@pytest.mark.parametrize("card", FAMILIES)
def test_generated_traffic_spreads_and_passes_the_index_wrap(model, card):
    with model("--wire", "gen", card=card).forwarding("--rxq=2", "--txq=2") as testpmd:
        testpmd.wait_for("TX-packets", 200_000)
        queues = re.findall(r"rx_q\d+_packets: (\d+)", testpmd.command("show port xstats 0"))
        report = testpmd.quit()
    assert len(queues) == 2 and min(map(int, queues)) > 0
    assert report["frames"]["received"] == report["frames"]["offered"] > 200_000


@pytest.mark.parametrize("card, wire, ports", [("cx3", "pair", 2), ("cx5", "pair", 2),
                                               ("cx5", "loop", 1)])
def test_a_burst_goes_round_a_cable(model, card, wire, ports):
    with model("--wire", wire, card=card).testpmd(ports=ports) as testpmd:
        testpmd.command("start tx_first")
        for port in range(ports):
            testpmd.wait_for("RX-packets", 200, port)
        report = testpmd.quit()
    assert [port["frames"]["offered"] for port in report["ports"]] == [
        port["frames"]["sent"] for port in reversed(report["ports"])]


@pytest.mark.parametrize("card, options, present, absent", [
    ("cx3", [], "mlx4 send segments=start>pointer", "mlx4 send segments=pointer>pointer"),
    ("cx3", ["--txpkts=64,64"], "mlx4 send segments=pointer>pointer", "mlx4 lso"),
    ("cx4", [], "mlx5 send segments=header>pointer", "mlx5 empw"),
    ("cx5", ["--tx-offloads=0x2"], "mlx5 empw cs_flags=0x0", "mlx5 nop")])
def test_the_report_holds_the_shapes_that_were_used(model, card, options, present, absent):
    with model("--wire", "gen", card=card).forwarding("--forward-mode=txonly", *options) as testpmd:
        testpmd.wait_for("TX-packets", 100)
        shapes = testpmd.quit()["shapes"]
    assert {present, f"{present[:4]} create_flow specs=eth"} <= set(shapes)
    assert not [shape for shape in shapes if shape.startswith(absent)]
