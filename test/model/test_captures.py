"""The pcap wire, with captures as people really have them."""

import gzip
import struct

import pytest

from model.harness import frame, nonzero, read_capture, write_capture


def pcapng(frames):
    def block(kind, body):
        body += bytes(-len(body) % 4)
        return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)

    return (block(0x0a0d0d0a, struct.pack("<IHHq", 0x1a2b3c4d, 1, 0, -1))
            + block(1, struct.pack("<HHI", 1, 0, 0))
            + b"".join(block(6, struct.pack("<5I", 0, 0, 0, len(data), len(data)) + data)
                       for data in frames))


def test_a_hosts_pcapng_is_padded_and_its_long_frames_are_counted(model, home):
    short, longest, too_long = frame(42), frame(1518), frame(1519)
    name = "-a, 'b' $(c) é.pcapng"
    (home / name).write_bytes(pcapng([short, too_long, longest, frame(30000), short[:5]]))
    expected = [short.ljust(60, b"\0"), longest, short[:5].ljust(60, b"\0")]
    report, printed = model(f"--wire=pcap:{name},out, too").replay(home / "out, too", expected)
    assert read_capture(home / "out, too") == expected
    assert nonzero(report["drops"]) == {"over_mtu": 2}
    assert "3 frames delivered, 2 dropped" in printed


def test_frames_for_another_address_are_left_to_the_kernel(model, home):
    write_capture(home / "in", [b"\2\0\0\0\0\x63" + frame(60)[6:], frame(60)])
    with model("--wire", "pcap:in", card="cx3").testpmd("--disable-device-start") as testpmd:
        for line in ("set promisc 0 off", "port start 0", "start"):
            testpmd.command(line)
        testpmd.wait_for("TX-packets", 1)
        assert nonzero(testpmd.quit()["drops"]) == {"kernel": 1}


def snapped(whole):
    return whole[:36] + struct.pack("<I", 1000) + whole[40:]


@pytest.mark.parametrize("spoil, message", [
    (lambda whole: whole[:-10], "frame 2: truncated"),
    (lambda whole: whole[:10], "give a whole, uncompressed pcap or pcapng"),
    (lambda whole: b"", "give a whole, uncompressed pcap or pcapng"),
    (gzip.compress, "give a whole, uncompressed pcap or pcapng"),
    (lambda whole: pcapng([frame(60)])[:-10], "frame 1: truncated"),
    (snapped, "frame 1 is truncated to 100 of its 1000 bytes"),
    (lambda whole: whole[:20] + struct.pack("<I", 113) + whole[24:], "cooked v1, not Ethernet"),
], ids=["cut", "cut-header", "empty", "gzip", "cut-pcapng", "snapped", "cooked"])
def test_a_bad_capture_fails_before_anything_is_touched(model, home, spoil, message):
    capture = write_capture(home / "in", [frame(100)] * 2)
    capture.write_bytes(spoil(capture.read_bytes()))
    result = model("--wire", "pcap:in,out").run(["touch", "ran"])
    assert result.status == 1
    assert result.stderr.startswith("mlxq: in: ") and result.stderr.count("\n") == 1
    assert message in result.stderr
    assert [path.name for path in home.iterdir()] == ["in"]


@pytest.mark.parametrize("wire, status, message", [
    ("pcap:missing,out", 1, "cannot read missing: No such file"),
    ("pcap:in,nowhere/out", 1, "cannot write nowhere/out: No such file"),
    ("pcap:in,/dev/full", 1, "cannot write /dev/full: No space"),
    ("pcap:in,./in", 2, "./in is both IN and OUT"),
    ("pcap:", 2, "names no file")])
def test_a_bad_name_is_explained(model, home, wire, status, message):
    write_capture(home / "in", [frame(60)])
    result = model("--wire", wire).run(["true"])
    assert result.status == status and message in result.stderr
    assert read_capture(home / "in") == [frame(60)]


def test_an_unfinished_replay_is_reported(model, home):
    write_capture(home / "in", [frame(60)] * 3)
    result = model("--wire", "pcap:in,out").run(["true"])
    assert "ended with 0 of 3 frames replayed" in result.stderr
    assert result.report["replay"] == {"frames": 3, "left": 3}
    assert read_capture(home / "out") == []
