"""The pcap wire, with captures as people really have them."""

import gzip
import os
import signal
import struct
import subprocess

import pytest

from model.harness import (Model, endless_testpmd, frame, nonzero, read_capture, seconds_spanned,
                           write_capture)
from support.build import MLXQ, TIMEOUT
from support.network import background

ETHERNET, LOOPBACK, COOKED = 1, 0, 113


class Section:
    """Builds a section of a pcapng file."""

    def __init__(self, order="<"):
        self.order = order
        self.data = b""
        self.add(0x0a0d0d0a, "IHHq", 0x1a2b3c4d, 1, 0, -1)

    def add(self, kind, layout, *fields, tail=b""):
        body = struct.pack(self.order + layout, *fields) + tail + bytes(-len(tail) % 4)
        length = struct.pack(self.order + "I", len(body) + 12)
        self.data += struct.pack(self.order + "I", kind) + length + body + length
        return self

    def interface(self, link_type=ETHERNET, snapshot=0, resolution=6):
        return self.add(1, "HHIHHB3xI", link_type, 0, snapshot, 9, 1, resolution, 0)

    def frames(self, frames, interface=0, time=0):
        for data in frames:
            self.add(6, "5I", interface, *divmod(time, 1 << 32), len(data), len(data), tail=data)
        return self


def pcapng(frames):
    return Section().interface().frames(frames).data


def test_a_hosts_pcapng_is_padded_and_its_long_frames_are_counted(model, home):
    short, longest, too_long = frame(42), frame(1518), frame(1519)
    name = "-a, 'b' $(c) é.pcapng"
    (home / name).write_bytes(pcapng([short, too_long, longest, frame(30000), short[:5]]))
    expected = [short.ljust(60, b"\0"), longest, short[:5].ljust(60, b"\0")]
    report, printed = model(f"--wire=pcap:{name},out, too").replay(home / "out, too", expected)
    assert read_capture(home / "out, too") == expected
    assert nonzero(report["drops"]) == {"over_mtu": 2}
    assert "3 frames delivered, 2 dropped (2 over_mtu)" in printed


def test_a_gzipped_pcapng_of_several_interfaces_and_sections_keeps_frames_and_pace(model, home):
    frames = [frame(61 + number, number) for number in range(6)]
    first = Section().interface(LOOPBACK).interface(snapshot=65535).interface(resolution=9)
    first.frames(frames[:1], 1, time=10**6).frames([bytes(30)] * 2, 0)
    first.frames(frames[1:3], 2, time=1250 * 10**6).add(5, "3I", 0, 0, 0)
    second = Section(">").interface(resolution=0x80 + 10).frames(frames[3:4], time=1536)
    second.add(2, "HH4I", 0, 7, 0, 1536, 65, 65, tail=frames[4]).add(3, "I", 66, tail=frames[5])
    (home / "in").write_bytes(gzip.compress(first.data) + gzip.compress(second.data))
    result = model("--wire", "pcap:in,out", "--paced", "--capture", "all").drain()
    assert result.status == 0 and read_capture(home / "out") == frames
    assert result.report["replay"] == {"frames": 6, "left": 0, "skipped": 2}
    assert "6 frames delivered, 0 dropped; 2 skipped, as not Ethernet" in result.stderr
    printed = subprocess.check_output(["tcpdump", "-ttnr", home / "all"], stderr=subprocess.DEVNULL)
    times = [float(line.split()[0]) for line in printed.splitlines()]
    assert len(times) == 12 and 0.45 < times[-1] - times[0] < 30


def test_a_gzipped_capture_comes_through_a_pipe_and_is_repeated_at_its_pace(model, home):
    frames = [frame(60, number) for number in range(4)]
    packed = gzip.compress(write_capture(home / "plain", frames, gap=100_000).read_bytes())
    os.mkfifo(home / "in")
    (home / "in.gz").write_bytes(packed)
    with background(["sh", "-c", "cat in.gz >in"], cwd=home):
        result = model("--wire", "pcap:in,out", "--paced", "--repeat", 3).drain()
    assert result.status == 0 and read_capture(home / "out") == frames * 3
    assert seconds_spanned(home / "out") > 0.6  # It is 1.1, less any delay of the first frame.


