"""The structure that doc/architecture.md describes."""

import re

from support.build import ROOT

DRIVER = ROOT / "drivers/net/mlxq"
HOST = ROOT / "lib/host"

# Each folder may include its own headers, and those of the folders that are listed for it.
BURSTS = ["base", "burst/common", "burst/isa", "burst/rx", "burst/tx", "burst"]
MAY_INCLUDE = {
    "host": [],
    "loader": [],
    "base": ["host"],
    **{folder: BURSTS[:index] for index, folder in enumerate(BURSTS) if index != 0},
    "burst/tx": BURSTS[:3],
    "device": ["host", "base"],
    "memory": ["host", "base", "burst/common", "device"],
    "backend": ["host", *BURSTS, "device"],
    "steering": ["base", "device", "backend"],
    "queue": [*BURSTS, "memory", "backend"],
    "ethdev": ["host", *BURSTS, "device", "memory", "backend", "steering", "queue"],
}


def sources(*directories):
    found = [path for directory in directories for path in directory.rglob("*")
             if path.suffix in (".h", ".cpp")]
    assert found
    return found


def folder_of(path):
    return "host" if path.parent == HOST else str(path.parent.relative_to(DRIVER))


def included_by(path):
    """The headers of the driver and of lib/host, found as the compiler finds them."""
    for name in re.findall(r'#include "(.*)"', path.read_text()):
        places = [(each / name).resolve() for each in (path.parent, DRIVER, HOST.parent)]
        header = next((place for place in places if place.exists()), None)
        if header and (header.is_relative_to(DRIVER) or header.parent == HOST):
            yield header


def test_includes_point_one_way():
    edges = {(folder_of(path), folder_of(header))
             for path in sources(DRIVER, HOST) for header in included_by(path)}
    edges -= {("burst/rx", "burst"), ("burst/tx", "burst")}  # A table fills bursts.h's structures.
    assert ("ethdev", "queue") in edges
    assert {(source, target) for source, target in edges
            if target not in (source, *MAY_INCLUDE[source])} == set()


def test_no_other_part_includes_the_drivers_headers():
    assert [(path, header) for path in sources(ROOT / "app", ROOT / "lib")
            for header in included_by(path) if header.is_relative_to(DRIVER)] == []


def test_the_model_shares_no_code_with_the_driver():
    assert [path for path in sources(ROOT / "lib/sim") if any(included_by(path))] == []


def test_one_file_of_the_driver_asks_for_the_family():
    question = re.compile(r"Family::|is_mlx[45]|->family\b")
    asking = [path for path in sources(DRIVER) if question.search(path.read_text())]
    assert asking == [DRIVER / "backend/backend.cpp"]


def test_no_burst_has_conditional_compilation():
    folders = [DRIVER / "burst" / name for name in ("common", "isa", "rx", "tx")]
    assert [path for path in sources(*folders) if "\n#if" in path.read_text()] == []
