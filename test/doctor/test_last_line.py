"""The last line of `mlxq doctor`, run as it stands, forwards."""

import dataclasses
import os
import re
import shutil

import pytest

from doctor.harness import FIRST, NOBODY, SECOND, SYS, Machine, needs_root, with_interface
from support import hugepages

pytestmark = pytest.mark.xdist_group("hugepages")  # It takes them where there are some.
ORDINARY = NOBODY if os.geteuid() == 0 else ()
NO_HUGEPAGES = "mount -t tmpfs none /sys/devices/system/node/node0/hugepages"


def last_line(machine, *names):
    return machine.text(*names).splitlines()[-1]


def macs(output):
    return [int(last, 16) for last in re.findall(r"^Port \d+: \S+(\w\w)\r?$", output, re.M)]


@pytest.mark.parametrize("options, names, ports", [
    ("--card cx5", [], [1]),
    ("--card cx3 --ports 2", [], [1]),
    ("--card cx3 --ports 2", ["3B:00.0"], [1, 2]),
    ("--card cx3 --ports 2 --fault infiniband,port=0", [], [2]),
    ("--card cx3 --ports 2 --fault infiniband,port=0", [FIRST], [2]),
    ("--card cx3 --ports 4 --fault bond", [], [3]),
    ("--card cx4 --ports 2 --fault vfio,port=0", [], [2]),
    ("--card cx6 --ports 2 --fault link-down,port=0", [], [2]),
    ("--card cx5 --ports 4", ["sim0", "sim1", "sim2", "sim3"], [1, 2, 3, 4]),
    ("--card cx5 --fault no-netdev", [], [1]),
    ("--card cx5 --fault no-net-admin --mtu 9000", [], [1]),
    ("--card cx3 --fault no-net-admin --mtu 1400", [], [1])])
def test_it_forwards_on_the_ports_that_can(options, names, ports):
    machine = Machine(options)
    report = machine.doctor(*names)
    assert report.works_now
    output = machine.forwards(report.command)
    assert macs(output) == ports
    assert "Burst mode: " + report.json["devices"][-1]["ports"][-1]["path"] in output


@pytest.mark.parametrize("options, names", [
    ("--card cx3", []), ("--ports 2 --mtu 9000", [FIRST, SECOND])])
def test_the_locked_memory_that_it_asks_for_is_enough(options, names):
    short = Machine(options + " --fault memlock,bytes=2000000").doctor(*names)
    cause = short.finding("locked-memory")["cause"]
    needed = int(re.search(r"needs (\d+) MiB", cause)[1]) << 20
    machine = Machine(f"{options} --fault memlock,bytes={needed}")
    report = machine.doctor(*names)
    assert report.status == 0
    machine.forwards(report.command)


def test_without_a_card_it_runs_on_the_model():
    report = Machine("--fault remove").doctor()
    assert (report.status, report.json["devices"]) == (3, [])
    assert "plugin" in report.passed
    Machine(None).forwards(report.command)


def test_one_processor_is_enough():
    processor = max(os.sched_getaffinity(0))
    machine = Machine(launcher=("taskset", "--cpu-list", processor))
    line = last_line(machine)
    assert f"--lcores 0@{processor},1@{processor} " in line
    machine.forwards(line)


@pytest.mark.parametrize("copy", ["trusted_mlxq", "untrusted_mlxq"])
def test_it_works_for_an_ordinary_user_from_an_awkward_path(request, trusted_directory, copy):
    cache = trusted_directory / "cache"
    cache.mkdir()
    if os.geteuid() == 0:
        shutil.chown(cache, "nobody")
    launcher = (*ORDINARY, "env", "--chdir=/", f"XDG_CACHE_HOME={cache}",
                f"XDG_RUNTIME_DIR={cache}")
    machine = Machine(launcher=launcher, mlxq=request.getfixturevalue(copy))
    line = last_line(machine)
    assert line.startswith("dpdk-testpmd ") and list(cache.iterdir()) == []
    machine.forwards(line)
    assert (cache / "mlxq").exists() == (copy == "untrusted_mlxq")


@pytest.mark.parametrize("fault", ["no-net-raw", "memlock", "no-access"])
def test_it_has_sudo_where_that_is_all_that_an_ordinary_user_lacks(trusted_mlxq, fault):
    machine = Machine("--fault " + fault, launcher=ORDINARY, mlxq=trusted_mlxq)
    report = machine.doctor()
    assert (report.status, report.works_now) == (1, True)
    assert re.match(r"sudo \S*dpdk-testpmd ", report.command)


@needs_root
def test_it_works_with_only_net_raw_and_ipc_lock(trusted_mlxq):
    two = "-all,+net_raw,+ipc_lock"
    launcher = (*NOBODY, *(f"--{kind}={two}" for kind in ("inh-caps", "ambient-caps")))
    machine = Machine("--fault no-net-admin", launcher=launcher, mlxq=trusted_mlxq)
    report = machine.doctor()
    assert (report.status, report.summary()) == (0, ["warning net-admin"])
    machine.forwards(report.command)


