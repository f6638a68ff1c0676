"""Runs each test on every card and driver that its marks allow, and checks what it leaves."""

import functools
import os
import re

import pytest

from conformance import features, shapes
from conformance.cards import cards_of
from conformance.known_differences import NEEDS_THE_IMITATION, difference
from support import hugepages
from support.ethdev.guest_rig import GuestRig, GuestSession, GuestShell
from support.ethdev.rig import Rig, Shells
from support.guest import needs_guest
from support.target import LINUX_TARGETS, TARGETS

IN_GUEST = (needs_guest, pytest.mark.xdist_group("guest"))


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


def runs_on_linux(node):
    return node.get_closest_marker("linux") is not None or (
        os.environ.get("MLXQ_ALL_ON_LINUX") == "1" and "rig" in node.fixturenames
        and not re.match(f"test_(?:{NEEDS_THE_IMITATION})", node.name))


def pytest_generate_tests(metafunc):
    if "target" in metafunc.fixturenames:
        targets = [target for target in TARGETS if allowed(target, metafunc.definition)]
        if runs_on_linux(metafunc.definition):
            targets += [pytest.param(target, marks=IN_GUEST) for target in LINUX_TARGETS
                        if allowed(target, metafunc.definition)]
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


@pytest.fixture(scope="session")
def guest_shells(guest):
    idle = Shells(functools.partial(GuestShell, guest), limit=4)
    yield idle
    idle.finish()


@pytest.fixture
def rig(target, shells, request):
    if target.kernel == "linux":
        made = GuestRig(target, *map(request.getfixturevalue, ("guest_shells", "guest")))
    else:
        made = Rig(target, shells)
    yield made
    made.abandon()


@pytest.fixture
def session(target):
    """Hugepages that several processes can share."""
    if target.kernel == "linux":
        yield GuestSession()
        return
    if (reason := hugepages.why_not()) is not None:
        pytest.skip(reason)
    with hugepages.Session() as made:
        yield made


@pytest.fixture
def port(rig):
    """Probed with default devargs, and not yet configured."""
    return rig.open()
