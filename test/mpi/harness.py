"""Runs programs on the provider, over the model's switch."""

import contextlib
import os
import re
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.build import BUILD, TIMEOUT
from support.sim import Sim, kill_session, read_report

SEMANTICS = BUILD / "test/mpi/mpi-semantics"
# As a variable, since Open MPI 5 refuses the option and on one host needs no network.
LAUNCH = "env OMPI_MCA_oob_tcp_if_include=lo mpirun --allow-run-as-root --oversubscribe".split()
MTL = "--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include mlxq".split()
BTL = ("--mca pml ob1 --mca btl ofi,self --mca btl_ofi_mode 2 "
       "--mca opal_common_ofi_provider_include mlxq --mca osc rdma").split()
MPIRUN = [*LAUNCH, *MTL]

# The cases of mpi-semantics that every MPI passes.
MESSAGES = "ordering wildcards synchronous probe cancel truncation unexpected"
WINDOWS = "fence lock atomics strided dynamic"

# The tests choose their own settings, whatever the user's shell holds.
for inherited in [name for name in os.environ if name.startswith("FI_")]:
    del os.environ[inherited]

# buildtools/mpi-sweep sets this, to try every network with other seeds.
SWEEP = os.environ.get("MLXQ_MPI_SEED")
BAD_WIRE = {"wire": "switch", "loss": 1, "reorder": 1, "faults": ("corrupt,after=10,every=101",)}
NETWORKS = {
    "cx5": Sim("cx5", wire="switch"),
    "cx5-lossy": Sim("cx5", **BAD_WIRE, seed=int(SWEEP or 1)),
    "cx5-shared": Sim("cx5", wire="switch", per_host=2, compress=8, mtu=9000),
    "cx3": Sim("cx3", wire="switch"),
    "cx3-lossy": Sim("cx3", **BAD_WIRE, mtu=9000, seed=int(SWEEP or 2)),
    "cx3-shared-lossy": Sim("cx3", **BAD_WIRE, per_host=2, seed=int(SWEEP or 3)),
}


def on(*names):
    names = list(NETWORKS) if SWEEP else names
    return pytest.mark.parametrize("network", [NETWORKS[name] for name in names], ids=names)


def environment(**settings):
    """Through /proc, since FI_PROVIDER_PATH cannot hold a colon and the checkout's path may."""
    return {"FI_PROVIDER_PATH": f"/proc/{os.getpid()}/fd/{PROVIDERS}",
            "LSAN_OPTIONS": "detect_leaks=0",  # Open MPI and libfabric leak.
            **{f"FI_MLXQ_{name.upper()}": str(value) for name, value in settings.items()}}


PROVIDERS = os.open(BUILD / "lib/fabric", os.O_RDONLY)


def suite(name):
    """Where buildtools/mpi-suites has put another project's programs."""
    if "MLXQ_MPI_SUITES" not in os.environ:
        pytest.skip("buildtools/mpi-suites runs these", allow_module_level=True)
    return Path(os.environ["MLXQ_MPI_SUITES"], name)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    return re.search(rf":{port:04X} 0+:0000 0A", Path("/proc/net/tcp").read_text())


def mpirun(network, *words, ranks=4, through=MTL, **settings):
    return network.run([*LAUNCH, *through, "--timeout", 2 * TIMEOUT, "-n", ranks, *words],
                       env=environment(**settings), timeout=3 * TIMEOUT)


def check_run(network, result, ranks=4):
    """It ended well, and used the network as that was set up."""
    assert result.status == 0, result.stdout[-2000:] + result.stderr
    assert "mlxq:" not in result.stderr
    counts = result.report["switch"]
    assert (counts["processes"], counts["hosts"]) == (ranks, ranks // (network.per_host or 1))
    assert counts["own_port"] == counts["flooded"] == 0
    assert (counts["forwarded"] > 0) == (counts["hosts"] > 1)
    if counts["forwarded"] > 3000:
        assert (counts["lost"] > 0) == (counts["reordered"] > 0) == bool(network.loss)
    check_nothing_left(result, ranks)


def check_nothing_left(result, processes=1):
    """libfabric's own verbs provider opens the card in each process, and never closes it."""
    assert result.report["objects_left"] in ({}, {"context": processes})


class OpenRun:
    """A run of the model that a test starts its own processes in, with `variables`."""

    SCRIPT = 'printf "%s\\n" "$LD_PRELOAD" "$MLXQ_SIM_DIRECTORY" "$ASAN_OPTIONS"; exec cat'

    def __init__(self, network):
        self._stack = contextlib.ExitStack()
        self._report = Path(self._stack.enter_context(tempfile.TemporaryDirectory()), "report")
        self.variables = {}
        self._sim = self.start(network.command(["sh", "-c", self.SCRIPT], self._report))
        self.variables = {name: self._sim.stdout.readline().removesuffix("\n")
                          for name in ("LD_PRELOAD", "MLXQ_SIM_DIRECTORY", "ASAN_OPTIONS")}

    def start(self, command, env=None):
        process = self._stack.enter_context(subprocess.Popen(
            command, env={**os.environ, **self.variables, **(env or {})}, text=True,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True))
        self.at_end(lambda: process.poll() is None and kill_session(process.pid))
        return process

    def at_end(self, action):
        self._stack.callback(action)

    def finish(self):
        """Returns the report."""
        self._sim.communicate(timeout=TIMEOUT)
        assert self._sim.returncode == 0
        return read_report(self._report)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()
