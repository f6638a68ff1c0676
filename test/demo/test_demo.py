"""The demo's replay through testpmd, and its judge. Its benchmark has tests of its own."""

import importlib.util
import struct
import subprocess
import sys

import pytest
from scapy.utils import RawPcapWriter

from support.build import MLXQ, ROOT, TIMEOUT

sys.path.append(str(ROOT / "app/demo"))

from verify import DemoError, compare  # noqa: E402

# By path, because pytest 8 gives the name demo to this folder.
SPEC = importlib.util.spec_from_file_location("capture_demo", ROOT / "app/demo/demo.py")
demo = importlib.util.module_from_spec(SPEC)
SPEC.loader.exec_module(demo)


def frame(size, fill=1):
    return (bytes.fromhex("0200000000aa 0200000000bb 88b5") + bytes([fill]) * size)[:size]


def write_pcap(path, frames, link_type=1):
    with RawPcapWriter(str(path), linktype=link_type, snaplen=262144) as writer:
        writer.write_header(None)
        for each in frames:
            writer.write_packet(each)


def write_pcapng(path, frames):
    def block(kind, body):
        body += bytes(-len(body) % 4)
        length = struct.pack("<I", len(body) + 12)
        return struct.pack("<I", kind) + length + body + length

    path.write_bytes(
        block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1))
        + block(1, struct.pack("<HHI", 1, 0, 262144))
        + b"".join(block(6, struct.pack("<5I", 0, 0, 0, len(each), len(each)) + each)
                   for each in frames))


def test_mixed_traffic_comes_out_whole_on_the_direct_path(tmp_path, capsys):
    demo.forward(MLXQ, None, tmp_path)

    printed = capsys.readouterr().out
    assert "3,000 of 3,000 frames" in printed and "'direct mlx5" in printed


@pytest.mark.parametrize("write", [write_pcap, write_pcapng])
def test_a_host_s_capture_has_short_frames_padded_and_long_ones_counted(tmp_path, capsys, write):
    capture = tmp_path / "Ann's \"office\", $1 é.cap"
    write(capture, [frame(size) for size in (42, 1514, 30_000, 9000, 10, 65_549, 60)])

    demo.forward(MLXQ, capture, tmp_path)

    printed = capsys.readouterr().out
    assert "5 of 7 frames" in printed
    assert "2 under 60 bytes" in printed
    assert "2 not delivered at MTU 9978: over mtu" in printed


def cut_short(path):
    write_pcap(path, [frame(100)])
    path.write_bytes(path.read_bytes()[:-10])


@pytest.mark.parametrize("make, cause", [
    (cut_short, "truncated"),
    (lambda path: write_pcap(path, [frame(100)], link_type=113), "not Ethernet"),
    (lambda path: write_pcap(path, []), "holds no frames"),
    (lambda path: path.write_text("This is a shopping list.\n"), "pcap or pcapng"),
])
def test_a_bad_capture_gets_one_line(tmp_path, capsys, make, cause):
    make(tmp_path / "bad.pcap")

    assert demo.main(MLXQ, tmp_path / "bad.pcap") == 1

    printed = capsys.readouterr()
    assert printed.out == "" and printed.err.count("\n") == 1
    assert "bad.pcap" in printed.err and cause in printed.err


def test_a_missing_capture_is_refused_before_anything_is_built():
    result = subprocess.run([ROOT / "buildtools/demo", "absent.pcap"], capture_output=True,
                            text=True, timeout=TIMEOUT)

    assert result.returncode == 1
    assert result.stderr.startswith("demo: absent.pcap is not a readable file")


A, B, C = (frame(100, fill) for fill in (1, 2, 3))


@pytest.mark.parametrize("sent, complaint", [
    ([A, C], "frame 2 was lost"),
    ([A, B], "frame 3 was lost"),
    ([A, C, B], "frame 2 was lost, altered or out of order"),
    ([A, B[:-1] + b"\0", C], "frame 2 was lost, altered"),
    ([A, B, C, C], "not in the capture"),
])
def test_the_judge_sees_each_kind_of_harm(sent, complaint):
    with pytest.raises(DemoError, match=complaint):
        compare([A, B, C], sent, mtu=1500, dropped=0)


def test_the_judge_wants_a_missing_giant_counted():
    with pytest.raises(DemoError, match="1 frames are missing, but the card counted 0"):
        compare([A, frame(2000)], [A], mtu=1500, dropped=0)
