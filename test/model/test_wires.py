"""A wire for each port, generated traffic, back-pressure, and runs that end with their input."""

import contextlib
from collections import Counter

import pytest
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether
from scapy.utils import RawPcapNgReader

from model.harness import frame, nonzero, read_capture, seconds_spanned, write_capture
from support.console import wait_until
from support.sim import mac_address

INBOUND, OUTBOUND = 1, 2


def recorded(path):
    """The frames of a pcapng file, by interface and direction."""
    frames = {}
    data = path.read_bytes()
    with contextlib.closing(RawPcapNgReader(str(path))) as reader:
        packets = iter([packet for packet, _ in reader])
    # Older releases of Scapy give neither the interface nor the flags.
    while data:
        kind, length, interface = memoryview(data[:12]).cast("I")
        if kind == 6:
            frames.setdefault((interface, data[length - 12]), []).append(next(packets))
        data = data[length:]
    return frames


def test_each_port_has_its_own_wire_and_its_own_interface_in_the_capture(model, home):
    frames = [frame(60 + number, number) for number in range(300)]
    write_capture(home / "in", frames)
    result = model("--wire", "0=pcap:in,out0", "--wire", "1=gen:count=7", "--wire", "3=pcap:,out3",
                   "--wire", "2=pcap:in", "--capture", "all").drain(ports=4)
    assert result.status == 0 and "607 frames delivered, 0 dropped\n" in result.stderr
    generated = read_capture(home / "out0")
    assert [Ether(data).dst for data in generated] == [mac_address(1)] * 7
    assert read_capture(home / "out3") == frames
    assert recorded(home / "all") == {
        (0, INBOUND): frames, (1, OUTBOUND): frames, (1, INBOUND): generated,
        (0, OUTBOUND): generated, (2, INBOUND): frames, (3, OUTBOUND): frames}


def with_fresh_checksums(data):
    packet = Ether(data)
    for layer in (IP, TCP, UDP):
        if layer in packet:
            del packet[layer].chksum
    for layer, length in ((IP, "len"), (UDP, "len"), (IPv6, "plen")):
        if layer in packet:
            delattr(packet[layer], length)
    return bytes(packet)


def test_generated_traffic_has_the_sizes_protocols_and_flows_that_were_asked_for(model, home):
    asked = [("count=300", {60: 300}, IP, UDP, 256),
             ("size=IMIX, proto=TCP,ip=6,flows=5,count=12", {74: 7, 576: 4, 1500: 1}, IPv6, TCP, 5),
             ("size=1001,proto=tcp,flows=1,count=3", {1001: 3}, IP, TCP, 1),
             ("ip=6,flows=100000,count=300", {62: 300}, IPv6, UDP, 300)]
    wires = [f"--wire={port}=gen:{keys}" for port, (keys, *_) in enumerate(asked)]
    assert model(*wires, "--capture=all").drain("--forward-mode=rxonly", ports=4).status == 0
    for port, (_, sizes, network, transport, flows) in enumerate(asked):
        frames = recorded(home / "all")[port, INBOUND]
        assert Counter(map(len, frames)) == sizes
        assert list(map(with_fresh_checksums, frames)) == frames
        packets = list(map(Ether, frames))
        assert len({(each[network].src, each[transport].sport) for each in packets}) == flows


def test_a_rate_spreads_frames_over_time(model, home):
    result = model("--wire=0=gen:rate=200,count=200", "--wire=1=pcap:,out").drain(ports=2)
    assert result.status == 0 and len(read_capture(home / "out")) == 200
    assert seconds_spanned(home / "out") > 0.5  # It is 1, less any delay of the first frame.


def test_a_flood_that_cannot_arrive_says_why(model, capfd):
    with model("--wire", "gen:size=9000").forwarding() as testpmd:
        wait_until(lambda: "9000 bytes exceed port 0's MTU" in capfd.readouterr().err, "a line")
        assert testpmd.quit()["frames"]["received"] == 0


def test_a_rate_overloads_a_program_that_does_not_keep_up(model):
    with model("--wire", "gen:rate=1000000,count=5000").testpmd("--rxd=256") as testpmd:
        testpmd.wait_for("RX-missed", 5000 - 256)
        assert nonzero(testpmd.quit()["drops"]) == {"no_buffer": 5000 - 256}


@pytest.mark.parametrize("card", ["cx3", "cx5"])
def test_a_pause_holds_the_sender_back_and_loses_nothing(model, card):
    with model("--wire=pair", "--pause", card=card).testpmd("--rxd=256", ports=2) as testpmd:
        for line in ("set portlist 0", "set fwd txonly", "start"):
            testpmd.command(line)
        testpmd.wait_for("TX-packets", 400)
        wait_until(lambda: testpmd.stats()["TX-packets"] == testpmd.stats()["TX-packets"], "a halt")
        for line in ("stop", "set portlist 1", "set fwd rxonly", "start"):
            testpmd.command(line)
        sent = testpmd.stats()["TX-packets"]
        testpmd.wait_for("RX-packets", sent, port=1)
        report = testpmd.quit()
    assert sent < 40_000 and report["frames"]["received"] == sent and nonzero(report["drops"]) == {}


@pytest.mark.parametrize("script, status", [
    ('"$@"; exit 3', 0),  # The shell dies of the signal.
    ('trap : INT; "$@"; exit 3', 3)])
def test_the_drained_status_is_the_commands(model, script, status):
    result = model("--wire", "gen:count=1000,size=2000").drain(
        wrap=lambda program: ["sh", "-c", script, "sh", *program])
    assert result.status == status and "Bye" in result.stdout
    assert "0 frames delivered, 1000 dropped (1000 over_mtu)" in result.stderr
