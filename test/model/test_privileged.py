"""Secondary processes, which need hugepages, and the tap wire, which needs a namespace."""

import os
import subprocess
import sys

import pytest

from model.harness import Model, read_capture
from support import hugepages
from support.build import MLXQ
from support.console import Console
from support.network import host, inside, needs_taps
from support.target import Target
from support.testpmd import Testpmd

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
needs_hugepages = pytest.mark.skipif(bool(hugepages.why_not()), reason=str(hugepages.why_not()))


@needs_root
@needs_hugepages
@pytest.mark.xdist_group("hugepages")
@pytest.mark.parametrize("card", ["cx3", "cx5"])
def test_stock_secondary_processes_forward_count_and_capture(card, short_path):
    prefix = f"--file-prefix=model{os.getpid()}"
    eal = [prefix, "-a", Target(card, "stock").device()]
    cpus = ",".join(map(str, os.sched_getaffinity(0)))
    queues = ["--rxq=2", "--txq=2", "--num-procs=2", "--total-num-mbufs=4096"]
    # Debian's testpmd and dumpcap would otherwise number their mempool drivers differently.
    launcher = ["env", "LD_PRELOAD=librte_mempool_dpaa.so", f"RUNTIME_DIRECTORY={short_path}",
                "ASAN_OPTIONS=verify_asan_link_order=0:detect_leaks=0", MLXQ]
    name = f"secondaries-{os.getpid()}"
    run = Model(launcher, "--attach", name)
    with Testpmd(Model(launcher, "--wire", "gen", "--name", name, card=card),
                 [*eal, f"--lcores=(0-1)@({cpus})"], [*queues, "--proc-id=0"]) as primary:
        with Testpmd(run, [*eal, f"--lcores=(2-3)@({cpus})", "--proc-type=secondary"],
                     [*queues, "--proc-id=1"]) as secondary:
            secondary.command("start")
            primary.wait_for("TX-packets", 5000)
            secondary.command("stop")
            forwarded = primary.stats()["TX-packets"]
            shown = run.run(["dpdk-proc-info", *eal, "--", "--stats"]).stdout
            assert f"TX-packets: {forwarded} " in shown

        with Console(run, ["dpdk-dumpcap", prefix, "-P", "-w", short_path / "seen"]) as dumpcap:
            dumpcap.expect("Packets captured")
            primary.command("start")
            dumpcap.expect("[1-9]")
            # At its end it frees a ring and a pool that a forwarding core may still be using.
            primary.command("stop")
            dumpcap.interrupt()
            dumpcap.finish()
        assert {len(data) for data in read_capture(short_path / "seen")} == {60}
        assert primary.quit()["frames"]["sent"] > forwarded


SERVER = """
import socket
server = socket.create_server(("192.0.2.1", 7000))
server.settimeout(60)
print(flush=True)
server.accept()[0].sendall(bytes(range(251)) * 4000)
"""
CLIENT = """
import socket
data = socket.create_connection(("192.0.2.1", 7000), 60).makefile("rb").read()
assert data == bytes(range(251)) * 4000
"""


@needs_taps
def test_tcp_passes_between_two_hosts_through_testpmd():
    model = Model(["unshare", "--net", MLXQ], "--wire", "tap:wire", "--ports", 2)
    with (model.forwarding(ports=2) as testpmd,
          host("wire0", "192.0.2.1", testpmd.pid) as first,
          host("wire1", "192.0.2.2", testpmd.pid) as second,
          subprocess.Popen(inside(first.pid, sys.executable, "-c", SERVER),
                           stdout=subprocess.PIPE) as server):
        server.stdout.readline()
        second.run(sys.executable, "-c", CLIENT)
        assert testpmd.quit()["ports"][1]["frames"]["sent"] > 1_004_000 // 1500
