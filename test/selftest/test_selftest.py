"""`mlxq selftest`, on two ports of the model."""

import functools
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.build import MLXQ, ROOT, TIMEOUT, dpdk_version
from support.network import needs_taps, output_of
from support.sim import Sim, scratch_directory

PORTS = ("sim0", "sim1")
BRIEF = ("--seconds", "0.02")
# A driver counts as hung only after both times, so a slow machine is not taken for one.
IMPATIENT = ("--timeout", "0.2", "--seconds", "60")
DIRECT = ("--driver", "direct")


@functools.cache
def case_names():
    return [line.split()[0] for line in output_of([MLXQ, "selftest", "--list"]).splitlines()]


def card(name="cx5", *faults, **options):
    return Sim(name, **{"wire": "pair", "faults": faults, **options})


class Run:
    def __init__(self, sim, directory, *arguments):
        self.file = directory / "the 'report'.txt"
        with scratch_directory() as scratch:
            result = sim.run([MLXQ, "selftest", "--json", "--report", self.file, *arguments],
                             env={"TMPDIR": scratch}, timeout=5 * TIMEOUT)
        self.status, self.stderr, self.model = result.status, result.stderr, result.report
        self.report = json.loads(result.stdout) if result.stdout else None

    def cases(self, driver, *statuses):
        """The details of the cases that ended so, by name."""
        run, = (each for each in self.report["drivers"] if each["name"] == driver)
        return {case["name"]: case["detail"] for case in run["cases"] if case["status"] in statuses}

    def bad(self, driver):
        return self.cases(driver, "failed", "crashed", "hung", "not run")


@pytest.fixture
def selftest(tmp_path):
    return lambda sim, *arguments: Run(sim, tmp_path, *arguments)


NOT_ON_CX3 = {"single-sends", "inlining", "single-inlining", "padded-writes", "compression",
              "no-compression", "no-vectors", "rss-table", "rss-vxlan", "flow-mark"}


@pytest.mark.parametrize("name, ports", [("cx3", ("3b:00.0", "3B:00.0")),
                                         ("cx5", ("3B:00.0", "0000:3b:00.1"))])
def test_every_case_passes_on_every_driver_amid_the_kernels_frames(selftest, name, ports):
    sim = card(name, "chatter,every=97", "link-down,ms=300", compress=32)
    # That net/mlx5 makes no rule for a PF's own address, so it would only wait for the cable.
    has_stock = name == "cx3" or not dpdk_version().startswith("24.11")
    drivers = ["direct", "verbs", *(["stock"] if has_stock else [])]
    run = selftest(sim, *ports, *BRIEF, *([] if has_stock else ["--driver", "direct,verbs"]))
    assert [run.bad(driver) for driver in drivers] == [{}] * len(drivers)
    assert run.status == 0 and run.report["passed"] and run.report["on_model"], run.stderr
    assert set(run.cases("direct", "skipped")) == {"counter-wrap",
                                                   *(NOT_ON_CX3 if name == "cx3" else ())}
    assert all(len(run.cases(driver, "passed")) > len(case_names()) / 2 for driver in drivers)
    assert run.model["faults"]["chatter"] > 1000
    assert (run.model["compressed_groups"] > 0) == (name == "cx5")

    stock = {"cx3": "net_mlx4", "cx5": "mlx5_pci"}[name]
    for driver, expected in zip(run.report["drivers"], ("net_mlxq", "net_mlxq", stock)):
        assert driver["facts"]["driver"] == expected
        assert driver["name"] == "stock" or driver["name"] in driver["facts"]["Rx burst"]
        assert len(driver["figures"]) == 6 and driver["figures"]["round_trip_median_us"] > 0
    text = run.file.read_text()
    for wanted in ("not a card's", "ConnectX-", "firmware", "path=verbs", "DPDK 2", "libibverbs.so",
                   "net_mlxq: ", "round_trip_p99_us", *case_names()):
        assert wanted in text


@pytest.mark.parametrize("options", [dict(name="cx4", seed=7, compress=8),
                                     dict(name="cx6", pci_id="101c")], ids=["cx4", "vf"])
def test_other_cards_pass(selftest, options):
    run = selftest(card(**options), *PORTS, *DIRECT, "--case",
                   "sizes,inlining,chains,tso,compression,mac-filter,mtu,tx-error,rx-error")
    assert run.bad("direct") == {} and run.status == 0


def test_cases_can_be_left_out():
    listed = output_of([MLXQ, "selftest", "--list", "--skip", "tso,cable"]).splitlines()
    assert [line.split()[0] for line in listed] == [name for name in case_names() if name != "tso"]


def test_a_card_without_offloads_skips_their_cases(selftest):
    run = selftest(card("cx5", "no-capabilities"), *PORTS, *DIRECT, "--case", "tso,sizes")
    assert run.status == 0 and "sim0 does not offer" in run.cases("direct", "skipped")["tso"]


