"""`mlxq sim` as a command, and the machine that it shows."""

import os
import re

import pytest

from model.harness import MAY_LEAK
from support.build import ROOT

DEVICE = "/sys/bus/pci/devices/0000:3b:00.0"
COUNTER = "/sys/class/infiniband/mlx5_0/ports/1/hw_counters/out_of_buffer"


def test_the_command_keeps_its_streams_arguments_and_status(model, home):
    result = model().run(["sh", "-c", 'cat; echo "$1"; exit 7', "sh", "--card '$x'"], stdin="in ")
    assert (result.status, result.stdout, result.stderr) == (7, "in --card '$x'\n", "")
    assert list(home.iterdir()) == []


@pytest.mark.parametrize("program, status", [
    (["/no/such/program"], 127), (["/"], 126), (["sh", "-c", "kill -KILL $$"], 137),
    (["sh", "-c", "kill -TERM $PPID; exec sleep 30"], 143)])
def test_it_ends_as_a_shell_would_and_still_reports(model, program, status):
    result = model().run(program)
    assert (result.status, result.report["violations"]) == (status, [])


@pytest.mark.parametrize("options, message", [
    ("--ports 9", "1 to 8"),
    ("--seed -1", "not a whole number"),
    ("--wire cable", "use loop, pair, gen, switch, pcap:IN,OUT or tap:NAME"),
    ("--wire 8=gen", "ports are 0 to 7"),
    ("--wire gen --wire loop", "has a wire already"),
    ("--wire 1=switch", "takes all the ports"),
    ("--wire pair --wire 1=gen", "joins port 0 to port 1"),
    ("--wire pcap:in --wire 0=gen", "would go to port 0"),
    ("--wire 0=pcap:,a --capture ./a", "both OUT and the capture"),
    ("--wire gen:sizes=64", "use size, proto, "),
    ("--wire gen:rate=1e6", "rate takes a whole number"),
    ("--wire gen:count=1,000", "no key '000'"),
    ("--wire gen:count=0", "from 1 to"),
    ("--wire gen:ip=4,ip=6", "given twice"),
    ("--wire gen:size=64,ip=6,proto=tcp", "need size=74"),
    ("--wire gen --paced", "add --wire pcap:IN"),
    ("--wire gen:count=5 --wire 1=gen --until-drained", "needs input that ends"),
    ("--wire switch --pause", "no flow control"),
    ("--clear link-down", "add --attach"),
    ("--attach card --ports 2", "--ports is not for --attach"),
    ("--name a/b", "no name for a card"),
    ("--loss 1", "add --wire switch"),
    ("--wire switch --loss 1,5", "a percentage from 0 to 100"),
    ("--wire switch --reorder 101", "a percentage from 0 to 100"),
    ("--wire switch --per-host 0", "1 to 256"),
    ("--wire pair --ports 3", "must be even"),
    ("--wire tap:a/b", "1 to 15 bytes"),
    ("--wire tap:a,b --ports 3", "one interface for each port"),
    ("--pci-id 1007", "use one of 1013, "),
    ("--mtu 10000", "takes 68 to 9978"),
    ("--cqe-size 32", "is for cx3"),
    ("--fault tx-eror", "rx-length-error, bad-fcs, tx-error, "),
    ("--fault tx-error,ms=1", "takes port,after,every"),
    ("--fault tx-error,after=1e3", "after takes a whole number"),
    ("--fault tx-error,port=1", "from 0 to 0"),
    ("--fault link-down,every=5", "add ms=N"),
    ("--fault fail-command,name=open", "use one of get_context, "),
    ("--fault no-steering", "only a cx3"),
    ("--fault no-en-driver", "only a cx3"),
    ("--fault bond", "add --ports 2"),
    ("--fault hide,path=/sys/class/infiniband/mlx5_9", "no such file"),
    ("--fault hide,path=/sys/class/infiniband/../../../state", "no such file")])
