"""Each broken set-up is named with its fix, by `mlxq doctor` and by the driver alike."""

import os
import re
import subprocess

import pytest

from doctor.harness import FIRST, NOBODY, SECOND, SYS, Machine, needs_root, with_interface
from support.build import BUILD, MLXQ, ROOT

DEVICE = f"/sys/bus/pci/devices/{FIRST}"
FILES = SYS + DEVICE.removeprefix("/sys")
COUNTERS = "/sys/class/infiniband/mlx5_0/ports/1/hw_counters"
CX3 = " --card cx3"
MASTER = f"{SYS}/class/net/sim0/master"
NETVSC = (f"mkdir -p {MASTER}/f8615163 && ln -s f8615163 {MASTER}/device && "
          f"ln -s hv_netvsc {MASTER}/device/driver")

# What follows --fault; the finding; words of its cause and fix; whether the driver says it too.
STAGED = [
    ("no-uverbs", "error modules", ["ib_uverbs", "modprobe -a ib_uverbs"], True),
    ("no-ib-driver", "error modules", ["modprobe -a mlx5_ib"], True),
    ("no-ib-driver --fault no-uverbs" + CX3, "error modules", ["-a mlx4_ib ib_uverbs"], True),
    ("no-en-driver" + CX3, "error modules", ["modprobe -a mlx4_en"], True),
    ("no-provider", "error providers", ["mlx5", "apt-get install ibverbs-providers"], True),
    ("vfio", "error binding", ["vfio-pci", "package dpdk", f"--bind=mlx5_core {FIRST}"], True),
    ("unbound" + CX3, "error binding", ["no driver", f"--bind=mlx4_core {FIRST}"], True),
    ("no-access", "error device-access", ["chmod 666 /dev/infiniband/uverbs0"], True),
    ("hide,path=/dev/infiniband", "error device-node",
     ["--device /dev/infiniband/uverbs0", "mknod -m 666 /dev/infiniband/uverbs0 c 1 3"], True),
    ("hide,path=/sys/class/infiniband_verbs", "error sysfs", ["infiniband_verbs is missing"], True),
    ("hide,path=/sys/class/infiniband/mlx5_0", "error sysfs", ["mlx5_0 is missing"], True),
    (f"hide,path={DEVICE}", "error sysfs", [f"{DEVICE} is missing"], False),
    (f"hide,path={DEVICE}/resource", "error sysfs", ["resource is missing"], False),
    (f"hide,path={DEVICE}/infiniband", "error rdma-device",
     [DEVICE, "enable_rdma", "links down"], True),
    (f"hide,path={COUNTERS}", "warning counters", [COUNTERS, "--network host"], True),
    ("no-netdev", "warning interface", [f"{DEVICE}/net", "--network host"], True),
    ("no-net-raw", "error net-raw", ["CAP_NET_RAW"], True),
    ("no-net-admin", "warning net-admin", ["CAP_NET_ADMIN"], False),
    ("memlock,bytes=0", "error locked-memory", ["ulimit -l", "memlock="], True),
    ("memlock,bytes=65536", "error locked-memory", ["64 KiB", "memlock="], True),
    ("memlock,bytes=67108864", "warning locked-memory", ["64 MiB"], False),
    ("no-steering" + CX3, "error steering",
     ["mlx4_core log_num_mgm_entry_size=-7", "mlx4_en mlx4_core; ", "update-initramfs -u"], True),
    ("infiniband", "error link-type", [f"mstconfig -d {FIRST} set LINK_TYPE_P1=ETH"], True),
    ("bond --ports 2", "warning bond", ["simbond", FIRST, "dev sim1 nomaster"], False),
    ("bond --ports 2" + CX3, "warning bond", ["simbond", "dev sim1 nomaster"], False),
    ("sriov", "warning in-use", ["VFs"], False),
    ("slow-pcie", "warning pcie", ["2.5 GT/s x4, or 8 Gb/s", "can do 8 GT/s x16"], False),
    ("no-capabilities", "warning firmware", ["mlxfwmanager"], False),
    ("link-down", "warning link", ["sim0 has no link", "ethtool sim0"], False),
    ("no-carrier", "warning link", ["sim0 has no link"], False),
    ("fatal", "error card", ["Input/output error", f"devlink dev reload pci/{FIRST}"], False),
    ("fail-command,name=create_cq", "error card", ["create a completion queue"], False),
    ("remove", "error device", ["no such device", "/sys/bus/pci/rescan"], False),
]


