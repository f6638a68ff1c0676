"""Replays a capture through dpdk-testpmd on the software card."""

import json
import os
import re
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from capture import read_frames
from verify import DemoError

# The most that a ConnectX-5's interface takes.
MTU = 9978
STALL_SECONDS = 60


@dataclass
class Outcome:
    output: Path
    burst_mode: str
    mtu: int
    drops: dict[str, int]


class Replay:
    """Its commands run in `scratch`, where it names its own files by relative paths."""

    def __init__(self, mlxq: Path, capture: Path, scratch: Path) -> None:
        self.mlxq = mlxq
        self.scratch = scratch
        self.output = scratch / "out.pcap"
        self.log = scratch / "testpmd.log"
        self.sim = [str(mlxq), "sim", "--card=cx5", "--report=report.json",
                    f"--wire=pcap:{capture.absolute()},{self.output.name}", "--"]

    def check_capture(self) -> None:
        """The card reads the whole capture before it starts a command."""
        self.ask_mlxq([*self.sim, "true"])

    def run(self) -> Outcome:
        with self.log.open("w") as log, subprocess.Popen(
                self.sim + self.testpmd_command(), cwd=self.scratch, text=True,
                stdin=subprocess.PIPE, stdout=log, stderr=log) as testpmd:
            try:
                self.wait_until(testpmd, self.all_sent)
                testpmd.communicate("show port info 0\nshow rxq info 0 0\nquit\n", STALL_SECONDS)
            finally:
                testpmd.terminate()
        if testpmd.returncode != 0:
            raise self.failure("testpmd failed")
        if self.logged(r"Driver name: (\S+)") != "net_mlxq":
            raise self.failure("testpmd ran on another driver than mlxq")
        report = json.loads((self.scratch / "report.json").read_text())
        return Outcome(self.output, self.logged(r"Burst mode: (.*)"),
                       int(self.logged(r"\nMTU: (\d+)")),
                       {cause: count for cause, count in report["drops"].items() if count})

    def testpmd_command(self) -> list[str]:
        plugin = self.ask_mlxq([str(self.mlxq), "plugin"]).removesuffix("\n")
        cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:4]))
        return ["dpdk-testpmd", "-d", plugin, "-a", "0000:3b:00.0,path=direct",
                f"--lcores=(0,1)@({cpus})", "--no-huge", "-m", "256", "--no-shconf",
                "--no-telemetry", "--", "--interactive", "--auto-start", "--no-flush-rx",
                "--no-mlockall", "--forward-mode=io", "--port-topology=loop", "--rxd=1024",
                "--txd=1024", "--total-num-mbufs=4096", f"--max-pkt-len={MTU + 18}",
                "--mbuf-size=10240"]

    def all_sent(self) -> bool:
        if self.logged("No probed ethernet devices"):
            raise self.failure("testpmd found no port")
        delivered = self.logged(r"replay finished: (\d+) frames? delivered")
        return delivered != "" and sum(1 for _ in read_frames(self.output)) >= int(delivered)

    def wait_until(self, testpmd: "subprocess.Popen[str]", done: Callable[[], bool]) -> None:
        """Waits for as long as the output keeps growing."""
        size, grew_at = 0, time.monotonic()
        while not done():
            if self.output.stat().st_size != size:
                size, grew_at = self.output.stat().st_size, time.monotonic()
            elif time.monotonic() - grew_at > STALL_SECONDS:
                raise self.failure("the port stopped forwarding")
            try:
                testpmd.wait(timeout=0.05)
            except subprocess.TimeoutExpired:
                continue
            raise self.failure("testpmd ended early")

    def ask_mlxq(self, command: list[str]) -> str:
        result = subprocess.run(command, cwd=self.scratch, capture_output=True,
                                errors="surrogateescape")
        if result.returncode != 0:
            raise DemoError(re.sub(r"^mlxq( sim)?: ", "", result.stderr.strip()))
        return result.stdout

    def logged(self, pattern: str) -> str:
        found = re.search(pattern, self.log.read_text(errors="replace"))
        return found[1] if found else ""

    def failure(self, what: str) -> DemoError:
        tail = self.log.read_text(errors="replace").splitlines()[-20:]
        return DemoError("\n    ".join([f"{what}; its log ends:", *tail]))
