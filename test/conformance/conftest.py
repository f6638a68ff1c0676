"""Runs each test on every card and driver that its marks allow, and checks what it leaves."""

import pytest

from conformance import features, shapes
from conformance.cards import cards_of
from conformance.known_differences import difference
from support import hugepages
from support.ethdev.rig import Rig, Shells
from support.target import TARGETS


def allowed(target, node):
    for mark in node.iter_markers("on"):
        for name, wanted in mark.kwargs.items():
            if getattr(target, name) not in (wanted if isinstance(wanted, tuple) else (wanted,)):
                return False
    return (target.card in cards_of(node)
            and all(features.has(target, name) for mark in node.iter_markers("needs")
                    for name in mark.args)
            and not any(features.has(target, name) for mark in node.iter_markers("lacks")
                        for name in mark.args))


def pytest_generate_tests(metafunc):
    if "target" in metafunc.fixturenames:
        targets = [target for target in TARGETS if allowed(target, metafunc.definition)]
        assert targets, f"{metafunc.definition.name} would run nowhere"
        metafunc.parametrize("target", targets, ids=str)


def pytest_itemcollected(item):
    target = getattr(item, "callspec", None) and item.callspec.params.get("target")
    if target and (reason := difference(target, item.name)):
        item.add_marker(pytest.mark.xfail(reason=reason, strict=True))


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item):
    """Follows the test's body, so that a leak fails the test rather than its teardown."""
    if "rig" in item.funcargs:
        rig = item.funcargs["rig"]
        rig.finish()
        assert rig.shapes["mlxq"] - shapes.known() == set(), "see sourced_shapes.txt"


@pytest.fixture(scope="session")
def shells():
    idle = Shells()
    yield idle
    idle.finish()


@pytest.fixture
def rig(target, shells):
    made = Rig(target, shells)
    yield made
    made.abandon()


@pytest.fixture
def session():
    """Hugepages that several processes can share."""
    if (reason := hugepages.why_not()) is not None:
        pytest.skip(reason)
    with hugepages.Session() as made:
        yield made


@pytest.fixture
def port(rig):
    """Probed with default devargs, and not yet configured."""
    return rig.open()
