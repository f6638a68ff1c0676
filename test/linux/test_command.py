"""`mlxq sim --kernel linux` as a command. Each test that gets past the options boots a guest."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pexpect
import pytest
from scapy.utils import RawPcapReader, RawPcapWriter

from support.build import plugin
from support.console import wait_until
from support.ethdev.frames import mixed, noise, numbered
from support.guest import TIMEOUT, assert_clean, linux, needs_guest

pytestmark = needs_guest


def run(command, **options):
    return subprocess.run(command, capture_output=True, timeout=TIMEOUT, **options)


def descendants(pid):
    found = subprocess.run(["ps", "-o", "pid=", "--ppid", str(pid)], capture_output=True, text=True)
    return [each for child in map(int, found.stdout.split())
            for each in (child, *descendants(child))]


@pytest.mark.parametrize("option, complaint", [
    ("--card=cx5", "--card is not for --kernel linux"),
    ("--seed=1", "--seed is not for"),
    ("--mtu=1500", "--mtu is not for"),
    ("--stepped", "--stepped is not for"),
    ("--check-doorbells", "--check-doorbells is not for"),
    ("--wire=switch", "--wire switch joins processes"),
    ("--fault=no-uverbs", "--fault no-uverbs: --kernel linux takes only the faults of a card"),
    ("--until-drained", "needs input that ends"),
])
def test_what_a_guest_cannot_have_is_refused_by_name(option, complaint):
    result = run([*linux(option), "true"], text=True)
    assert result.returncode == 2 and complaint in result.stderr


@pytest.mark.parametrize("kernel, status, complaint", [
    ("Linux 6", 2, "use preload, linux, linux:SUITE or linux:DIRECTORY"),
    ("linux:/no/such place", 1, "no such directory"),
    ("linux:.", 1, "unpack a kernel package there"),
])
def test_a_wrong_kernel_is_named(kernel, status, complaint, tmp_path):
    result = run([*linux(kernel=kernel), "true"], text=True, cwd=tmp_path)
    assert result.returncode == status and complaint in result.stderr


def test_the_command_runs_as_if_on_the_host(tmp_path):
    work = tmp_path / "a, $b 'c' é\n"
    work.mkdir()
    (tmp_path / "outside").write_text("seen\n")
    data = noise(300_000)
    script = """
        exec 3>result
        printf '%s|' "$(id -u)" "$PWD" "$ODD" "$@" "$(cat ../outside)" >&3
        grep HugePages_Free /proc/meminfo >&3
        ls /sys/class/net >&3
        touch /run/new /tmp/new-in-guest && ! touch /usr/new 2>/dev/null && modprobe veth || exit
        cat; echo complaint >&2
        sleep 1000 &
        exit 7"""
    start = linux("--ports=3", "--report=report.json")
    result = run([*start, "sh", "-c", script, "sh", "", "a b\n"],
                 input=data, cwd=work, env={**os.environ, "ODD": "x=\n'y", "PWD": str(work)})
    assert (result.returncode, result.stdout) == (7, data), result.stderr
    assert result.stderr.endswith(b"complaint\n")
    assert re.fullmatch(re.escape(f"0|{work}|x=\n'y||a b\n|seen|") + r"HugePages_Free: +512\n"
                        r"lo\nsim0\nsim1\nsim2\n", (work / "result").read_text())
    assert not Path("/tmp/new-in-guest").exists()
    assert_clean(json.loads((work / "report.json").read_text()))


def test_a_terminal_is_passed_on_with_its_signals(tmp_path):
    executable, *arguments = linux()
    script = 'test -t 0 && test -t 2 && stty size && read line && echo "<$line>" && exec sleep 1000'
    with pexpect.spawn(executable, [*arguments, "sh", "-c", script], dimensions=(31, 97),
                       cwd=tmp_path, timeout=TIMEOUT) as child:
        child.expect("31 97")
        child.send("typo\x7fe\r")
        child.expect("<type>")
        child.sendintr()
        child.expect(pexpect.EOF)
        assert child.wait() == 128 + signal.SIGINT


def test_a_signal_leaves_time_to_clean_up_even_on_a_card_that_has_failed(tmp_path):
    child = """trap 'sleep 1; for n in 1 2 3; do echo e$n >&2; echo o$n; done; exit' TERM
        echo ready; while :; do sleep 0.1 & wait; done"""
    command = [*linux("--fault=fatal"), "sh", "-c", 'sh -c "$0"; echo unreached', child]
    with subprocess.Popen(["nohup", *command], cwd=tmp_path, text=True, stdin=subprocess.DEVNULL,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as sim:
        assert "ready\n" in iter(sim.stdout.readline, "")
        sim.send_signal(signal.SIGHUP)
        sim.terminate()
        assert sim.stdout.read().split() == ["e1", "o1", "e2", "o2", "e3", "o3"]
    assert sim.returncode == 128 + signal.SIGTERM


def test_a_panic_ends_in_an_error_with_the_console(tmp_path):
    result = run([*linux(), "sh", "-c", "echo c >/proc/sysrq-trigger"], text=True, cwd=tmp_path)
    assert result.returncode == 1
    assert "the guest stopped before COMMAND ended" in result.stderr
    assert "Kernel panic - not syncing: sysrq triggered crash" in result.stderr


def test_a_hang_ends_in_an_error_and_leaves_nothing(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    with subprocess.Popen([*linux(), "sh", "-c", "echo ready; exec sleep 1000"], cwd=tmp_path,
                          env={**os.environ, "MLXQ_GUEST_TIMEOUT": "5", "TMPDIR": scratch},
                          stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                          text=True) as sim:
        assert sim.stdout.readline() == "ready\n"
        runner, qemu = descendants(sim.pid)
        os.kill(qemu, signal.SIGSTOP)
        assert "the guest hangs" in sim.communicate(timeout=TIMEOUT)[1] and sim.returncode == 1
    wait_until(lambda: not any(Path(f"/proc/{pid}").exists() for pid in (runner, qemu)), "the end")
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize("path", ["direct", "verbs"])
def test_a_capture_passes_through_testpmd_byte_for_byte(path, tmp_path):
    """mlx5e has had rules since the boot, and would take the frames if they started the replay."""
    frames = mixed(45) + numbered(2000, (60, 64, 300, 1514))
    with RawPcapWriter(str(tmp_path / "in.pcap"), linktype=1) as writer:
        writer.write(frames)
    result = run([*linux("--wire=pcap:in.pcap,out.pcap", "--compress=16", "--until-drained",
                         "--report=report.json"),
                  "dpdk-testpmd", "-d", plugin(), "-a", f"3b:00.0,path={path}",
                  *(["--no-huge", "-m", "512"] if path == "verbs" else []), "--", "--no-flush-rx",
                  "--no-mlockall", "--total-num-mbufs=4096", "--stats-period=1"],
                 text=True, cwd=tmp_path, stdin=subprocess.DEVNULL)
    assert result.returncode == 0, result.stdout + result.stderr
    assert [data for data, _ in RawPcapReader(str(tmp_path / "out.pcap"))] == frames
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["compressed_groups"] > 0) == (path == "direct")
    assert_clean(report)
