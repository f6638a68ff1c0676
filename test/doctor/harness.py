"""Runs `mlxq doctor` on the model, and then the command that it ends with."""

import dataclasses
import json
import os
import re
import subprocess

import pytest

from support.build import MLXQ, TIMEOUT
from support.console import Console, wait_until

FIRST, SECOND = "0000:3b:00.0", "0000:3b:00.1"
# The model's files, for a test that needs a machine which no fault stages.
SYS = '"$MLXQ_SIM_DIRECTORY"/sys'
NOBODY = ("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups")

needs_root = pytest.mark.skipif(
    os.geteuid() != 0
    or subprocess.run(["unshare", "--mount", "--net", "true"], capture_output=True).returncode != 0,
    reason="needs root, for namespaces and for changing the user")


def with_interface(name, setting):
    """A launcher. The kernel's interface stands in for the model's in routes and addresses."""
    script = (f"PATH=$PATH:/usr/sbin; ip link add {name} up type veth peer name far && "
              f'ip link set far up && ip {setting} dev {name} && exec "$@"')
    return ("unshare", "--net", "sh", "-c", script, "sh")


class Report:
    def __init__(self, result):
        assert result.stdout.startswith("{"), result.stderr
        self.status = result.returncode
        self.json = json.loads(result.stdout)
        self.command = self.json["command"]
        self.works_now = self.json["command_works_now"]
        self.passed = [each["check"] for each in self.json["passed"]]

    def finding(self, check):
        found, = (each for each in self.json["findings"] if each["check"] == check)
        return found

    def summary(self):
        """Leaves out hugepages, which are the real machine's."""
        return [f"{each['severity']} {each['check']}" for each in self.json["findings"]
                if not each["check"].startswith("huge")]


@dataclasses.dataclass(frozen=True)
class Machine:
    """`options` are those of `mlxq sim`, or None for the real machine. `before` is a script."""

    options: str | None = ""
    before: str = ":"
    launcher: tuple = ()
    mlxq: str = str(MLXQ)

    def command(self, program, _report=None):
        sim = [] if self.options is None else [self.mlxq, "sim", *self.options.split(), "--"]
        # The tests themselves may run under sudo.
        script = f'unset SUDO_UID; PATH=$PATH:/usr/sbin; {self.before} && exec "$@"'
        return [str(word) for word in (*self.launcher, *sim, "sh", "-c", script, "sh", *program)]

    def run(self, *program, stdin=""):
        return subprocess.run(self.command(program), input=stdin, capture_output=True, text=True,
                              errors="replace", timeout=TIMEOUT)

    def text(self, *names):
        return self.run(self.mlxq, "doctor", *names).stdout

    def doctor(self, *names):
        return Report(self.run(self.mlxq, "doctor", "--json", *names))

    def driver_lines(self, line):
        """What the driver logs under a testpmd command."""
        stderr = self.run("sh", "-c", line, stdin="quit\n").stderr
        return re.findall(r"^net_mlxq: .*", stderr, re.MULTILINE)

    def forwards(self, line):
        """Runs a testpmd command until port 0 has sent frames. Returns all that it printed."""
        machine = self if self.options is None else dataclasses.replace(
            self, options=self.options + " --wire gen")
        with Console(machine, ["sh", "-c", line]) as testpmd:
            def ask(command):
                testpmd.send(command)
                return testpmd.expect("testpmd> ")

            testpmd.expect("testpmd> ")
            ask("start")
            wait_until(lambda: re.search(r"TX-packets: \d{5}", ask("show port stats 0")), "frames")
            ask("show rxq info 0 0")
            testpmd.send("quit")
            testpmd.finish()
            return testpmd.output
