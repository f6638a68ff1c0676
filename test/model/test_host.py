"""A card that several programs share, that outlives its command, and that others can reach."""

import json
import os
import shlex
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from model.harness import MAY_LEAK, Model, endless_testpmd, nonzero, read_capture, write_capture
from support.build import MLXQ
from support.console import wait_until
from support.network import inside, needs_taps, output_of
from support.sim import mac_address, read_report


@pytest.fixture
def name():
    return f"a card's {uuid.uuid4()}"


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_terminating_the_card_ends_all_that_a_shell_started(model, home):
    script = ("sleep 100 & echo $!; timeout 100 sh -c 'echo $$; kill $0; exec sleep 100' $PPID; :")
    result = model().run(["bash", "-c", script])
    assert result.status == 143 and len(result.stdout.split()) == 2
    assert not any(map(is_running, result.stdout.split())) and list(home.iterdir()) == []


def test_a_command_that_ignores_its_signal_is_killed(model):
    """Both runs wait out the deadline together."""
    ways = [(model(), ["sh", "-c", "trap '' TERM; kill $PPID; exec sleep 100"]),
            (model("--wire=gen:count=10", "--until-drained"),
             ["sh", "-c", "trap '' INT; \"$@\"; exec sleep 100", "sh", *endless_testpmd("cx5")])]
    with ThreadPoolExecutor() as pool:
        for result in pool.map(lambda way: way[0].run(way[1], timeout=90), ways):
            assert result.status == 137 and "so it is killed" in result.stderr


def test_terminating_a_card_in_the_background_ends_its_daemon(model, home):
    script = "setsid sleep 100 </dev/null >/dev/null 2>&1 & echo $!"
    daemon = output_of(model().command(["sh", "-c", script], home / "report")).strip()
    card, = output_of(["pgrep", "--full", f"{home}/report"]).split()
    os.kill(int(card), 15)
    wait_until(lambda: not is_running(daemon) and not is_running(card), "both to end")


def test_a_report_on_standard_output_keeps_the_log_around_it(home):
    with open(home / "log", "w") as log:
        subprocess.run(["sh", "-c", 'echo before; "$@"; echo after', "sh", MLXQ, "sim", "--report",
                        "/dev/stdout", "--", "echo", "during"], stdout=log, check=True)
    lines = (home / "log").read_text().splitlines()
    assert (lines[:2], lines[-1]) == (["before", "during"], "after")
    assert json.loads("".join(lines[2:-1]))["card"] == "cx5"


def test_the_card_lasts_as_long_as_a_daemon(model, home, name):
    """The daemon first looks for the card after `mlxq sim` has returned."""
    frames = [datagram(7, number) for number in range(50)]
    write_capture(home / "in", frames)
    os.mkfifo(home / "go")
    (home / "go").chmod(0o666)
    daemon = shlex.join(["sh", "-c", 'read word <go; exec "$@"', "sh", *endless_testpmd("cx5")])
    script = f"setsid {daemon} </dev/null >/dev/null 2>&1 & echo $!; exit 5"
    command = model("--wire=pcap:in,out", "--name", name).command(["sh", "-c", script],
                                                                  home / "report")
    printed = output_of(["sh", "-c", '"$@"; echo $?', "sh", *command]).split()
    pid = int(printed[0])
    try:
        assert printed[-1] == "5" and read_report(home / "report")["replay"]["left"] == 50
        (home / "go").write_text("go\n")
        wait_until(lambda: model("--attach", name).run([]).report["frames"]["sent"] == 50, "frames")
    finally:
        os.kill(pid, 15)
    wait_until(lambda: not list(home.glob("mlxq-sim.*")), "the card to go")
    assert read_capture(home / "out") == frames
    assert read_report(home / "report")["replay"]["left"] == 0


def test_another_terminal_reads_counters_and_pulls_the_cable(model, name):
    other = model("--attach", name)
    with model("--wire=gen:count=100", "--name", name).forwarding() as testpmd:
        testpmd.wait_for("TX-packets", 100)
        wait_until(lambda: other.run([]).report["frames"]["sent"] == 100, "the frames to leave")
        shown = other.run(["sh", "-c", "PATH=$PATH:/sbin; ethtool -S sim0; exit 4"], env=MAY_LEAK)
        assert shown.status == 4 and "tx_vport_unicast_packets: 100\n" in shown.stdout

        for option, state in (("--fault", "down"), ("--clear", "up")):
            assert model("--attach", name, option, "link-down").run([]).status == 0
            wait_until(lambda: f"status: {state}" in testpmd.command("show port info 0"), state)

        refused = model("--attach", name, "--fault", "link-down", "--fault", "nonsense").run([])
        assert refused.status == 2 and other.run([]).report["faults"] == {"link-down": 1}
        assert "is running; choose another name" in model("--name", name).run(["true"]).stderr
        testpmd.quit()
    assert "runs no card named" in other.run([]).stderr


def test_the_name_of_a_killed_card_is_free(model, name):
    assert model("--name", name).run(["sh", "-c", "kill -KILL $PPID"]).status == -9
    assert model("--name", name).run(["true"]).status == 0


def datagram(port, number):
    return bytes(Ether(dst=mac_address(), src="02:00:00:00:01:00")
                 / IP(src="198.18.0.9", dst="198.19.0.1", id=number) / UDP(dport=port) / bytes(18))


SEND = """
import socket, sys
wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
wire.bind(("wire", 0))
for line in sys.stdin:
    wire.send(bytes.fromhex(line))
"""


@pytest.mark.parametrize("wire", ["pcap", pytest.param("tap", marks=needs_taps)])
def test_each_program_on_a_port_gets_what_its_rules_name(wire, name, tmp_path):
    frames = [datagram(port, number) for number in range(200) for port in (1000, 2000, 3000)]
    if wire == "pcap":
        card = Model([MLXQ], f"--wire=pcap:{write_capture(tmp_path / 'in', frames)}",
                     "--name", name, "--fault=rx-stall")
    else:
        card = Model(["unshare", "--net", MLXQ], "--wire=tap:wire", "--name", name)
    other = Model([MLXQ], "--attach", name)
    options = ("--flow-isolate-all", "--forward-mode=rxonly", "--rxd=1024")
    with card.testpmd(*options) as first, other.testpmd(*options) as second:
        for testpmd, port in ((first, 1000), (second, 2000)):
            assert "created" in testpmd.command(
                f"flow create 0 ingress pattern eth / ipv4 / udp dst is {port} / end "
                "actions queue index 0 / end")
            testpmd.command("start")
        if wire == "pcap":
            Model([MLXQ], "--attach", name, "--clear", "rx-stall").run([])
        else:
            output_of(inside(first.pid, "ip", "link", "set", "wire", "addrgenmode", "none"))
            output_of(inside(first.pid, "ip", "link", "set", "wire", "up"))
            output_of(inside(first.pid, sys.executable, "-c", SEND),
                      input="\n".join(data.hex() for data in frames))
        for testpmd in (first, second):
            testpmd.wait_for("RX-packets", 200)
        wait_until(lambda: other.run([]).report["frames"]["offered"] == 600, "the last frame")
        assert [each.stats()["RX-packets"] for each in (first, second)] == [200, 200]
        second.quit()
        report = first.quit()
    assert report["frames"]["received"] == 400 and nonzero(report["drops"]) == {"kernel": 200}
