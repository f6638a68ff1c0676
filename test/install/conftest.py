"""An installation to test: the build's, staged in a temporary folder, or a real one, if MLXQ_BUILD
names its bin directory."""

import dataclasses
import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.build import BUILD, MLXQ, TIMEOUT, plugin, skip_if_sanitized
from support.target import unprivileged_eal_args


@dataclasses.dataclass(frozen=True)
class Installation:
    mlxq: Path
    libdir: Path
    pkgconfig: Path
    scratch: Path

    @property
    def prefix(self):
        return self.mlxq.parents[1]

    @property
    def plugin(self):
        return self.libdir / "mlxq/librte_net_mlxq.so"

    def run(self, *words, env=None, status=0, stdin=""):
        """Runs a command far from the checkout, and returns all that it printed."""
        search = os.pathsep.join([str(self.pkgconfig), os.environ.get("PKG_CONFIG_PATH", "")])
        result = subprocess.run(
            words, cwd=self.scratch, env={**os.environ, "PKG_CONFIG_PATH": search, **(env or {})},
            input=stdin, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
            timeout=2 * TIMEOUT, check=False)
        assert result.returncode == status, result.stdout
        return result.stdout

    def pkg_config(self, *words):
        return shlex.split(self.run("pkg-config", *words))

    def on_card(self, program, *options, card="cx5", **how):
        """Runs a DPDK program, whose arguments are EAL's, on a stepped card."""
        # The model has no DevX, which net/mlx5's default flow engine needs.
        device = "3b:00.0" if card == "cx3" else "3b:00.0,dv_flow_en=0"
        return self.run(self.mlxq, "sim", "--stepped", "--card", card, "--", program,
                        *unprivileged_eal_args(1), "--no-telemetry", "-a", device, *options, **how)


def stage(scratch):
    skip_if_sanitized("a sanitized library does not link with a user's program")
    destination = scratch / "it's staged"
    subprocess.run(["meson", "install", "-C", BUILD, "--no-rebuild", "--quiet",
                    "--destdir", destination], check=True, timeout=TIMEOUT)
    pkgconfig = next(destination.rglob("mlxq.pc")).parent
    escaped = re.sub("([ '])", r"\\\1", str(destination))
    for file in pkgconfig.iterdir():
        file.write_text(re.sub(r"(?m)^\w+=(?=/)", lambda name: name[0] + escaped, file.read_text()))
    return Installation(next(destination.rglob("bin/mlxq")), pkgconfig.parent, pkgconfig, scratch)


def find(scratch):
    found = [*BUILD.parent.glob("lib*/pkgconfig/mlxq.pc"),
             *BUILD.parent.glob("lib*/*/pkgconfig/mlxq.pc")]
    return Installation(MLXQ, found[0].parents[1], found[0].parent, scratch)


@pytest.fixture(scope="session")
def installation():
    is_build = (BUILD / "build.ninja").exists()
    # Where EAL accepts a plugin, which /tmp is not.
    trusted = Path(plugin()).parent if is_build else Path.home()
    with tempfile.TemporaryDirectory(dir=trusted) as scratch:
        yield (stage if is_build else find)(Path(scratch))


@pytest.fixture(scope="session")
def build_program(installation):
    """Links forward_one.c with the flags that pkg-config gives for its arguments."""
    source = Path(__file__).with_name("forward_one.c")
    flags = installation.pkg_config("--cflags", "mlxq", "mlxq-sim")
    installation.run("cc", "-c", "-Wall", "-Werror", source, *flags)

    def build(*request):
        program = installation.scratch / "_".join(["forward", *request])
        if not program.exists():
            # gcc's link-time optimiser, which Debian 13's archives call for, trips on a quote.
            installation.run("cc", "-fno-lto", "forward_one.o", "-o", program,
                             *installation.pkg_config("--libs", *request, "mlxq-sim"))
        return program

    return build
