"""Linux hosts in network namespaces of the test's own, on the model's tap wire."""

import contextlib
import json
import subprocess
from pathlib import Path

import pytest

from .build import TIMEOUT

needs_taps = pytest.mark.skipif(
    subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode != 0
    or not Path("/dev/net/tun").exists(),
    reason="needs /dev/net/tun, and the right to make a network namespace")


def inside(pid, *program):
    return ["nsenter", f"--net=/proc/{pid}/ns/net", *map(str, program)]


def output_of(command, **options):
    result = subprocess.run(command, timeout=TIMEOUT, text=True, stdout=subprocess.PIPE,
                            stderr=subprocess.STDOUT, **options)
    assert result.returncode == 0, f"{command}:\n{result.stdout}"
    return result.stdout


@contextlib.contextmanager
def background(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class Host:
    def __init__(self, pid, interface, address):
        self.pid, self.interface, self.address = pid, interface, address

    def run(self, *program):
        return output_of(inside(self.pid, *program))

    def set_mtu(self, mtu):
        self.run("ip", "link", "set", self.interface, "mtu", mtu)

    def pings(self, other, packet_size, seconds=TIMEOUT // 2):
        """Whether three IP packets of this size are answered in time, unfragmented."""
        return subprocess.run(
            inside(self.pid, "ping", "-n", "-c3", "-i0.01", f"-w{seconds}", "-Mdo",
                   f"-s{packet_size - 28}", other.address),
            capture_output=True, timeout=TIMEOUT).returncode == 0

    def iperf(self, server, *options):
        """Runs iperf3 to the other host, and returns its report."""
        with background(inside(server.pid, "iperf3", "--server", "--one-off", "--forceflush"),
                        stdout=subprocess.PIPE, text=True) as process:
            assert any("listening" in line for line in process.stdout)
            report = json.loads(self.run("iperf3", "--json", "--client", server.address, *options))
        assert "error" not in report, report["error"]
        return report

    def checksum_errors(self):
        counters = json.loads(self.run("nstat", "--json", "--zeros", "--ignore", "--noupdate"))
        return sum(count for name, count in counters["kernel"].items() if "CsumErrors" in name)


@contextlib.contextmanager
def host(interface, address, switch):
    """A namespace, into which the interface is moved from that of the process `switch`."""
    with subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; exec cat"],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        output_of(inside(switch, "ip", "link", "set", interface, "netns", holder.pid))
        made = Host(holder.pid, interface, address)
        made.run("ip", "address", "add", f"{address}/24", "dev", interface)
        made.run("ip", "link", "set", interface, "up")
        yield made


@contextlib.contextmanager
def two_hosts(switch):
    """At the ends of `--wire tap:left,right`."""
    with host("left", "192.0.2.1", switch) as left, host("right", "192.0.2.2", switch) as right:
        yield left, right


class InNewNamespace:
    """Stands in for a Sim, and runs it in a network namespace of its own."""

    def __init__(self, sim):
        self._sim = sim

    def command(self, program, report=None):
        return ["unshare", "--net", *self._sim.command(program, report)]
