"""The message library on real ports: endpoint_test.cpp's cases, the frames, and the example."""

import re

import pytest
from scapy.all import ARP, IP, TCP, UDP, Ether, rdpcap, wrpcap

from support.build import BUILD, ROOT, plugin
from support.sim import Sim, mac_address

EAL = ["--no-huge", "-m256", "--no-shconf", "--no-telemetry", "--log-level=warning"]
TWO_PORTS = "Pair.*:Restart.*:Host.*"


def mlxq(*interfaces, devargs=""):
    return ["-d", plugin(), "--no-pci", *(f"--vdev=net_mlxq{number},iface={name}{devargs}"
                                          for number, name in enumerate(interfaces))]


def run_cases(sim, cases, devices, env=None):
    result = sim.run([BUILD / "test/msg/endpoint_test", f"--gtest_filter={cases}", *EAL, *devices],
                     env=env)
    assert result.status == 0, result.stdout[-3000:] + result.stderr[-3000:]
    assert re.search(r"PASSED  \] [1-9]", result.stdout)
    return result


@pytest.mark.threaded
@pytest.mark.parametrize("card, path, mtu", [
    ("cx5", "direct", 9000), ("cx3", "direct", 1500), ("cx4", "verbs", 1500),
])
def test_messages_cross_a_cable(card, path, mtu):
    result = run_cases(Sim(card, wire="pair", mtu=mtu), TWO_PORTS,
                       mlxq("sim0", "sim1", devargs=f",path={path}"))

    assert result.report["frames"]["received"] > 1500
    assert not result.report["drops"].get("over_mtu")


def test_messages_cross_a_cable_on_the_stock_driver():
    run_cases(Sim(wire="pair"), "Pair.*", ["-a3b:00.0,dv_flow_en=0", "-a3b:00.1,dv_flow_en=0"],
              env={"LSAN_OPTIONS": "detect_leaks=0"})  # net/mlx5 keeps its actions until it closes.


@pytest.mark.threaded
def test_peers_on_one_port_send_nothing_through_it():
    result = run_cases(Sim(), TWO_PORTS + ":Local.*", mlxq("sim0", "sim0"))

    assert result.report["frames"]["sent"] == 0
    assert (result.stdout + result.stderr).count("Too many open files; each takes") == 1


@pytest.mark.threaded
def test_thread_stands_in_for_a_program_that_computes():
    run_cases(Sim(wire="pair"), "Away.*", mlxq("sim0", "sim1"))


def test_port_without_rules_filters_in_software():
    run_cases(Sim(), "Looped.*", ["--no-pci", "--vdev=net_ring0"])


@pytest.mark.parametrize("card", ["cx3", "cx5"])
def test_frames_are_udp_and_the_host_keeps_its_traffic(card, tmp_path):
    to_host = Ether(src="02:00:00:00:00:aa", dst=mac_address())
    ip = IP(src="198.18.0.99", dst="198.18.0.1")
    hosts_own = [Ether(src="02:00:00:00:00:aa", dst="ff:ff:ff:ff:ff:ff") / ARP(psrc="198.18.0.99"),
                 to_host / ip / TCP(dport=22), to_host / ip / UDP(dport=123)]
    incoming, outgoing = tmp_path / "in.pcap", tmp_path / "out.pcap"
    wrpcap(str(incoming), hosts_own)

    result = run_cases(Sim(card, wire=f"pcap:{incoming},{outgoing}", mtu=9000), "Alone.*",
                       mlxq("sim0"))

    assert result.report["drops"]["kernel"] == len(hosts_own)
    card_text = re.search("card (.*)", result.stdout)[1]
    _, _, address, port, _, fragment_size, _, _ = card_text.split(":")
    assert (address, fragment_size) == ("198.18.0.1", "4096")
    frames = rdpcap(str(outgoing))
    assert len(frames) > 1
    for frame in frames:
        payload = bytes(frame[UDP].payload)
        assert payload[:-4].endswith(card_text.encode())  # The CRC follows.
        assert bytes(frame) == bytes(
            Ether(src=mac_address(), dst="02:00:00:00:00:aa")
            / IP(src=address, dst="198.18.0.99", id=0, flags="DF")
            / UDP(sport=int(port), dport=4000, chksum=0) / payload)


@pytest.mark.parametrize("per_host", [1, 2])
def test_example_greets_another_process(per_host, tmp_path):
    script = 'mkfifo "$0" && "$@" <"$0" | "$@" >"$0"'
    result = Sim(wire="switch", per_host=per_host).run(
        ["bash", "-o", "pipefail", "-c", script, tmp_path / "cards",
         BUILD / "app/examples/greet", *EAL, *mlxq("sim0")])

    assert result.status == 0, result.stderr
    assert len(set(re.findall(r"hello from (mlxq1:\S+)", result.stderr))) == 2
    assert (result.report["frames"]["sent"] == 0) == (per_host == 2)


def test_manual_names_every_counter_and_setting():
    source = ROOT / "lib/msg"
    counters = re.findall(r"X\((\w+)\)", (source / "protocol/counters.h").read_text())
    counters += re.findall(r'\{"(\w+)", core_', (source / "protocol/engine_calls.cpp").read_text())
    header = (source / "include/mlxq/msg.h").read_text()
    settings = re.findall(r"^    [\w:]+ (\w+)(?: =|\{)",
                          header[header.index("struct Settings"):header.index("class Endpoint")],
                          re.M)
    names = {*counters, *settings} - {"name"}

    assert len(names) > 30
    assert names <= set(re.findall(r"`(\w+)`", (ROOT / "doc/messages.md").read_text()))