def test_a_bad_option_gets_one_line(model, options, message):
    result = model(*options.split()).run(["echo", "ran"])
    assert (result.status, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    # CLI11 has written a range in both ways.
    assert message in result.stderr.replace(" - ", " to ")


def test_only_the_models_devices_are_seen(model):
    script = f"ls /sys/bus/pci/devices; cat {DEVICE}/device /sys/class/net/sim1/mtu"
    result = model("--ports", 2, "--pci-id", "0x1018", "--mtu", 9000).run(["sh", "-c", script])
    assert result.stdout.split() == ["0000:3b:00.0", "0000:3b:00.1", "0x1018", "9000"]


def test_its_interfaces_are_listed_among_the_hosts(model):
    result = model("--ports", 3, "--fault", "no-netdev,port=1").run(
        ["sh", "-c", "ls /sys/class/net; cat /sys/class/net/sim*/mtu"])
    assert result.stdout.split()[-2:] == ["1500", "1500"]
    assert set(result.stdout.split()) == {*os.listdir("/sys/class/net"), "sim0", "sim2", "1500"}


def test_an_interface_keeps_its_settings_between_processes(model):
    script = ("PATH=$PATH:/sbin; ip link set sim0 mtu 4000 address 02:00:00:00:00:63 down && "
              "cat /sys/class/net/sim0/mtu /sys/class/net/sim0/address && ibv_devinfo")
    result = model().run(["sh", "-c", script], env=MAY_LEAK)
    assert result.stdout.split()[:2] == ["4000", "02:00:00:00:00:63"], result.stderr
    assert "PORT_DOWN" in result.stdout


PATHS = {"device": DEVICE, "node": "/dev/infiniband/uverbs0", "netdev": f"{DEVICE}/net/sim0",
         "counter": COUNTER, "ib_uverbs": "/sys/module/ib_uverbs", "mlx5_ib": "/sys/module/mlx5_ib"}


@pytest.mark.parametrize("fault, missing", [
    ("no-access", ""),
    ("remove", "device node netdev counter"),
    ("vfio", "node netdev counter"),
    ("unbound", "node netdev counter"),
    ("infiniband", "netdev"),
    ("no-uverbs", "node ib_uverbs"),
    ("no-ib-driver", "node counter mlx5_ib"),
    ("no-netdev", "netdev"),
    (f"hide,path={COUNTER}", "counter")])
def test_a_broken_set_up_lacks_its_own_files(model, fault, missing):
    script = "".join(f"test -e {path} || echo {name}; " for name, path in PATHS.items())
    result = model("--fault", fault).run(["sh", "-c", script + "ibv_devinfo >&2"])
    assert result.stdout.split() == missing.split()
    assert (result.status == 0) == (missing in ("netdev", "counter"))


def test_a_fault_can_befall_one_device_of_two(model):
    script = f"readlink {DEVICE}/driver; ibv_devinfo --list"
    result = model("--ports", 2, "--fault", "vfio,port=0").run(["sh", "-c", script])
    assert re.findall(r"vfio-pci|mlx5_\d", result.stdout) == ["vfio-pci", "mlx5_1"]


@pytest.mark.parametrize("card, fault, script, shown", [
    ("cx5", "bond", "ibv_devinfo --list", "1 HCA found: mlx5_bond_0"),
    ("cx3", "bond", "ibv_devinfo | grep phys_port_cnt", "phys_port_cnt: 1"),
    ("cx3", "infiniband,port=0", "ibv_devinfo | grep link_layer",
     "link_layer: InfiniBand link_layer: Ethernet"),
    ("cx3", "no-en-driver", "ls /sys/module/mlx4_en; ibv_devinfo | grep -c DOWN", "2"),
    ("cx5", "no-provider", "ls /dev/infiniband; ibv_devinfo -l", "uverbs0 uverbs1 0 HCAs found:"),
    ("cx5", "slow-pcie", f"cat {DEVICE}/current_link_width {DEVICE}/max_link_width", "4 16"),
    ("cx5", "memlock,bytes=1048576", "ulimit -l", "1024"),
    ("cx5", "no-access", "ulimit -l", "unlimited")])
def test_ordinary_tools_see_a_set_up(model, card, fault, script, shown):
    machine = model("--ports", 2, "--fault", fault, card=card)
    assert machine.run(["sh", "-c", script], env=MAY_LEAK).stdout.split() == shown.split()


def test_a_program_can_still_change_its_real_capabilities(model):
    result = model().run(["setpriv", "--inh-caps=-all", "grep", "CapEff", "/proc/self/status"])
    assert result.stdout.split() == ["CapEff:", "0" * 16], result.stderr


def test_the_manual_and_the_tests_name_every_check_and_fault(model):
    def names(pattern, *globs):
        return {name for glob in globs for path in ROOT.glob(glob)
                for name in re.findall(pattern, path.read_text())}

    checks = names(r'(?:violation|reject)\(\s*"(\w+)"', "lib/sim/**/*.cpp")
    faults = set(re.findall(r"^  ([a-z][-a-z]+)  ", model("--help").run([]).stdout, re.M))
    assert len(checks) > 15 and len(faults) > 15
    assert checks | faults <= names(r"`([-\w]+)`", "doc/model.md")
    assert checks | faults <= names(r'"([-\w]+)', "test/unit/sim/*.cpp", "test/*/test_*.py")
