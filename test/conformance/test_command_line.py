"""Devices as they are named on EAL's command line."""

import re

import pytest

from support.build import plugin
from support.sim import Sim
from support.target import unprivileged_eal_args


def probe(sim, *devices):
    """The MAC addresses of testpmd's ports, and what the driver logged."""
    result = sim.run(["dpdk-testpmd", *unprivileged_eal_args(), "--no-telemetry", "-d", plugin(),
                      *devices, "--", "-i", "--total-num-mbufs=4096"], stdin="quit\n")
    assert result.status == 0, result.stderr
    return (re.findall(r"^Port \d+: (\S+)$", result.stdout, re.MULTILINE),
            re.findall(r"^net_mlxq: (.*)$", result.stderr, re.MULTILINE))


def test_an_address_that_no_device_has_is_named_with_those_that_would_work():
    ports, lines = probe(Sim("cx5", ports=2), "-a", "3B:00.0", "-a", "5e:00.0")
    assert ports == ["02:00:00:00:00:01"]
    assert lines == ["0000:5e:00.0: there is no such device; "
                     "the ConnectX devices are 0000:3b:00.0, 0000:3b:00.1"]


@pytest.mark.parametrize("card", ["cx3", "cx5"])
def test_a_port_that_is_named_by_its_interface_is_not_probed_twice(card):
    ports, lines = probe(Sim(card, ports=2), "--vdev", "net_mlxq0,iface=sim0")
    assert (ports, lines) == (["02:00:00:00:00:02", "02:00:00:00:00:01"], [])
