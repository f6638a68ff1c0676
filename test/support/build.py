"""Where the checkout and its build lie."""

import functools
import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("MLXQ_BUILD", ROOT / "build")).resolve()
MLXQ = BUILD / "mlxq"

# Seconds. Only a hang reaches it, so it is generous enough for a loaded machine.
TIMEOUT = 60


@functools.cache
def plugin():
    """The path of the driver for EAL's -d. MLXQ_PLUGIN names another build's."""
    if other := os.environ.get("MLXQ_PLUGIN"):
        return other
    printed = subprocess.check_output([MLXQ, "plugin"], text=True, timeout=TIMEOUT)
    return printed.removesuffix("\n")


@functools.cache
def dpdk_version():
    return subprocess.check_output(["pkg-config", "--modversion", "libdpdk"], text=True).strip()


def is_arm64():
    """Of the build, which under buildtools/in-arm64 is not for this machine."""
    with MLXQ.open("rb") as program:
        return int.from_bytes(program.read(20)[18:], "little") == 183  # e_machine: EM_AARCH64


def sanitizers():
    listing = BUILD / "meson-info/intro-buildoptions.json"
    if not listing.exists():  # BUILD is an installation's bin directory.
        return "none"
    options = json.loads(listing.read_bytes())
    return next(option["value"] for option in options if option["name"] == "b_sanitize")


def skip_if_sanitized(reason="valgrind cannot run a sanitized program"):
    if sanitizers() != "none":
        pytest.skip(reason)