@needs_root
def test_root_is_not_told_that_sudo_helps():
    report = Machine("--fault no-net-raw").doctor()
    assert not report.works_now and report.command.startswith("dpdk-testpmd ")
    assert "--cap-add NET_RAW" in report.finding("net-raw")["fix"]


@needs_root
@pytest.mark.parametrize("user, prefix", [("1000", "sudo "), ("0", "")])
def test_under_sudo_its_commands_are_for_the_users_shell(user, prefix):
    under_sudo = f"export SUDO_UID={user}"
    report = Machine("--fault no-uverbs", under_sudo).doctor()
    assert report.finding("modules")["fix"] == prefix + "modprobe -a ib_uverbs"
    assert re.match(prefix + r"\S*dpdk-testpmd ", report.command)
    # sudo would drop the model from the environment, so it comes first.
    line = last_line(Machine("--fault remove", under_sudo))
    assert line.startswith(prefix) and "sudo " not in line.removeprefix(prefix)


@pytest.mark.parametrize("machine, sign", [
    (Machine("--ports 3 --fault bond"), "lies beneath simbond"),
    (Machine("--ports 2", f"echo 2 >{SYS}/bus/pci/devices/{FIRST}/sriov_numvfs"), "has VFs"),
    pytest.param(Machine("--ports 2", launcher=with_interface("sim0", "address add 192.0.2.1/24")),
                 "has an IP address", marks=needs_root)])
def test_a_port_in_use_is_spared(machine, sign):
    assert FIRST not in machine.doctor().command
    report = machine.doctor("sim0")
    assert report.finding("in-use")["cause"].startswith("sim0 " + sign)
    assert report.command.endswith(" --flow-isolate-all")


def test_a_named_port_that_cannot_start_yet_is_kept():
    report = Machine("--ports 2 --fault vfio,port=1").doctor("3B:00.0", "3b:00.1")
    assert (re.findall(r"-a (\S+)", report.command), report.works_now) == ([FIRST, SECOND], False)


@needs_root
@pytest.mark.parametrize("name, route", [
    ("sim0", "route"), ("sim0", "-6 route"), ("simbond", "route")])
def test_the_port_that_carries_the_default_route_is_spared(name, route):
    machine = Machine("--ports 3" + " --fault bond" * (name == "simbond"),
                      launcher=with_interface(name, f"{route} add default"))
    report = machine.doctor()
    assert "warning default-route" in report.summary() and FIRST not in report.command
    line = last_line(machine, "sim0")
    assert line.endswith(" --flow-isolate-all")
    result = dataclasses.replace(machine, options=machine.options + " --wire gen").run(
        "sh", "-c", line, stdin="start\nshow port stats 0\nquit\n")
    assert macs(result.stdout) == [1] and "RX-packets: 0 " in result.stdout


@needs_root
def test_too_few_hugepages_are_named_with_the_count_to_reserve():
    pool = "/sys/devices/system/node/node0/hugepages/hugepages-2048kB"
    script = (f"{NO_HUGEPAGES} && mkdir {pool} && echo 7 >{pool}/nr_hugepages && "
              f'echo 3 >{pool}/free_hugepages && exec "$@"')
    machine = Machine(launcher=("unshare", "--mount", "sh", "-c", script, "sh"))
    report = machine.doctor()
    fixes = [each["fix"] for each in report.json["findings"] if each["check"] == "hugepages"]
    assert f"echo 519 | tee {pool}/nr_hugepages" in fixes
    assert report.status == 0 and "--no-huge" in report.command
    machine.forwards(report.command)


def test_it_uses_hugepages_where_there_are_some():
    if reason := hugepages.why_not():
        pytest.skip(reason)
    report = Machine().doctor()
    assert "hugepages" in report.passed and "--in-memory" in report.command
    Machine().forwards(report.command)


@needs_root
@pytest.mark.parametrize("mode, finding, option", [
    (None, "hugetlbfs", "--in-memory"), ("755", "hugetlbfs", "--in-memory"),
    ("700", "hugepages", "--no-huge")])
def test_an_ordinary_user_needs_no_mount_but_none_closed(trusted_mlxq, mode, finding, option):
    if reason := hugepages.why_not():
        pytest.skip(reason)
    mount = f"mount -t hugetlbfs -o mode={mode} none /mnt" if mode else ":"
    script = f'umount --all --lazy --types hugetlbfs && {mount} && exec "$@"'
    machine = Machine(launcher=("unshare", "--mount", "sh", "-c", script, "sh", *NOBODY),
                      mlxq=trusted_mlxq)
    report = machine.doctor()
    assert report.finding(finding) and option in report.command
    machine.forwards(report.command)
