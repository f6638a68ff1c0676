"""The imitation of the kernel must answer questions.cpp as Linux does, or differ for a reason."""

import fnmatch
import subprocess

import pytest

from support.build import BUILD
from support.guest import KERNEL, TIMEOUT, linux, needs_guest
from support.sim import Sim, read_report

pytestmark = [needs_guest, pytest.mark.skipif(KERNEL != "linux", reason="it imitates Linux 6.1")]

QUESTIONS = BUILD / "test/linux/questions"
POOR_CARD = ("no-capabilities,port=1", "slow-pcie,port=1", "link-down,port=1")
UNPRIVILEGED = ("no-net-raw", "no-net-admin", "memlock,bytes=65536")
IN_GUEST = ('"$0" && prlimit --memlock=65536'
            ' setpriv --bounding-set=-net_raw,-net_admin,-ipc_lock "$0" unprivileged')

# Each reason has patterns for "QUESTION: LINUX'S ANSWER / THE IMITATION'S".
KNOWN_DIFFERENCES = {
    "The guest has two processors and no NUMA nodes.": [
        "*device vectors: 2 / 8",
        "*/numa_node: -1 / 0",
    ],
    "The firmware model has no RoCE or SR-IOV. Real cards mostly do, as the imitation shows.": [
        "*gid 0: none / 0xfffe00000?",
        "*gid count: 0 / 1",
        "*/ports/1/gid*: ENOENT / *",
        "*/sriov_numvfs: ENOENT / 0",
    ],
    "The imitation leaves out what mlxq does not need.": [
        "*clock info: ok / EINVAL",
        "*devx context: ok / EOPNOTSUPP",
        "*device flag 20: 1 / 0",  # XRC
        "*qp with mlx5 flag [12]: ok / EOPNOTSUPP",  # Loopback
        "cq moderation: ok / EOPNOTSUPP",
        "cq resize: ENOSYS / EOPNOTSUPP",
        "flow with flag 2: ok / EOPNOTSUPP",  # IBV_FLOW_ATTR_FLAGS_DONT_TRAP
        "statistic *: exists / not asked",
    ],
    "The imitation refuses what Linux takes by accident.": [
        "mr of inaccessible memory: ok / EFAULT",
        "rss fields 0x203*: ok / EOPNOTSUPP",  # An undefined bit
    ],
    "The imitation's sysfs is plain files, whose reading cannot fail.": [
        "*/phys_switch_id: EOPNOTSUPP / ENOENT",
        "down, */carrier: EINVAL / 0",
        "down, */speed: EINVAL / -1",
    ],
    "The imitation gives each interface an address, for programs that look for one.": [
        "IP address: EADDRNOTAVAIL / ok",
    ],
    "no-capabilities leaves Linux the offloads that mlx5e needs, and mlx5_ib its clock.": [
        "poor card, device flag 26: 1 / 0",
        "poor card, device raw_packet_caps: 0x5 / 0x0",
        "poor card, device tso_caps.*: * / 0x0",
        "poor card, qp with flag 9: ok / EOPNOTSUPP",
        "poor card, wq with flag 0: ok / EOPNOTSUPP",
        "poor card, wq told to strip VLANs: ok / EOPNOTSUPP",
        "poor card, device completion_timestamp_mask: * / 0x0",
        "poor card, device hca_core_clock: * / 0x0",
        "poor card, clock: ok / EOPNOTSUPP",
    ],
}
PATTERNS = [pattern for patterns in KNOWN_DIFFERENCES.values() for pattern in patterns]


def answers_in(printed):
    pairs = [line.split(": ", 1) for line in printed.splitlines()]
    answers = {question: answer.strip() for question, answer in pairs}
    assert len(answers) == len(pairs), "two questions have one name"
    return answers


def ask_linux(scratch):
    report = scratch / "report.json"
    command = linux("--ports=2", "--report", report, *(f"--fault={each}" for each in POOR_CARD))
    done = subprocess.run([*command, "sh", "-c", IN_GUEST, QUESTIONS], cwd=scratch, text=True,
                          stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT)
    assert done.returncode == 0, done.stderr
    assert read_report(report)["objects_left"] == {}
    return answers_in(done.stdout)


def ask_imitation():
    runs = [Sim(ports=2, faults=POOR_CARD).run([QUESTIONS]),
            Sim(faults=UNPRIVILEGED).run([QUESTIONS, "unprivileged"])]
    for run in runs:
        assert run.status == 0, run.stderr
        assert run.report["objects_left"] == {}
    return answers_in("".join(run.stdout for run in runs))


def test_the_answers_differ_only_as_listed(tmp_path):
    imitated, real = ask_imitation(), ask_linux(tmp_path)
    assert len(real.keys() & imitated.keys()) > 900
    differences = [f"{name}: {real.get(name, 'not asked')} / {imitated.get(name, 'not asked')}"
                   for name in real | imitated if real.get(name) != imitated.get(name)]
    known = {pattern: fnmatch.filter(differences, pattern) for pattern in PATTERNS}
    problems = [f"new: {line}" for line in differences
                if not any(line in lines for lines in known.values())]
    problems += [f"stale: {pattern}" for pattern, lines in known.items() if not lines]
    assert not problems, "\n".join(problems)
