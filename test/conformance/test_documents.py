"""The feature table, the stock drivers' faults and the known differences name tests that exist."""

import configparser
import re
from pathlib import Path

import pytest

from conformance import features
from conformance.known_differences import DIFFERENCES

SOURCES = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
TESTS = set(re.findall(r"^def (test_\w+)", SOURCES, re.MULTILINE))
FAULTS = configparser.ConfigParser()
FAULTS.read_string(Path(__file__).with_name("stock_faults.ini").read_text())


def test_every_feature_in_the_table_has_a_test():
    needed = {name for marks in re.findall(r"@needs\((.*)\)", SOURCES)
              for name in re.findall('"(.*?)"', marks)}
    assert needed == set(features.table())


@pytest.mark.parametrize("name", FAULTS.sections(), ids=lambda name: FAULTS[name]["commit"])
def test_a_fault_of_the_stock_drivers_has_a_test_or_a_reason(name):
    tests = set(FAULTS[name].get("tests", "").split())
    assert tests - TESTS == set(), name
    assert tests or FAULTS[name].get("review"), name


def test_every_known_difference_names_a_test():
    for patterns in DIFFERENCES.values():
        for pattern in "|".join(patterns).split("|"):
            start = "test_" + re.match(r"\w+", pattern)[0]
            assert any(name.startswith(start) for name in TESTS), pattern
