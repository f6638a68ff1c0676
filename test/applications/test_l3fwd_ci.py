"""app/examples/l3fwd-ci, on unmodified l3fwd. MLXQ_ROUNDS repeats the run that must pass."""

import os
import re
import subprocess

import pytest

from support.build import BUILD, ROOT, TIMEOUT, skip_if_sanitized

L3FWD = BUILD / "test/programs/l3fwd"


@pytest.fixture
def job(tmp_path):
    """Runs the script, on an l3fwd that has these further options."""
    skip_if_sanitized()
    if not L3FWD.exists():
        pytest.skip("l3fwd was not built: install dpdk-doc and set the build up again")

    def run(budget, options=""):
        program = tmp_path / "my router"
        program.write_text(f'#!/bin/sh\nexec "$L3FWD" "$@" {options}\n')
        program.chmod(0o755)
        return subprocess.run(
            [ROOT / "app/examples/l3fwd-ci", program, str(budget)], cwd=tmp_path, text=True,
            env={**os.environ, "PATH": f"{BUILD}:{os.environ['PATH']}", "L3FWD": str(L3FWD)},
            stdin=subprocess.DEVNULL, capture_output=True, timeout=10 * TIMEOUT)
    return run


def cost_of(result):
    return float(re.search(r"^mlxq +([\d.]+)", result.stdout, re.M)[1])


def test_it_passes_until_a_packet_costs_more(job):
    costs = []
    for _ in range(int(os.environ.get("MLXQ_ROUNDS", 1))):
        result = job(costs[0] * 1.05 if costs else 10_000)
        assert result.returncode == 0, result.stdout[-3000:] + result.stderr
        costs.append(cost_of(result))
    print("instructions per packet:", costs)
    assert max(costs) < 1.01 * min(costs)

    dearer = job(costs[0] * 1.05, "--parse-ptype")
    assert dearer.returncode == 1 and "is more than --max" in dearer.stderr


def test_it_fails_when_one_frame_is_dropped(job):
    result = job(10_000, "--max-pkt-len 1000")
    assert result.returncode == 1 and len(re.findall(r"^[<>] ", result.stdout, re.M)) == 1
    assert "63 frames delivered, 1 dropped (1 over_mtu)" in result.stderr
