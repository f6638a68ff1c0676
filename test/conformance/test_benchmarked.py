"""Every offload that mlxq advertises has a cell in `mlxq bench`."""

import json
import subprocess

import pytest

from support.build import MLXQ, TIMEOUT
from support.ethdev.constants import RxOffload, TxOffload


def benchmarked(cells, direction, offloads):
    listing = subprocess.check_output([MLXQ, "bench", "--list", "--json", cells], timeout=TIMEOUT)
    return offloads(sum({offloads[name] for cell in json.loads(listing)["cells"]
                         for name in cell[f"{direction}_offloads"]}))


@pytest.mark.on(path=("direct", "verbs"))
@pytest.mark.parametrize("direction, offloads", [("rx", RxOffload), ("tx", TxOffload)])
def test_every_advertised_offload_has_a_cell(port, direction, offloads):
    advertised = getattr(port.info(), f"{direction}_offload_capa")

    assert offloads(advertised & ~int(benchmarked("direct", direction, offloads))) == offloads(0)


@pytest.mark.on(path="stock", card="cx3")
@pytest.mark.parametrize("direction, offloads", [("rx", RxOffload), ("tx", TxOffload)])
def test_cx3_has_a_cell_wherever_it_has_a_peer(port, direction, offloads):
    advertised = getattr(port.info(), f"{direction}_offload_capa")
    shared = advertised & benchmarked("direct", direction, offloads)
    if direction == "tx":
        shared &= ~TxOffload.GRE_TNL_TSO  # mlxq has it only from ConnectX-4 on.

    assert offloads(shared & ~int(benchmarked("cx3", direction, offloads))) == offloads(0)
