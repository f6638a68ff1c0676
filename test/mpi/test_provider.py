"""The provider's settings, its choice of a device, and libfabric's API."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from mpi.harness import MPIRUN, SEMANTICS, check_nothing_left, environment
from support import hugepages
from support.build import BUILD, MLXQ, ROOT, TIMEOUT, skip_if_sanitized
from support.sim import Sim

FABRIC_TEST = BUILD / "test/mpi/fabric_test"
ONE_CASE = [FABRIC_TEST, "--gtest_filter=*MatchedApart"]


def fi_info(*options, network=Sim(ports=2), **settings):
    words = network.command(["fi_info", *options])
    return subprocess.run(words, env={**os.environ, **environment(**settings)}, text=True,
                          capture_output=True, errors="replace", timeout=TIMEOUT)


def test_the_api_keeps_its_promises_on_a_second_port():
    result = Sim("cx3", ports=2).run([FABRIC_TEST, "--gtest_filter=-Unplugged.*:Sockets.*"],
                                     env=environment(device="sim1"))

    assert result.status == 0, result.stdout + result.stderr
    check_nothing_left(result)


@pytest.mark.parametrize("card", ["cx3", "cx5"])
def test_socket_addresses_find_their_endpoints(card):
    result = Sim(card, ports=2, wire="pair").run([FABRIC_TEST, "--gtest_filter=Sockets.*"],
                                                 env=environment(timeout_ms=3000))

    assert result.status == 0 and "PASSED  ] 5" in result.stdout, result.stdout + result.stderr
    assert "mlxq: no endpoint answers at 198.18." in result.stderr
    assert set(result.report["objects_left"]) <= {"context"}  # As in check_nothing_left.


@pytest.mark.parametrize("mtu, megabytes", [(9000, 96), (4200, 90), (1500, 250)])
def test_every_endpoint_that_is_advertised_opens(mtu, megabytes):
    result = Sim(mtu=mtu).run([FABRIC_TEST, "--gtest_filter=*Advertised*"],
                              env=environment(memory_mb=megabytes))

    assert result.status == 0 and "PASSED  ] 1" in result.stdout, result.stdout + result.stderr


def test_a_port_with_no_link_is_named_at_once():
    """The time-out is longer than the test waits."""
    result = Sim(faults=("link-down",)).run([FABRIC_TEST, "--gtest_filter=Unplugged.*"],
                                            env=environment(timeout_ms=3_600_000))

    assert result.status == 0, result.stdout + result.stderr
    assert result.stderr.count("mlxq: sim0 has no link") == 1


def test_fi_info_and_the_manual_list_the_same_settings():
    listed = set(re.findall(r"FI_MLXQ_\w+", fi_info("-e").stdout))

    assert {"FI_MLXQ_DEVICE", "FI_MLXQ_CRC"} <= listed
    assert listed == set(re.findall(r"FI_MLXQ_\w+", (ROOT / "doc/mpi.md").read_text()))


@pytest.mark.parametrize("options, how, interface", [
    ((), {}, "sim0"),
    ((), {"network": Sim(ports=2, faults=("link-down,port=0",))}, "sim1"),
    ((), {"device": " 3B:00.1,path=verbs\r"}, "sim1"),
    (("-d", "sim1"), {"network": Sim("cx3", ports=2)}, "sim1")])
def test_one_device_is_offered(options, how, interface):
    listing = fi_info("-p", "mlxq", *options, **how).stdout

    assert re.findall(r"domain: (\S+)", listing) == [interface]


@pytest.mark.parametrize("how, message", [
    ({"device": "eth9"}, "no device 'eth9'; the ConnectX ports are sim0 (0000:3b:00.0), sim1"),
    ({"network": Sim(ports=2, faults=("vfio",))}, "there is no ConnectX Ethernet port here"),
    ({"timeout_ms": "10s"}, "FI_MLXQ_TIMEOUT_MS=10s: give a whole number from 16 to 86400000"),
    ({"timeout_ms": "100", "background_ms": "51"}, "FI_MLXQ_BACKGROUND_MS=51: give at most 50"),
    ({"mtu": "100"}, "FI_MLXQ_MTU=100: give at least 354"),
    ({"crc": "maybe"}, "FI_MLXQ_CRC=maybe: give yes or no"),
    ({"address": "10.0.0.1/24"}, "FI_MLXQ_ADDRESS=10.0.0.1/24: give an IPv4 address"),
    ({"eal_args": '--vdev "net_null0'}, "give a closing quote")])
def test_what_cannot_work_gets_one_line(how, message):
    result = fi_info("-p", "mlxq", **how)

    assert result.returncode != 0
    assert (result.stderr.count("mlxq: "), message in result.stderr) == (1, True), result.stderr


def test_a_program_that_did_not_ask_for_mlxq_hears_nothing_of_it():
    result = fi_info(network=Sim(ports=2, faults=("vfio",)))

    assert "mlxq" not in result.stdout + result.stderr


@pytest.mark.parametrize("settings, message", [
    ({"eal_args": "--no-such-option"}, "EAL did not start"),
    ({"eal_args": "stray"}, "'stray' is not an option of EAL"),
    ({"device": "sim0,pol_batch=1"}, "cannot open sim0,pol_batch=1"),
    ({"mtu": 9000}, "has an MTU of 1500, not 9000")])
def test_an_endpoint_that_cannot_open_says_why_on_stderr(settings, message):
    result = Sim().run(ONE_CASE, env=environment(**settings))

    assert result.status == 1 and message in result.stderr
    assert "EAL" not in result.stdout
    check_nothing_left(result)


def test_a_mistyped_name_gets_a_warning():
    result = Sim().run(ONE_CASE, env=environment(crc32="yes", crc="no"))

    assert result.status == 0
    assert re.findall(r"mlxq: (\S+) is no setting", result.stderr) == ["FI_MLXQ_CRC32"]


def test_settings_reach_the_endpoint():
    result = Sim().run(ONE_CASE, env=environment(address="192.0.2.7", counters="ON"))

    assert result.status == 0
    assert len(re.findall(r"counters of \S+:192\.0\.2\.7:.* frames_sent=[1-9]", result.stderr)) == 2


def test_both_ends_of_a_memif_may_close_at_once():
    """The race is narrow: most runs of this length find it, and EAL then names a double free."""
    result = subprocess.run([BUILD / "test/mpi/memif-closing", "500"], capture_output=True,
                            env={**os.environ, **environment(background_ms=0)}, text=True,
                            timeout=3 * TIMEOUT)

    assert result.returncode == 0, result.stderr[-2000:]
    assert "Invalid memory" not in result.stderr


@pytest.mark.xdist_group("hugepages")
def test_eal_can_use_hugepages():
    if reason := hugepages.why_not():
        pytest.skip(reason)
    result = Sim().run(ONE_CASE, env=environment(hugepages=1, eal_args="--log-level=lib.eal:debug"))

    assert result.status == 0 and "Heap on socket 0 was expanded" in result.stderr


def test_an_ordinary_user_runs_it_from_below_a_world_writable_directory():
    skip_if_sanitized("the copy lacks the sanitizer's settings")
    with tempfile.TemporaryDirectory(prefix="mlxq 'a' $b ") as name:
        copy = Path(name)
        copy.chmod(0o777)
        for file in (MLXQ, SEMANTICS, *BUILD.glob("lib/[sf]*/*.so"),
                     *BUILD.glob("drivers/net/mlxq/*.so")):
            (copy / file.relative_to(BUILD)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy / file.relative_to(BUILD), follow_symlinks=False)
        demote = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        result = subprocess.run(
            [*(demote if os.geteuid() == 0 else []), "./mlxq", "sim", "--wire", "switch", "--",
             *MPIRUN, "--timeout", str(TIMEOUT), "-n", "2", SEMANTICS.relative_to(BUILD), "probe"],
            cwd=copy, capture_output=True, text=True, timeout=2 * TIMEOUT,
            env={"PATH": os.environ["PATH"], "HOME": name, "XDG_RUNTIME_DIR": name,
                 "FI_PROVIDER_PATH": str(copy / "lib/fabric")})

    assert (result.returncode, result.stdout, result.stderr) == (0, "probe: ok\n", "")
