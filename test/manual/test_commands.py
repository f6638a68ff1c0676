"""The commands that the README shows, taken from its code blocks."""

import os
import re
import shlex
import shutil
import subprocess

import pytest

from support.build import BUILD, ROOT, TIMEOUT
from support.console import Console
from support.sim import Sim
from support.testpmd import Testpmd

# These build or install, and check runs this test, so they are only asked for their help.
# test/demo and test/mpi run the demos' work, and buildtools/check-install that of the packages.
SCRIPTS = ("buildtools/build", "buildtools/check", "buildtools/demo", "buildtools/package")
INSTALL = "sudo apt install "


def commands_of(page):
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    lines = re.sub(r"\\\n\s*", "", "".join(blocks)).splitlines()
    return [command for line in lines if (command := re.sub(r"(^|\s+)#.*", "", line))]


COMMANDS = commands_of("README.md")


class Shell:
    """Runs a line in a checkout. One with sudo is for a real card, and gets the model's."""

    def __init__(self, directory):
        (directory / "build").symlink_to(BUILD)
        self._directory = directory

    def command(self, line, _report=None):
        start = ["env", "--chdir", str(self._directory), f"RUNTIME_DIRECTORY={self._directory}"]
        if not line.startswith("sudo "):
            return [*start, "sh", "-c", line]
        line = re.sub(r"enp59s0f(\d)", r"sim\1", line.removeprefix("sudo "))
        # Such a machine has hugepages, which this one may lack.
        line = line.replace("dpdk-testpmd", "dpdk-testpmd --no-huge -m 1024")
        line = line.replace("selftest", "selftest --case cable")  # test/selftest runs them all.
        card = Sim(ports=2, wire="gen" if "testpmd" in line else "pair")
        return [*start, *card.command(["sh", "-c", line])]


class ShownTestpmd(Testpmd):
    def __init__(self, shell, line):
        Console.__init__(self, shell, line)


def check_script(line):
    script, *arguments = shlex.split(line)
    usage = subprocess.run([ROOT / script, "--help"], capture_output=True, text=True, check=True,
                           timeout=TIMEOUT).stdout.splitlines()[0]
    assert usage.startswith("Usage: " + script)
    assert set(arguments) <= set(re.findall(r"[-\w]+", usage.removeprefix("Usage: " + script)))


def check_install(line, directory):
    """apt is given what buildtools/package makes. Debian's own tools are stood in for."""
    checkout, tools = directory / "checkout", directory / "tools"
    shutil.copytree(ROOT / "buildtools", checkout / "buildtools")
    for entry in ROOT.iterdir():
        if not entry.name.startswith(("build", ".")):
            (checkout / entry.name).symlink_to(entry)
    tools.mkdir()
    for tool, body in {checkout / "buildtools/install-packages": "", tools / "dpkg-query": "",
                       tools / "dpkg-buildpackage": "echo a >../a_1.deb; echo b >../b_1.deb",
                       tools / "sudo": 'shift 2; cat -- "$@"'}.items():
        tool.write_text(f"#!/bin/sh\n{body}\n")
        tool.chmod(0o755)
    result = subprocess.run(["sh", "-c", f"buildtools/package >&2 && {line}"], cwd=checkout,
                            env={**os.environ, "PATH": f"{tools}:{os.environ['PATH']}"},
                            capture_output=True, text=True, timeout=TIMEOUT)
    assert result.stdout.split() == ["a", "b"], result.stderr


def check_testpmd(shell, line):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("testpmd needs two processors by default")
    with ShownTestpmd(shell, line) as testpmd:
        testpmd.command("start")
        testpmd.wait_for("TX-packets", 1000)
        assert "Burst mode: direct" in testpmd.command("show rxq info 0 0")
        testpmd.quit()


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_of_the_manual_works(line, short_path):
    if line.startswith(SCRIPTS):
        check_script(line)
    elif line.startswith(INSTALL):
        check_install(line, short_path)
    elif "dpdk-testpmd" in line:
        check_testpmd(Shell(short_path), line)
    else:
        result = subprocess.run(Shell(short_path).command(line), capture_output=True, text=True,
                                timeout=5 * TIMEOUT)
        assert result.returncode == 0 and result.stdout, result.stdout + result.stderr


def test_the_readme_still_shows_the_main_commands():
    for word in ("buildtools/demo", "buildtools/check", "mlxq sim", "mlxq doctor", "mlxq selftest"):
        assert any(word in line for line in COMMANDS), word
