"""MPICH and Open MPI 5, on libfabric 2, with the provider that was built for the system's."""

import dataclasses
import re

import pytest

from mpi.harness import BTL, MESSAGES, MTL, NETWORKS, WINDOWS, environment, suite
from support.build import BUILD, TIMEOUT
from support.sim import Sim

MPICH, OPEN_MPI = suite("mpich"), suite("openmpi")
MPIRUN = [OPEN_MPI / "bin/mpirun", "--allow-run-as-root", "--oversubscribe"]
# Open MPI's UCX components try the software card, and complain that it has no RDMA transports.
QUIET = {"UCX_LOG_LEVEL": "fatal"}

# Each MPI's prefix, launcher and cases. The manual lists the faults for which some are left out.
MPIS = {
    "mpich": (MPICH, ["env", "FI_PROVIDER=mlxq", "MPIR_CVAR_CH4_NETMOD=ofi", "MPIR_CVAR_NOLOCAL=1",
                      MPICH / "bin/mpiexec"],
              f"{MESSAGES} long-truncation threads {WINDOWS} passive"),
    "mtl": (OPEN_MPI, [*MPIRUN, *MTL], f"{MESSAGES} long-truncation threads"),
    "btl": (OPEN_MPI, [*MPIRUN, *BTL], f"{MESSAGES} {WINDOWS} passive"),
}
PLACES = {
    "switch": (NETWORKS["cx5-lossy"], 2),
    "one-port": (dataclasses.replace(NETWORKS["cx5-lossy"], per_host=2), 2),
    "both": (NETWORKS["cx3-shared-lossy"], 4),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("mpi", MPIS)
def test_the_rules_hold_under_loss_reordering_and_corruption(mpi, place):
    prefix, launcher, cases = MPIS[mpi]
    network, ranks = PLACES[place]
    result = network.run([*launcher, "-n", ranks, prefix / "bin/mpi-semantics", *cases.split()],
                         env={**environment(counters="yes"), **QUIET}, timeout=TIMEOUT)

    def total(counter):
        return sum(map(int, re.findall(rf" {counter}=(\d+)", result.stderr)))

    assert result.status == 0, result.stdout + result.stderr
    assert result.stdout == "".join(f"{case}: ok\n" for case in cases.split())
    assert re.findall(r"mlxq: (?!counters).*", result.stderr) == []
    assert total("eager_sends") > 5000
    assert (total("accesses_served") > 400) == ("atomics" in cases)
    switch = result.report["switch"]
    for count in (switch["lost"], switch["reordered"], total("corrupt_frames")):
        assert (count > 0) == (place != "one-port")


def test_the_api_keeps_its_promises_on_libfabric_2():
    result = Sim(ports=2, wire="pair").run(
        ["env", f"LD_LIBRARY_PATH={MPICH / 'lib'}", BUILD / "test/mpi/fabric_test",
         "--gtest_filter=-Unplugged.*"], env=environment())

    assert result.status == 0, result.stdout + result.stderr
