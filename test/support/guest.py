"""One guest on the real kernel, which serves many tests, as a boot takes seconds."""

import contextlib
import json
import os
import select
import subprocess
import tempfile
from pathlib import Path

import pytest

from .build import MLXQ, ROOT, is_arm64, sanitizers
from .sim import kill_session, pci_address, read_report

# MLXQ_KERNEL=linux:trixie runs the same tests on another kernel.
KERNEL = os.environ.get("MLXQ_KERNEL", "linux")
TIMEOUT = 900  # The first boot fetches packages.

needs_guest = pytest.mark.skipif(is_arm64() or sanitizers() != "none",
                                 reason="the guest runs unsanitized x86-64 programs")


def linux(*options, kernel=KERNEL):
    """The start of a command line, up to COMMAND."""
    return [str(word) for word in (MLXQ, "sim", f"--kernel={kernel}", *options, "--")]


def complaints(log):
    """What the drivers have logged as a warning or worse, and any trace, in `dmesg --decode`."""
    return [line for line in log.splitlines() if "Call Trace" in line or "WARNING" in line
            or ("mlx5" in line or "infiniband" in line)
            and line.split(":")[1].strip() not in ("notice", "info", "debug")]


def assert_clean(report):
    """Once the driver has left, the firmware holds nothing, and has refused nothing."""
    assert report["violations"] == []
    assert report["objects_left"] == {}
    assert [shape for shape in report["shapes"] if "refused" in shape] == []


class Guest:
    """A context manager. The guest has two ports on `pair`, and runs guest_server.py."""

    def __init__(self, plain=False):
        """A `plain` guest leaves port 1 as it is, and cannot use it as a wire."""
        self._scratch = tempfile.TemporaryDirectory()
        self._report = Path(self._scratch.name, "report.json")
        self._log = Path(self._scratch.name, "log")
        self._name = Path(self._scratch.name).name
        command = linux("--wire=pair", "--name", self._name, "--report", self._report)
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [*command, "/usr/bin/python3", "-IS", ROOT / "test/support/guest_server.py",
                 *(() if plain else ["--wire"])],
                cwd=self._scratch.name, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log,
                start_new_session=True)
        self.run("true")
        self.objects_at_start = self.report()["objects_left"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process.poll() is None:
            kill_session(self._process.pid)
        self._process.communicate()
        self._scratch.cleanup()

    def ask(self, *request):
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(request, default=bytes.hex).encode() + b"\n")
            self._process.stdin.flush()
        answered = select.select([self._process.stdout], [], [], TIMEOUT)[0]
        line = answered and self._process.stdout.readline()
        assert line, f"the guest does not answer {request[0]}:\n{self._log.read_text()[-8000:]}"
        return json.loads(line)

    def attempt(self, *words, stdin=""):
        """Runs a program, and returns its status and all that it printed."""
        return self.ask("run", [str(word) for word in words], stdin)

    def run(self, *words, stdin=""):
        status, printed = self.attempt(*words, stdin=stdin)
        assert status == 0, printed
        return printed

    def script(self, text):
        return self.run("sh", "-ec", text)

    def attach(self, *options):
        """Reaches the card from outside."""
        return subprocess.run([MLXQ, "sim", "--attach", self._name, *options], check=True,
                              timeout=TIMEOUT, stdout=subprocess.PIPE).stdout

    def report(self):
        return json.loads(self.attach("--report", "/dev/stdout"))

    def unbind(self):
        self.script(f"echo {pci_address()} >/sys/bus/pci/drivers/mlx5_core/unbind")

    def bind(self):
        """Port 0's driver loads again, and sees the card as the faults now make it."""
        self.script(f"echo {pci_address()} >/sys/bus/pci/drivers/mlx5_core/bind")
        self.bring_up()

    def bring_up(self):
        """Gives port 0's new interface the old one's name."""
        self.script(f'ip link set "$(ls /sys/bus/pci/devices/{pci_address()}/net)" name sim0 up')
        self.ask("await_link", True)
        self.objects_at_start = self.report()["objects_left"]

    def take_complaints(self):
        return complaints(self.run("dmesg", "--decode", "--read-clear"))

    def finish(self):
        """Requires a clean exit, and returns the report."""
        self._process.stdin.close()
        assert self._process.wait(TIMEOUT) == 0, self._log.read_text()[-8000:]
        self._process.stdin = None
        return read_report(self._report)
