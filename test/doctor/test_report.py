"""What `mlxq doctor` lists, how devices are named to it, and that it changes nothing."""

import json
import os
import re

import pytest

from doctor.harness import FIRST, SECOND, SYS, Machine
from support.build import MLXQ
from support.console import Console


def test_a_device_is_listed_in_full():
    report = Machine("--card cx6 --mtu 9000").doctor()
    pcie = {"gigatransfers": 16, "width": 16}
    assert report.json["devices"] == [{
        "address": FIRST, "model": "ConnectX-6", "driver": "mlx5_core", "firmware": "20.35.2000",
        "numa_node": 0, "pcie": pcie, "best_pcie": pcie,
        "ports": [{"port": 0, "interface": "sim0", "mac": "02:00:00:00:00:01", "link": "up",
                   "megabits": 200_000, "mtu": 9000, "path": "direct"}]}]
    assert (report.status, report.summary(), report.works_now) == (0, [], True)


def test_the_text_has_the_same_and_ends_with_the_command():
    machine = Machine("--card cx3 --ports 2 --fault link-down,port=0")
    lines, report = machine.text().splitlines(), machine.doctor()
    assert lines[:4] == [
        f"{FIRST}  ConnectX-3 Pro",
        "    kernel driver mlx4_core, firmware 2.42.5000, NUMA node 0, PCIe 8 GT/s x8",
        "    port 0: sim0 02:00:00:00:00:01, link down, MTU 1500, path direct",
        "    port 1: sim1 02:00:00:00:00:02, link up at 40 Gb/s, MTU 1500, path direct"]
    assert report.finding("link")["fix"] in map(str.strip, lines)
    assert lines[-1] == report.command
    assert {"modules", "device-node", "steering", "providers", "net-raw", "net-admin",
            "locked-memory", "plugin"} <= set(report.passed)


def test_what_a_virtual_machine_hides_is_unknown():
    device = f"{SYS}/bus/pci/devices/{FIRST}"
    machine = Machine("--pci-id 1018", f"echo -1 >{device}/numa_node && "
                      f"echo Unknown >{device}/current_link_speed")
    report = machine.doctor()
    machine.forwards(report.command)
    listed, = report.json["devices"]
    assert (listed["model"], listed["numa_node"], listed["pcie"]) == ("ConnectX-5 VF", None, None)
    assert (report.status, report.summary()) == (0, [])


@pytest.mark.parametrize("name", [
    "0000:3b:00.1", "3B:00.1", "00000000:3B:00.1", " 3b:0.1\r", "pci/0000:3b:00.1", "sim1", "sim1:",
    "mlx5_1"])
def test_a_device_is_named_as_people_type_it(name):
    report = Machine("--ports 2 --fault vfio,port=0").doctor(name)
    assert [device["address"] for device in report.json["devices"]] == [SECOND]
    assert (report.status, re.findall(r"-a (\S+)", report.command)) == (0, [SECOND])


@pytest.mark.parametrize("options, names, devices", [
    ("--card cx3", ["sim1"], [f"{FIRST},port=1"]),
    ("--card cx3", ["sim1", "sim0", "3b:00.0"], [FIRST]),
    ("--card cx5", ["sim1", "sim0", "3b:00.1"], [SECOND, FIRST]),
    ("--card cx5 --fault bond", ["simbond"], [FIRST]),
    ("--card cx5 --fault bond", ["sim1"], [FIRST]),
    ("--card cx3 --fault bond", ["sim1"], [FIRST])])
def test_each_named_port_is_in_the_command_once(options, names, devices):
    report = Machine(options + " --ports 2").doctor(*names)
    assert (report.status, re.findall(r"-a (\S+)", report.command)) == (0, devices)


@pytest.mark.parametrize("name, cause", [
    ("5e:00.0", f"0000:5e:00.0: there is no such device; the ConnectX devices are {FIRST}"),
    ("lo", "lo is not a Mellanox device"),
    ("3b:00", "3b:00 is no PCI address"),
    ("../net/sim0", "../net/sim0 is no PCI address"),
    ("", "'' is no PCI address"),
    ("{} %s $(x)", "'{} %s $(x)' is no PCI address"),
    ("\udcff", "'\ufffd' is no PCI address")])
def test_a_name_that_is_no_device_is_an_error_and_the_rest_is_still_said(name, cause):
    report = Machine().doctor(name)
    assert (report.status, report.summary()) == (1, ["error device"])
    assert report.finding("device")["cause"].startswith(cause)
    assert [device["address"] for device in report.json["devices"]] == [FIRST]
    assert not report.works_now and " sim --wire gen -- " in report.command


def test_it_changes_nothing(untrusted_mlxq, trusted_directory, tmp_path):
    machine = Machine(f"--mtu 4000 --report {tmp_path}/report", "ip link set sim0 down",
                      ("env", f"XDG_CACHE_HOME={trusted_directory}"), untrusted_mlxq)
    result = machine.run("sh", "-c", '"$0" doctor && ip link show sim0', untrusted_mlxq)
    assert "link disabled" in result.stdout and "<BROADCAST,MULTICAST> mtu 4000" in result.stdout
    assert list(trusted_directory.iterdir()) == []
    model = json.loads((tmp_path / "report").read_text())
    assert model["objects_left"] == {} and model["doorbells"] == 0
    verbs = {shape.split()[1] for shape in model["shapes"]}
    assert "create_qp" in verbs and not verbs & {"create_flow", "modify_qp"}


@pytest.mark.parametrize("env, coloured", [
    ({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)])
def test_colour_is_for_a_terminal_that_wants_it(env, coloured):
    with Console(Machine(), [MLXQ, "doctor"], {"TERM": "xterm", "NO_COLOR": "", **env}) as console:
        console.finish()
    assert ("\033[" in console.output) == coloured
    assert "\033" not in console.output.splitlines()[-1]


def test_a_pipe_gets_no_colour_and_a_full_disk_an_error():
    assert "\033" not in Machine().text()
    result = Machine(before="exec >/dev/full").run(MLXQ, "doctor")
    assert (result.returncode, result.stderr) == (
        1, f"mlxq: cannot write the report: {os.strerror(28)}\n")


def test_the_help_has_an_example():
    assert "\n  mlxq doctor 3b:00.0" in Machine(None).text("--help")
