"""Runs a command under `mlxq sim`."""

import contextlib
import dataclasses
import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from .build import MLXQ, TIMEOUT

CARDS = ("cx3", "cx4", "cx5", "cx6")


def scratch_directory():
    """A TMPDIR for the model, in memory if there is room.

    The model replaces a sysfs counter's file when it changes, and on ext4 that waits for the disk.
    """
    roomy = os.access("/dev/shm", os.W_OK) and shutil.disk_usage("/dev/shm").free > 1 << 30
    return tempfile.TemporaryDirectory(dir="/dev/shm" if roomy else None)


def pci_address(function=0):
    return f"0000:3b:00.{function}"


def mac_address(port=0):
    return f"02:00:00:00:00:{port + 1:02x}"


@dataclasses.dataclass(frozen=True)
class Sim:
    """The options of `mlxq sim`. None leaves one at its default."""

    card: str = "cx5"
    ports: int | None = None
    wire: str | None = None
    stepped: bool = False
    compress: int | None = None
    seed: int | None = None
    pci_id: str | None = None
    cqe_size: int | None = None
    mtu: int | None = None
    check_doorbells: bool = False
    per_host: int | None = None
    loss: float | None = None
    reorder: float | None = None
    faults: tuple[str, ...] = ()

    def command(self, program, report=None):
        """The argument list that runs the argument list `program` on this card."""
        words = [MLXQ, "sim"]
        for name, value in {**dataclasses.asdict(self), "report": report}.items():
            option = "--" + name.replace("_", "-")
            if name == "faults":
                words += [f"--fault={fault}" for fault in value]
            elif value is True:
                words.append(option)
            elif value is not None and value is not False:
                words += [option, value]
        return [str(word) for word in (*words, "--", *program)]

    def run(self, program, stdin="", env=None, timeout=TIMEOUT):
        """Runs `program` to its end. `env` adds to the environment."""
        with tempfile.TemporaryDirectory() as scratch:
            report = Path(scratch, "report.json")
            process = subprocess.Popen(
                self.command(program, report), env={**os.environ, **(env or {})},
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                text=True, errors="replace", start_new_session=True)
            try:
                stdout, stderr = process.communicate(stdin, timeout)
            except BaseException:
                kill_session(process.pid)
                process.wait()
                raise
            return Result(process.returncode, stdout, stderr, read_report(report))


@dataclasses.dataclass(frozen=True)
class Result:
    status: int
    stdout: str
    stderr: str
    report: dict | None


def read_report(path):
    """The model's report, or None if the run ended before it wrote one."""
    text = path.read_text() if path.exists() else ""
    return json.loads(text) if text else None


def kill_session(leader):
    """Ends a process that was started in a session of its own, with its children."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)
