"""The documents and the list of known differences name only what exists."""

import re
from pathlib import Path

from conformance import features
from conformance.known_differences import DIFFERENCES

SOURCES = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
TESTS = set(re.findall(r"^def (test_\w+)", SOURCES, re.MULTILINE))


def test_every_feature_in_the_table_has_a_test():
    needed = {name for marks in re.findall(r"@needs\((.*)\)", SOURCES)
              for name in re.findall('"(.*?)"', marks)}
    assert needed == set(features.table())


def test_every_kind_of_fault_has_a_test_or_a_reason():
    faults = list(features.rows("testing.md", "Fault"))
    assert len(faults) == 34
    for fault in faults:
        named = set(re.findall(r"`(test_\w+)`", fault["Test"]))
        assert named <= TESTS
        assert named or fault["Test"].startswith("Review only")


def test_every_known_difference_names_a_test():
    for patterns in DIFFERENCES.values():
        for pattern in "|".join(patterns).split("|"):
            start = "test_" + re.match(r"\w+", pattern)[0]
            assert any(name.startswith(start) for name in TESTS), pattern
