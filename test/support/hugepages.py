"""A primary process on hugepages, and the secondary processes that join it under the same model."""

import os
import re
import tempfile
from pathlib import Path

from .build import sanitizers
from .target import floating_lcores

PAGES = 100  # Enough for one test; the tests that use them run one at a time.


def mount_point():
    for line in Path("/proc/mounts").read_text().splitlines():
        _, place, kind, options, *_ = line.split()
        if kind == "hugetlbfs" and "pagesize=2M" in options and os.access(place, os.W_OK):
            return place
    return None


def why_not():
    """None if a session can be had."""
    free = int(re.search(r"HugePages_Free: +(\d+)", Path("/proc/meminfo").read_text())[1])
    if free < PAGES or mount_point() is None:
        return f"needs {PAGES} free hugepages of 2 MiB: run under buildtools/with-hugepages"
    return None


class Session:
    """A context manager. Its files are its own, so it disturbs no other DPDK program."""

    def __init__(self):
        self._pages = tempfile.TemporaryDirectory(dir=mount_point())
        self._runtime = tempfile.TemporaryDirectory()
        self._environment = Path(self._runtime.name, "environment")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._pages.cleanup()
        self._runtime.cleanup()

    def eal_args(self, lcores=1):
        # ASan has EAL's usual addresses, and a secondary may not get those that the kernel picks.
        base = ["--base-virtaddr=0x200000000000"] if "address" in sanitizers() else []
        return ["--huge-dir", self._pages.name, "--iova-mode=va", *base,
                *floating_lcores(0, lcores)]

    def primary(self, program):
        """Notes the environment that the model gives the program."""
        return ["env", f"RUNTIME_DIRECTORY={self._runtime.name}",
                "sh", "-c", 'env -0 >"$0" && exec "$@"', self._environment, *program]

    def secondary_eal_args(self, lcore=8):
        return ["--proc-type=secondary", "--no-telemetry", *floating_lcores(lcore, 1)]

    def secondary_env(self):
        entries = self._environment.read_text().split("\0")[:-1]
        return dict(entry.split("=", 1) for entry in entries)