# Each fault spares the first frames, which the cable case needs.
@pytest.mark.parametrize("fault, complaints", [
    ("corrupt,port=0,after=30,every=7", dict.fromkeys(
        ["sizes", "inlining", "bursts", "chains", "short-segments", "jumbo",
         "scatter", "crc", "vlan-insert", "restart", "queue-restart", "link", "counters"],
        r"came one with 0x.. at byte") | {"ring-wrap": "was changed", "counter-wrap": "was changed",
                                          "full-ring": "was changed"}),
    ("bad-offloads", {
        "tx-checksums": "0xde at byte 24", "tx-vxlan": "0xde at byte 24", "tso": "0xde at byte 24",
        "tso-vxlan": "0xde at byte 24", "rx-checksums": "packet type", "rx-vxlan": "packet type",
        "vlan-strip": "has the tag", "compression": "packet type", "rss": "hash|queue",
        "rss-table": "hash|queue", "flow-rss": "hash|queue", "flow-mark": "has the mark"}),
    ("bad-steering", {
        "mac-filter": "was not dropped", "promiscuous": "was not dropped",
        "multicast": "was not dropped", "flow-drop": "was not dropped",
        "flow-queue": "came on queue 0, not 2", "rss-multicast": "hash|queue"}),
    ("rx-length-error,port=1,after=300,every=300", {
        "sizes": "lost or overtaken", "threads": "came in place of frame"}),
], ids=lambda value: value.split(",")[0] if isinstance(value, str) else "")
def test_cases_fail_on_a_faulty_card_and_the_run_goes_on(selftest, fault, complaints):
    run = selftest(card("cx5", fault), *PORTS, *DIRECT, "--case", ",".join(complaints))
    failed = run.cases("direct", "failed")
    assert set(failed) == set(complaints) and run.status == 1 and not run.report["passed"]
    for name, complaint in complaints.items():
        assert re.search(complaint, failed[name]), name
        assert f"direct {name} failed: {failed[name]}" in run.file.read_text()


@pytest.mark.parametrize("fault, complaint", [("tx-stall,port=0,after=100", "did not arrive"),
                                              ("fatal,port=1,after=100", "did not arrive")])
def test_a_card_that_stops_fails_the_case(selftest, fault, complaint):
    run = selftest(card("cx5", fault), *PORTS, *DIRECT, "--case", "sizes", "--timeout", "2",
                   "--seconds", "60")
    assert complaint in run.bad("direct")["sizes"] and run.status == 1


def test_a_stock_driver_that_fails_does_not_fail_mlxq(selftest):
    run = selftest(card(), *PORTS, "--driver", "verbs,stock", "--case", "cable",
                   "--stock-devargs", "nonsense=1")
    assert run.status == 0 and "no driver took" in run.bad("stock")["cable"]


@pytest.mark.parametrize("sim, problem", [
    (card("cx5", "link-down,port=1"), "has no link after 0.2 s; plug a cable from sim0 into sim1"),
    (card(wire="loop", ports=2), "no frame crosses; is sim0 cabled to sim1"),
    (card("cx5", "no-net-raw"), "mlxq doctor sim0 sim1 checks the set-up"),
], ids=["no_cable", "wrong_cable", "no_privilege"])
def test_a_bad_set_up_is_named(selftest, sim, problem):
    run = selftest(sim, *PORTS, *DIRECT, *IMPATIENT)
    assert run.status == 1 and problem in run.report["problems"][0]
    assert problem in run.file.read_text() and run.cases("direct", "passed") == {}


@pytest.mark.parametrize("sim, arguments, status, message", [
    (card(), [], 2, "name the two ports"),
    (card(), ["sim0"], 2, "name the two ports"),
    (card(), ["sim0", "3b:00.0"], 2, "are one port"),
    (card(), ["sim0", "lo"], 2, "lo is not a Mellanox device"),
    (card(), ["sim0", "3b:00.7"], 2, "0000:3b:00.7"),
    (card(), ["sim0", "a b; $(c)"], 2, "a b; $(c)"),
    (card("cx3"), ["3b:00.0", "sim1"], 2, "name one, such as sim0 or sim1"),
    (card(), [*PORTS, "--case", "size"], 2, "no case 'size'"),
    (card(), [*PORTS, "--driver", "auto"], 2, "auto"),
    (card("cx5", "no-netdev,port=1"), ["3b:00.0", "3b:00.1"], 1, "has no interface here"),
    (card("cx5", "bond"), PORTS, 1, "sim1 is bonded in simbond"),
    (card("cx3", "bond"), [*PORTS, "--force"], 1, "sim1 is bonded in simbond"),
    (card("cx5", "no-net-admin"), PORTS, 1, "needs CAP_NET_ADMIN"),
])
def test_a_refusal_touches_no_card_and_leaves_no_file(selftest, sim, arguments, status, message):
    run = selftest(sim, *arguments)
    assert run.status == status and message in run.stderr
    assert run.model["commands"] == 0 and not run.file.exists()


