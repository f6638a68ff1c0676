"""mlxq bench. Nothing here depends on how long anything takes."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from support.build import MLXQ, ROOT, TIMEOUT, skip_if_sanitized

BASE = "cx5/direct/base"

# The tests that share one measurement stay in one process.
pytestmark = pytest.mark.xdist_group("bench")


def bench(*arguments):
    return subprocess.run([MLXQ, "bench", *arguments], capture_output=True, text=True,
                          timeout=5 * TIMEOUT)


@pytest.fixture(scope="module")
def measure():
    skip_if_sanitized()
    return bench


@pytest.fixture(scope="module")
def profiles(tmp_path_factory):
    return tmp_path_factory.mktemp("bench") / "it's 100% \"kept\""


@pytest.fixture(scope="module")
def report(measure, profiles):
    result = measure(BASE, "cx5/verbs/base", "--json", "--keep", profiles)
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def cells(report):
    return {cell["name"]: cell for cell in report["cells"]}


def listed(*arguments):
    return bench("--list", *arguments).stdout.split()


def test_the_manual_describes_every_variation():
    page = (ROOT / "doc/performance.md").read_text().partition("## Results")[0]
    variations = {name.split("/")[2] for name in listed()}

    assert {"base", "scatter", "checksum", "tso", "rss"} <= variations
    for variation in variations:
        assert f"`{variation}`" in page or f"`{re.sub('[0-9]+$', 'N', variation)}`" in page


def test_json_lists_the_same_cells_with_their_offloads():
    cells = {cell["name"]: cell for cell in json.loads(bench("--list", "--json").stdout)["cells"]}

    assert list(cells) == listed()
    assert cells["cx5/direct/vlan-insert"]["tx_offloads"] == ["MBUF_FAST_FREE", "VLAN_INSERT"]


@pytest.mark.parametrize("pattern, expected", [
    ("cx4", ["cx4/direct/base", "cx4/verbs/base"]),
    ("burst-1", ["cx3/direct/burst-1", "cx5/direct/burst-1"]),
    ("cx5/*/groups-*", [f"cx5/direct/groups-{length}" for length in (8, 24, 32)]),
])
def test_a_filter_matches_whole_parts_of_a_name(pattern, expected):
    assert listed(pattern) == expected


def test_a_filter_that_matches_nothing_is_refused():
    result = bench("cx5/direct", "cx9")

    assert result.returncode == 2
    assert result.stderr == "mlxq: no cell matches 'cx9'; mlxq bench --list names them\n"


def test_the_gate_holds_both_paths_of_both_families():
    assert {f"{card}/{path}/base" for card in ("cx3", "cx5") for path in ("direct", "verbs")} \
        <= set(listed("--check"))


def test_the_peer_is_the_stock_driver_at_its_best(cells):
    stock = cells[BASE]["stock"]

    assert stock["driver"] == "mlx5_pci"
    assert stock["rx_burst_mode"].startswith("Vector")
    assert stock["tx_burst_mode"] == "Enhanced MPW + Fast Free"
    # For each 32 packets, one doorbell, one send of nine blocks and one completion of it.
    assert stock["doorbells"] == 1 / 32
    assert stock["descriptor_bytes"] == 16 + 9 * 64 / 32
    assert stock["completion_bytes"] == 64 + 64 / 32


def test_instructions_agree_with_callgrind_s_own_reader(cells, profiles):
    mlxq = cells[BASE]["mlxq"]
    profile = subprocess.check_output(
        ["callgrind_annotate", "--inclusive=yes", "cx5-direct-base.net_mlxq.callgrind"],
        cwd=profiles, text=True)

    for direction in ("rx", "tx"):
        count = re.search(rf"([\d,]+) .*:bench_{direction}_burst", profile)[1].replace(",", "")
        assert mlxq["instructions"][direction] == pytest.approx(int(count) / mlxq["packets"])


def test_instructions_repeat_exactly(measure, cells):
    again = json.loads(measure(BASE, "--json", "--no-cycles").stdout)["cells"][0]

    for side in ("mlxq", "stock"):
        assert again[side]["instructions"] == cells[BASE][side]["instructions"]
    assert again["warm_cycles"] is None


def test_only_the_verbs_path_runs_rdma_core(cells):
    verbs = cells["cx5/verbs/base"]["mlxq"]

    assert cells[BASE]["mlxq"]["instructions_in_rdma_core"] == 0
    assert verbs["instructions_in_rdma_core"] > verbs["instructions_outside_rdma_core"] > 0


def test_cycles_are_reported_warm_and_cold(cells):
    for caches in ("warm_cycles", "cold_cycles"):
        assert set(cells[BASE][caches]) == {"mlxq", "stock", "ratio", "noise"}


def test_the_gate_fails_on_a_slower_driver(measure):
    result = measure("--check", "cx3/verbs/base", "--devargs", "poll_batch=1")

    assert result.returncode == 1
    assert "MISSED cx3/verbs/base: instructions / stock is" in result.stdout


def test_a_cell_that_cannot_run_fails_with_the_driver_s_reason(measure):
    result = measure("cx3/verbs/base", "--devargs", "pol_batch=1")

    assert result.returncode == 1
    assert re.search("FAILED cx3/verbs/base: .*pol_batch", result.stdout)


def figures(report, doc):
    shutil.copy(ROOT / "doc/performance.md", doc)
    (doc / "results.json").write_text(json.dumps(report))
    return subprocess.run(
        [sys.executable, ROOT / "app/bench/figures.py", doc / "results.json", doc],
        capture_output=True, text=True, timeout=TIMEOUT)


def test_figures_go_into_the_manual_and_its_chart(report, cells, tmp_path):
    assert figures(report, tmp_path).returncode == 0

    ratio = f"{cells[BASE]['instruction_ratio']:.2f}"
    page = (tmp_path / "performance.md").read_text()
    assert re.search(rf"\| {BASE} \| .* \| {ratio} \|", page)
    assert "| cx3/direct/base |" not in page.partition("## Results")[2]
    assert f"({ratio}×)" in (tmp_path / "performance.svg").read_text()


def test_figures_are_not_drawn_from_a_failed_cell(tmp_path):
    result = figures({"cells": [{"name": BASE, "errors": ["broken"]}]}, tmp_path)

    assert result.returncode == 1 and BASE in result.stderr
    assert not (tmp_path / "performance.svg").exists()


def test_mpi_is_measured_on_every_transport_and_judged_by_its_ratios(measure):
    result = measure("mpi", "--mpi-rounds", "1", "--json")
    assert result.returncode == 0, result.stdout + result.stderr
    mpi = json.loads(result.stdout)["mpi"]

    def median(transport, quantity):
        return mpi["transports"][transport][quantity]["median"]

    assert [name for name, each in mpi["transports"].items() if each["frames_lost"]] \
        == ["mlxq_lossy"]
    assert 0.005 < mpi["transports"]["mlxq_lossy"]["frames_lost"] < 0.015
    assert median("shared_memory", "latency_us") > 0
    latency, bandwidth, lossy = ratios = [
        median("mlxq", "latency_us") / median("tcp", "latency_us"),
        median("mlxq", "gigabytes_per_second") / median("tcp", "gigabytes_per_second"),
        median("mlxq_lossy", "gigabytes_per_second") / median("mlxq", "gigabytes_per_second")]
    assert [target["ratio"]["median"] for target in mpi["targets"]] == pytest.approx(ratios)
    assert [target["met"] for target in mpi["targets"]] \
        == [latency <= 0.12, bandwidth >= 1, lossy >= 0.5]


def test_mpi_needs_open_mpi_and_stays_out_of_the_gate():
    result = subprocess.run([MLXQ, "bench", "mpi"], capture_output=True, text=True,
                            env={"PATH": "/nowhere"}, timeout=TIMEOUT)

    assert result.returncode == 1 and "install openmpi-bin" in result.stdout
    assert bench("mpi", "--check").returncode == 2
