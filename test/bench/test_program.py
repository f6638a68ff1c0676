"""`mlxq bench program`. test/applications runs it on l3fwd."""

import json
import os
import subprocess

import pytest

from support.build import BUILD, MLXQ, TIMEOUT, skip_if_sanitized
from support.target import Target

FORWARDER = BUILD / "app/examples/forwarder"


@pytest.fixture
def bench(tmp_path):
    skip_if_sanitized()
    scratch = tmp_path / "100%"
    scratch.mkdir()

    def run(*words):
        result = subprocess.run([MLXQ, "bench", "program", *map(str, words)], cwd=tmp_path,
                                env={**os.environ, "TMPDIR": str(scratch)}, text=True,
                                stdin=subprocess.DEVNULL, capture_output=True, timeout=10 * TIMEOUT)
        assert list(scratch.iterdir()) == []
        return result
    return run


def on_testpmd(*options, card="cx5", ports=1):
    """With mlxq's plugin and devargs, which the stock driver's run must leave out."""
    return ["--", "dpdk-testpmd", *Target(card, "direct").eal_args(ports=ports), "--",
            "--total-num-mbufs=8192", "--no-mlockall", *options]


def test_macswap_is_cheaper_on_mlxq_and_an_idle_port_adds_little(bench, tmp_path):
    result = bench("--json", "--keep=kept", *on_testpmd("--forward-mode=macswap"))
    assert result.returncode == 0, result.stderr
    busy = json.loads(result.stdout)
    cost = busy["mlxq"]["instructions_per_packet"]
    assert 40 < cost < 0.7 * busy["stock"]["instructions_per_packet"] < 200
    assert busy["mlxq"]["sent"] == busy["mlxq"]["received"] >= 30_000
    assert "librte_net_mlxq" in (tmp_path / busy["mlxq"]["profile"]).read_text()
    assert "librte_net_mlx5" in (tmp_path / busy["stock"]["profile"]).read_text()

    result = bench("--json", "--max", cost / 2, "--wire=0=gen:count=10,rate=5",
                   *on_testpmd("--forward-mode=macswap", ports=2))
    assert result.returncode == 1 and "is more than --max" in result.stderr
    assert cost <= json.loads(result.stdout)["mlxq"]["instructions_per_packet"] < cost + 3


@pytest.mark.parametrize("words, reason", [
    (["--", "sh", "-c", "echo last words"], "must be a DPDK program"),
    (["--", FORWARDER, "--no-such-option"], "before it started a port"),
    (on_testpmd("--forward-mode=txonly"), "sends without receiving"),
], ids=["not-dpdk", "no-port", "txonly"])
def test_it_says_why_it_cannot_measure(bench, words, reason):
    result = bench(*words)
    assert (result.returncode, result.stdout) == (1, "")
    assert reason in result.stderr and "Its output ends:" in result.stderr


@pytest.mark.parametrize("option", ["--max=0", "--max=nan", "--wire=gen:size=1"])
def test_a_bad_option_gets_one_line(bench, option):
    result = bench(option, "--", "true")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)


def test_a_device_that_stock_cannot_have_is_named(bench):
    result = bench("--", "dpdk-testpmd", "--vdev", "net_mlxq0,iface=sim0")
    assert result.returncode == 2 and "use -a 3b:00.0" in result.stderr
