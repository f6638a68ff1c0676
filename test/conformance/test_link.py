"""Link state and events, pause frames and the firmware version."""

import re

import pytest

from conformance.cards import EACH_FAMILY, EVERY_CARD
from conformance.checks import assert_carries_traffic
from support.console import wait_until
from support.ethdev.constants import Pause
from support.ethdev.frames import numbered
from support.ethdev.rig import IFF_UP

on = pytest.mark.on
pytestmark = EACH_FAMILY

# Megabits, and the bit of speed_capa.
SPEEDS = {"cx3": (40_000, 1 << 11), "cx4": (100_000, 1 << 14), "cx5": (100_000, 1 << 14),
          "cx6": (200_000, 1 << 15)}
FIRMWARE = {"cx3": "2.42.5000", "cx4": "12.28.2006", "cx5": "16.35.2000", "cx6": "20.35.2000"}


def is_up(port):
    return bool(port.link_get_nowait()["link_status"])


@EVERY_CARD
def test_the_link_is_up_at_the_cards_speed(port, target):
    speed, capability = SPEEDS[target.card]
    assert port.start().link_get() == {"link_status": 1, "link_speed": speed, "link_duplex": 1,
                                       "link_autoneg": 1}
    assert port.info().speed_capa & capability


@on(card="cx6", path="direct")
@pytest.mark.parametrize("pci_id, speed, bit", [("1021", 400_000, 16), ("1023", 800_000, 17)])
def test_the_fastest_links_are_listed(rig, pci_id, speed, bit):
    port = rig.open(pci_id=pci_id).start()
    assert (port.link_get()["link_speed"], port.info().speed_capa.bit_length()) == (speed, bit + 1)


@pytest.mark.linux
def test_polling_sees_the_cable_pulled_and_plugged_in(port, rig):
    port.start()
    rig.shell.set_link(0, 0)
    assert not is_up(port)
    assert port.receive(numbered(4)) == port.send(numbered(4)) == []
    rig.shell.set_link(0, 1)
    assert is_up(port)
    assert_carries_traffic(port)
    assert rig.events() == []


@pytest.mark.linux
def test_the_link_can_be_set_down_and_up(port, rig):
    port.start().dev_set_link_down()
    assert not is_up(port) and not rig.interface().flags & IFF_UP
    assert port.receive(numbered(4)) == []
    port.dev_set_link_up()
    if rig.target.kernel == "linux":  # It reports a carrier from a work item, up to a second later.
        wait_until(lambda: is_up(port), "the link to come up")
    assert is_up(port)
    assert_carries_traffic(port)


def test_a_port_whose_interface_is_down_comes_up(rig):
    rig.interface().flags &= ~IFF_UP
    assert_carries_traffic(rig.open().start())


def test_each_link_change_gives_one_event_on_its_own_port(rig):
    ports = rig.launch(ports=2).probe_all()
    for port in ports:
        port.start(interrupts=["lsc"])
        wait_until(lambda: is_up(port), "the link")
    rig.events()
    for up in (0, 1, 0, 1):
        rig.shell.set_link(1, up)
        assert wait_until(rig.events, "a link event") == [(ports[1].id, "link")]
        assert [is_up(port) for port in ports] == [True, bool(up)]
    assert rig.events() == []


def test_pause_frames_can_be_set(port):
    port.start()
    for mode in (Pause.NONE, Pause.RX, Pause.TX, Pause.FULL):
        port.dev_flow_ctrl_set({"mode": mode})
        assert port.dev_flow_ctrl_get()["mode"] == mode


@EVERY_CARD
def test_the_firmware_version(port, target):
    version = port.firmware_version(64)
    assert re.match(re.escape(FIRMWARE[target.card]) + r"\b", version)
    assert port.firmware_version(4) == len(version) + 1
