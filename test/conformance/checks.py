"""Assertions that several files share."""

import contextlib

import pytest

from support.console import wait_until
from support.ethdev.frames import numbered
from support.ethdev.port import contents
from support.ethdev.shell import Refused


def assert_carries_traffic(port, count=25):
    frames = numbered(count, (60, 128, 1000))
    assert contents(port.receive(frames)) == frames
    assert port.send(frames) == frames


def assert_recovers(port):
    """A queue in error is reset by a later burst."""
    probe = numbered(1, first=9999)
    wait_until(lambda: port.receive(probe), "Rx to resume")
    wait_until(lambda: port.tx_burst(probe) and port.sent(), "Tx to resume")
    assert_carries_traffic(port)


def driver_lines(log):
    return [line for line in log.splitlines() if line.startswith("net_mlxq:")]


@contextlib.contextmanager
def refused(*codes, naming=()):
    """The block fails with one of these errnos, and its log holds all of these words."""
    with pytest.raises(Refused) as caught:
        yield caught
    assert not codes or caught.value.errno in codes, caught.value
    for word in naming:
        assert str(word) in caught.value.log, caught.value


@contextlib.contextmanager
def warned(rig, *words):
    """mlxq logs a line with all of these words during the block. A stock driver need not."""
    before = len(driver_lines(rig.log()))
    yield
    lines = driver_lines(rig.log())[before:]
    assert rig.target.is_stock or any(all(str(word) in line for word in words)
                                      for line in lines), lines
