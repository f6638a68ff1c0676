"""Stock programs, and one of our own, on stock Open MPI and libfabric."""

import dataclasses
import re
import subprocess

import pytest

from mpi.harness import (BTL, MESSAGES, NETWORKS, SEMANTICS, SWEEP, WINDOWS, OpenRun, check_run,
                         environment, free_port, is_listening, mpirun, on)
from support.build import BUILD, ROOT, TIMEOUT
from support.console import wait_until

PYTHON = "/usr/bin/python3"


def check_cases(network, cases, *options, ranks=4, **settings):
    result = mpirun(network, *options, SEMANTICS, *cases.split(), ranks=ranks, **settings)
    check_run(network, result, ranks)
    assert result.stdout == "".join(f"{case}: ok\n" for case in cases.split())


@on("cx5", "cx5-lossy", "cx3-shared-lossy")
def test_point_to_point_and_one_sided_semantics(network):
    cases = MESSAGES + " long-truncation"
    if " 4." in subprocess.check_output(["mpirun", "--version"], text=True):
        check_cases(network, f"{cases} {WINDOWS} shared", "--mca", "osc", "sm,pt2pt")
    else:
        check_cases(network, cases)  # Open MPI 5 has no osc/pt2pt.


@on("cx3-shared-lossy")
def test_btl_ofi_carries_messages_and_windows(network):
    check_cases(network, f"{MESSAGES} {WINDOWS} passive", through=BTL)


@on("cx5-shared", "cx3-lossy")
def test_threads_share_an_endpoint(network):
    check_cases(network, "threads ordering", device="3B:00.0,path=verbs")


@on("cx3-lossy")
def test_a_rank_that_only_computes_is_not_taken_for_dead(network):
    check_cases(network, "computes", ranks=2, timeout_ms=2000)


@on("cx5-shared")
def test_a_killed_rank_becomes_an_error_and_the_others_go_on(network):
    version = subprocess.check_output(["mpirun", "--version"], text=True)
    if " 4." not in version:
        pytest.skip("only Open MPI 4's mpirun is known to leave a job running without a rank")
    result = mpirun(network, "--enable-recovery", SEMANTICS, "killed", timeout_ms=2000)

    assert result.stdout.count("killed: ok\n") == 1, result.stdout + result.stderr
    blamed = re.findall(r"mlxq: (\S+): the peer does not answer", result.stderr)
    assert blamed[:3] == 3 * blamed[:1] != []
    assert "raise FI_MLXQ_TIMEOUT_MS from 2000" in result.stderr


@on("cx3", "cx5-lossy")
def test_netpipe_finds_every_message_intact(network, tmp_path):
    result = mpirun(network, "NPopenmpi", "-i", "-n", 3, "-u", 1 << 20, "-o", tmp_path / "np.out",
                    ranks=2)

    check_run(network, result, ranks=2)
    verdicts = re.findall(r"(\d+) bytes .* Integrity check (\w+)", result.stdout + result.stderr)
    assert {verdict for _, verdict in verdicts} == {"passed"}
    assert int(verdicts[-1][0]) > 1 << 19


@on("cx5-shared", "cx3-lossy")
def test_hpcc_passes_its_own_checks(network, tmp_path):
    ranks = 4 if SWEEP or not network.loss else 2  # Each pair moves about 600 MB.
    lines = ["", "", "HPL.out", 8, 1, 200, 1, 40, 0, 1, ranks // 2, 2, 16.0, 1, 2, 1, 4, 1, 2, 1, 1,
             1, 1, 1, 1, 2, 64, 0, 0, 1, 8, "", 0, 0, 0, 0]  # One problem, of order 200.
    (tmp_path / "hpccinf.txt").write_text("".join(f"{line}\n" for line in lines))
    result = mpirun(network, "--wdir", tmp_path, "-x", "OPENBLAS_NUM_THREADS=1", "hpcc",
                    ranks=ranks)

    check_run(network, result, ranks)
    output = (tmp_path / "hpccoutf.txt").read_text()
    assert {"Success=1", "HPL_N=200", "MPIRandomAccess_Errors=0"} <= set(output.split())
    assert "PASSED" in output and "FAILED" not in output


@on("cx5", "cx3-shared-lossy")
def test_mpi4py_passes_messages_round_a_ring(network):
    result = mpirun(network, PYTHON, "-m", "mpi4py.bench", "ringtest", "-n", 50_000, "-l", 50)

    check_run(network, result)
    assert re.fullmatch(r"time for 50 loops = .* \(4 processes, 50000 bytes\)\n", result.stdout)


OWN_EAL = """
import ctypes, ctypes.util
words = b"own --no-huge --no-shconf --no-pci --no-telemetry -m128 --log-level=error".split()
arguments = (ctypes.c_char_p * len(words))(*words)
assert ctypes.CDLL(ctypes.util.find_library("rte_eal")).rte_eal_init(len(words), arguments) >= 0
from mpi4py.MPI import COMM_WORLD as world
assert world.allreduce(world.rank + 1) == 3
"""


def test_a_program_that_has_started_eal_keeps_it():
    network = NETWORKS["cx5"]
    check_run(network, mpirun(network, PYTHON, "-c", OWN_EAL, ranks=2, eal_args="--unused"), 2)


@pytest.mark.parametrize("mode, network", [("msg", "cx3"), ("tagged", "cx5-lossy")])
def test_fi_pingpong_checks_its_data(mode, network):
    command = ["fi_pingpong", "-p", "mlxq", "-e", "rdm", "-m", mode, "-c", "-I", "10"]
    port = free_port()
    with OpenRun(NETWORKS[network]) as run:
        server = run.start([*command, "-B", str(port)], environment())
        wait_until(lambda: is_listening(port), "the server to listen")
        client = run.start([*command, "-P", str(port), "127.0.0.1"], environment())
        outputs = [each.communicate(timeout=TIMEOUT)[0] for each in (client, server)]

        assert (client.returncode, server.returncode) == (0, 0), outputs
        assert re.search(r"^1m +10 +=10 ", outputs[0], re.MULTILINE)
        assert run.finish()["switch"]["hosts"] == 2


def test_ranks_of_one_host_need_no_wire():
    network = dataclasses.replace(NETWORKS["cx5"], per_host=6)
    check_cases(network, "ordering", ranks=6)


def test_the_demo_gets_the_same_result_with_and_without_loss(tmp_path):
    result = subprocess.run([PYTHON, ROOT / "app/demo/mpi_demo.py", BUILD], capture_output=True,
                            env={**environment(), "PATH": "/usr/bin:/bin", "HOME": str(tmp_path)},
                            text=True, timeout=3 * TIMEOUT)

    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("the result equals one rank's") == 2
    assert [int(lost) > 0 for lost in re.findall(r"it lost (\d+)", result.stdout)] == [False, True]