def test_frames_a_little_out_of_order_do_not_lengthen_a_paced_replay(model, home):
    """Counting each step forward again would take 200 s."""
    section = Section().interface().interface()
    frames = [frame(60, number) for number in range(400)]
    for number, data in enumerate(frames):
        section.frames([data], number % 2, time=10**6 * (number % 2) + number)
    (home / "in").write_bytes(section.data)
    result = model("--wire", "pcap:in,out", "--paced").drain("--rxd=1024", "--txd=1024")
    assert result.status == 0 and read_capture(home / "out") == frames
    assert 0.4 < seconds_spanned(home / "out") < 30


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
    (lambda whole: whole[:10], "give a whole pcap or pcapng"),
    (lambda whole: b"", "give a whole pcap or pcapng"),
    (lambda whole: b"\n0000  ff ff ff ff ff ff\n", "unknown file format"),
    (lambda whole: gzip.compress(whole)[:-4], "unexpected end of file"),
    (lambda whole: gzip.compress(whole)[:-8] + bytes(8), "incorrect data check"),
    (lambda whole: Section().interface(COOKED).frames([bytes(60)]).data, "v1, not Ethernet"),
    (lambda whole: Section().frames([bytes(60)]).data, "its interface is not described"),
    (lambda whole: pcapng([frame(60)])[:-10], "frame 1: truncated"),
    (snapped, "frame 1 is truncated to 100 of its 1000 bytes"),
    (lambda whole: whole[:20] + struct.pack("<I", 113) + whole[24:], "cooked v1, not Ethernet"),
], ids=["cut", "cut-header", "empty", "text", "cut-gzip", "spoiled-gzip", "cooked-pcapng",
        "no-interface", "cut-pcapng", "snapped", "cooked"])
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
    assert read_capture(home / "out") == [] and result.status == 0
    assert model("--wire", "pcap:in,out", "--until-drained").run(["true"]).status == 1


def test_an_empty_capture_is_no_test(model, home):
    write_capture(home / "in", [])
    result = model("--wire", "pcap:in", "--until-drained").run(["true"])
    assert result.status == 1 and "holds no frame" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_nothing_stays_after_a_signal_while_the_capture_is_read(model, home, tmp_path, number):
    os.mkfifo(home / "in")
    command = model("--wire", "pcap:in,out").command(["touch", "ran"], tmp_path / "report")
    with (background(command, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)) as process,
          open(home / "in", "wb", buffering=0) as pipe):
        pipe.write(pcapng([frame(1000)] * 200))  # This is more than a pipe holds.
        process.send_signal(number)
        pipe.close()
        assert process.wait(TIMEOUT) == 128 + number
    assert [path.name for path in home.iterdir()] == ["in"]


def on_small_disk(directory, size, *options, as_tmpdir):
    """A model that sees a file system of this size at the directory."""
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode != 0:
        pytest.skip("needs the right to make a mount namespace")
    script = f'mount -t tmpfs -o size={size} small "$0" && {"TMPDIR=$0" * as_tmpdir} exec "$@"'
    return Model(["unshare", "--mount", "sh", "-c", script, directory, MLXQ], *options)


def test_a_tmpdir_that_is_full_from_the_start_is_named(home):
    result = on_small_disk(home, "64k", as_tmpdir=True).run(["true"])
    assert result.status == 1 and "No space left on device; set TMPDIR" in result.stderr


def test_a_tmpdir_that_fills_fails_the_run(home, tmp_path):
    model = on_small_disk(home, "8m", f"--wire=pcap:,{tmp_path}/out", as_tmpdir=True)
    result = model.run(["sh", "-c", 'cat /dev/zero >"$TMPDIR/filler"; exec "$@"', "sh",
                        *endless_testpmd("cx5", "--forward-mode=txonly")])
    assert result.status == 1 and result.report["frames"]["sent"] > 0
    assert f"lost on their way to {tmp_path}/out, through TMPDIR: No space" in result.stderr


def test_a_full_disk_fails_the_run_and_leaves_room_for_the_report(home):
    script = f'"$@"; status=$?; cat {home}/report; exit $status'
    model = on_small_disk(home, "128k", "--wire=gen", f"--capture={home}/all", as_tmpdir=False)
    words = model.command(endless_testpmd("cx5"), home / "report")
    words[words.index(str(MLXQ)):words.index(str(MLXQ))] = ["sh", "-c", script, "sh"]
    result = subprocess.run(words, capture_output=True, text=True, timeout=TIMEOUT)
    assert result.returncode == 1 and f"cannot write {home}/all: No space" in result.stderr
    assert '"objects_left": {' in result.stdout
