"""Which cards a test runs on: those where its result can differ.

A cx3 is a family of its own. A cx4 differs from a cx5 in how it sends: each WQE must inline the
Ethernet header, and there is no enhanced multi-packet send. Beyond that, a cx4 and a cx6 differ
from a cx5 only in their PCI ids, firmware versions, and link and PCIe speeds.

So a test runs on cx3, cx4 and cx5, unless it has one of the marks below or names its cards with
`on(card=...)`. MLXQ_ALL_CARDS=1 runs each test on every card that its `on` marks allow.
"""

import os

import pytest

from support.sim import CARDS

EVERY_CARD = pytest.mark.cards(*CARDS)
# For a test whose subject is not sending.
EACH_FAMILY = pytest.mark.cards("cx3", "cx5")


def cards_of(node):
    if (os.environ.get("MLXQ_ALL_CARDS") == "1"
            or any("card" in mark.kwargs for mark in node.iter_markers("on"))):
        return CARDS
    mark = node.get_closest_marker("cards")
    return mark.args if mark else ("cx3", "cx4", "cx5")