@pytest.mark.parametrize("fault, summary, words, by_driver", STAGED, ids=[s[0] for s in STAGED])
def test_a_staged_fault_is_named_with_its_fix(fault, summary, words, by_driver):
    machine = Machine("--fault " + fault)
    report = machine.doctor(*([FIRST] if fault == "remove" else []))
    severity, check = summary.split()
    found = [each for each in report.summary() if (check, each) != ("bond", "warning in-use")]
    assert (report.status, found) == (int(severity == "error"), [summary])
    assert check not in report.passed
    finding = report.finding(check)
    line = "{cause}; {remedy}: {fix}".format(**finding)
    assert [word for word in words if word not in line] == []
    subprocess.run(["sh", "-n", "-c", finding["fix"]], check=True)
    if by_driver:
        logged = machine.driver_lines(report.command.removeprefix("sudo "))
        shared = re.sub(", and the command below needs .*?;", ";", line)
        assert any(each.endswith(shared) for each in logged), logged


HARMLESS = ("old-kernel", "no-verbs-link", "no-devx", "min-inline,mode=1")
OWN_TESTS = {*(fault.split(",")[0] for fault in HARMLESS), "switchdev"}


@pytest.mark.parametrize("fault", HARMLESS)
def test_a_host_that_only_looks_odd_has_no_finding(fault):
    report = Machine("--fault " + fault).doctor()
    assert (report.status, report.summary(), report.works_now) == (0, [], True)


@pytest.mark.parametrize("options, words", [
    ("--fault switchdev", "switchdev mode"), ("--pci-id 1025", "ConnectX-9 has no verbs steering"),
    ("--pci-id a2df", "BlueField-4 has no verbs steering")])
def test_a_device_for_the_stock_driver_is_named_as_by_the_driver(options, words):
    machine = Machine(options)
    report = machine.doctor()
    assert (report.status, report.summary()) == (3, ["warning stock-driver"])
    assert report.json["devices"][0]["ports"][0]["path"] is None
    line = "{cause}; {remedy}: {fix}".format(**report.finding("stock-driver"))
    logged, = machine.driver_lines(report.command.partition(" -- ")[2])
    assert words in line and logged.endswith(line)


def test_every_fault_of_a_set_up_is_staged_above():
    usage = Machine(None).run(MLXQ, "sim", "--help").stdout
    listed = re.findall(r"^  ([a-z][-a-z]+)  +(\S+)", usage, re.MULTILINE)
    # Those that can come again strike traffic.
    lasting = {name for name, keys in listed if "every" not in keys} - OWN_TESTS
    assert len(lasting) > 15
    assert lasting <= {re.match(r"[-\w]+", row[0])[0] for row in STAGED}


def test_the_manual_names_every_check():
    sources = [*ROOT.glob("app/doctor/*.cpp"), ROOT / "lib/host/problems.cpp"]
    pattern = r'(?:(?:Severity::\w+,|return|Problem(?: \w+)?)\s*\{|lacking\()\s*"([-a-z]+)",'
    checks = {name for path in sources if "report" not in path.name
              for name in re.findall(pattern, path.read_text())}
    assert len(checks) > 25
    assert checks <= set(re.findall(r"`([-a-z]+)`", (ROOT / "doc/doctor.md").read_text()))


def test_faults_are_found_together_and_once_for_all_devices():
    faults = "--fault no-uverbs --fault no-steering --fault no-net-raw --fault memlock"
    report = Machine(f"--card cx3 --ports 4 {faults}").doctor()
    assert report.summary() == ["error modules", "error steering", "error net-raw",
                                "error locked-memory"]
    assert report.finding("modules")["devices"] == [FIRST, SECOND]
    assert not report.works_now


@pytest.mark.parametrize("card, listed", [("cx3", 1), ("cx5", 0)])
def test_the_second_port_of_a_card_is_set_to_ethernet_as_such(card, listed):
    report = Machine(f"--card {card} --ports 2 --fault infiniband,port=1").doctor()
    assert report.finding("link-type")["fix"].endswith("LINK_TYPE_P2=ETH")
    assert report.finding("link-type")["cause"] == f"port {listed} is set to InfiniBand"


def test_an_interface_that_is_down_needs_someone_to_raise_it():
    down = "ip link set sim0 down"
    finding = Machine(before=down).doctor().finding("disabled")
    assert finding["severity"] == "note"
    fixed = Machine(before=f"{down} && {finding['fix'].removeprefix('sudo ')}").doctor()
    assert fixed.summary() == []


def test_ports_of_two_mtus_are_not_changed_unannounced():
    machine = Machine("--ports 2", "ip link set sim1 mtu 9000")
    finding = machine.doctor("sim0", "sim1").finding("mtu")
    assert "sim0's from 1500 to 9000" in finding["cause"]
    assert machine.doctor().summary() == []