def test_a_report_that_cannot_be_written_is_refused_first(tmp_path):
    run = Run(card(), tmp_path / "missing", *PORTS)
    assert run.status == 1 and "cannot write the report" in run.stderr
    assert run.model["commands"] == 0


def test_one_port_of_each_of_two_connectx3_cards(selftest):
    """The model cables no such pair, so this shows only which ports are opened."""
    run = selftest(card("cx3", ports=4), "sim1", "sim2", *DIRECT, *IMPATIENT)
    assert run.report["drivers"][0]["devices"] == ["0000:3b:00.0,port=1,path=direct",
                                                   "0000:3b:00.1,port=0,path=direct"]
    assert "no frame crossed intact from sim1 to sim2" in run.bad("direct")["cable"]
    assert [port["frames"]["sent"] > 0 for port in run.model["ports"]] == [0, 1, 0, 0]


def test_the_summary_is_plain_and_names_the_report(tmp_path):
    printed = subprocess.run(card().command([MLXQ, "selftest", *PORTS, *DIRECT, "--case", "cable"]),
                             cwd=tmp_path, capture_output=True, text=True, timeout=TIMEOUT)
    report, = tmp_path.iterdir()
    assert printed.returncode == 0 and "\033" not in printed.stdout + printed.stderr
    assert printed.stdout.endswith(f"The selftest passed.\nThe report is in {report.name}\n")
    assert "ran on the software ConnectX" in printed.stdout and "[1/1] cable" in printed.stderr


def test_a_port_with_vfs_is_in_use(tmp_path):
    script = 'echo 2 >"$MLXQ_SIM_DIRECTORY"/sys/class/net/sim1/device/sriov_numvfs && exec "$@"'
    result = card().run(["sh", "-c", script, "sh", MLXQ, "selftest", *PORTS, "--report",
                         tmp_path / "report"])
    assert result.status == 1 and "sim1 has VFs" in result.stderr


@needs_taps
def test_a_port_in_use_needs_force_and_keeps_its_link(tmp_path):
    """The kernel's own sim1 stands in for the model's, which is in no list of addresses."""
    def attempt(*options):
        command = card().command([MLXQ, "selftest", *PORTS, *DIRECT, "--case", "link", *options])
        script = 'ip tuntap add sim1 mode tap && ip address add 192.0.2.1/24 dev sim1 && exec "$@"'
        return subprocess.run(["unshare", "--net", "sh", "-c", script, "sh", *command],
                              cwd=tmp_path, capture_output=True, text=True, timeout=TIMEOUT)

    refused = attempt()
    assert refused.returncode == 1 and "sim1 has an IP address" in refused.stderr
    forced = attempt("--force", "--json")
    assert forced.returncode == 0
    assert "would lose its routes" in json.loads(forced.stdout)["drivers"][0]["cases"][1]["detail"]


@pytest.mark.parametrize("victim, signal, status, statuses", [
    ("worker", "SIGKILL", 1, ["passed", "crashed", "passed"]),
    ("worker", "SIGSTOP", 1, ["passed", "hung", "passed"]),
    ("command", "SIGINT", 130, ["passed", "not run", "not run"]),
    ("command", "SIGTERM", 143, ["passed", "not run", "not run"]),
])
def test_the_interfaces_are_restored_whatever_happens(tmp_path, victim, signal, status, statuses):
    """The stall holds the run in the jumbo case until the signal has been sent."""
    result = card("cx5", "tx-stall,port=0,after=50", ports=4).run(
        [sys.executable, Path(__file__).with_name("disturb.py"), victim, signal, 9000,
         MLXQ, "selftest", *PORTS, *DIRECT, *BRIEF, "--case", "jumbo,crc", "--timeout", 3, "--json",
         "--force", "--report", tmp_path / "report"], env={"LSAN_OPTIONS": "detect_leaks=0"})
    assert result.status == 0, result.stderr
    seen = json.loads(result.stdout)
    assert seen["after"] == seen["before"] and seen["report"]["restored"]
    assert [case["status"] for case in seen["report"]["drivers"][0]["cases"]] == statuses
    assert seen["status"] == status and not seen["worker_lives"]
    assert "The selftest failed" in (tmp_path / "report").read_text()


def test_the_manual_names_every_case_and_no_other():
    table = (ROOT / "doc/selftest.md").read_text().split("## The cases")[1].split("\n## ")[0]
    cells = " ".join(line.split("|")[1] for line in table.splitlines() if line.startswith("| `"))
    assert sorted(re.findall("`(.*?)`", cells)) == sorted(case_names())