def test_a_narrow_link_that_is_fast_enough_is_only_noted():
    report = Machine("--pci-id 1015", f"echo 4 >{FILES}/current_link_width").doctor()
    assert report.summary() == ["note pcie"]


def test_a_mellanox_device_that_mlxq_does_not_drive_is_listed():
    report = Machine(before=f"echo 0x6750 >{FILES}/device").doctor()
    assert (report.status, report.summary()) == (3, ["warning model"])
    assert report.json["devices"][0]["model"] is None


def test_a_card_on_a_node_without_processors_is_named_and_still_forwards():
    machine = Machine(before=f"echo 31 >{FILES}/numa_node")
    report = machine.doctor()
    assert "NUMA node 31" in report.finding("numa")["cause"]
    machine.forwards(report.command)


def test_a_representor_does_not_stand_for_its_function():
    report = Machine(before=f"echo pf0vf1 >{SYS}/class/net/sim0/phys_port_name").doctor("sim0")
    assert "representor" in report.finding("device")["cause"]


def test_a_vf_beneath_netvsc_is_named():
    finding = Machine("--pci-id 1018", NETVSC).doctor().finding("netvsc")
    assert finding["fix"].endswith("--nosave set-override f8615163 uio_hv_generic")
    assert "the kernel loses" in finding["remedy"]


@needs_root
def test_no_fix_takes_the_default_route_from_a_virtual_machine():
    machine = Machine("--pci-id 1018", NETVSC, with_interface("sim0", "route add default"))
    assert machine.doctor().finding("netvsc")["fix"] == "ip route show default"


def test_a_provider_library_that_does_not_load_names_its_package(tmp_path):
    (tmp_path / "libmlx4.so.1").touch()
    report = Machine(before=f"export LD_LIBRARY_PATH='{tmp_path}'").doctor()
    assert (report.status, report.summary()) == (1, ["error providers"])
    finding = report.finding("providers")
    assert "libmlx4.so.1" in finding["cause"] and finding["fix"].endswith("ibverbs-providers")


def test_a_plugin_for_another_dpdk_is_named():
    library = BUILD / "test/install/libother-release.so"
    report = Machine(before=f'exec 9<"{library}"; LD_PRELOAD="$LD_PRELOAD /dev/fd/9"').doctor()
    assert (report.status, report.summary(), report.works_now) == (1, ["error plugin"], False)
    finding = report.finding("plugin")
    assert "runs DPDK 21.11" in finding["cause"] and "meson setup --wipe" in finding["fix"]
    assert finding["remedy"].endswith("in the checkout")


def test_a_missing_plugin_or_testpmd_is_named(untrusted_mlxq):
    assert Machine(before="PATH=/nowhere").doctor().finding("testpmd")["fix"].endswith("dpdk-dev")
    os.remove(untrusted_mlxq.removesuffix("mlxq") + "drivers/net/mlxq/librte_net_mlxq.so")
    report = Machine(mlxq=untrusted_mlxq).doctor()
    assert "librte_net_mlxq.so is missing" in report.finding("plugin")["cause"]


@needs_root
def test_an_ordinary_user_is_told_how_to_get_capabilities_and_it_works(trusted_mlxq):
    limit = ("prlimit", "--memlock=8388608")
    report = Machine(None, launcher=(*limit, *NOBODY), mlxq=trusted_mlxq).doctor()
    assert {"net-raw", "net-admin", "locked-memory"}.isdisjoint(report.passed)
    # sudo would run it as root, after the user's shell had put its own ids in.
    fix = report.finding("net-raw")["fix"].removeprefix("sudo ").replace("$(id -", "$(id nobody -")
    script = fix + ''' -c 'exec "$@"' bash "$@"'''
    inside = Machine(None, launcher=(*limit, "sh", "-c", script, "sh"), mlxq=trusted_mlxq)
    assert inside.run("id", "-un").stdout == "nobody\n"
    assert {"net-raw", "net-admin", "locked-memory"} - set(inside.doctor().passed) == {"net-admin"}


@needs_root
def test_capabilities_in_a_user_namespace_do_not_lift_the_limit():
    launcher = ("prlimit", "--memlock=8388608", "unshare", "--map-root-user")
    if subprocess.run([*launcher, "true"], capture_output=True).returncode != 0:
        pytest.skip("user namespaces are not allowed here")
    assert "8 MiB" in Machine(None, launcher=launcher).doctor().finding("locked-memory")["cause"]
    report = Machine("--fault no-net-raw", launcher=launcher).doctor()
    assert "user namespace" in report.finding("net-raw")["cause"]
