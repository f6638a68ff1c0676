"""Finding devices, by PCI address and by interface name."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from conformance.cards import EVERY_CARD
from conformance.checks import assert_carries_traffic, driver_lines, refused
from support.ethdev.frames import frame
from support.ethdev.port import contents
from support.sim import mac_address, pci_address

on = pytest.mark.on


def stock_pci_ids(library):
    """What DPDK's own driver claims, from the description that is built into it."""
    directory = subprocess.check_output(["pkg-config", "--variable=libdir", "libdpdk"], text=True)
    binary = Path(directory.strip(), f"librte_{library}.so").read_bytes()
    descriptions = map(json.loads, re.findall(rb"PMD_INFO_STRING= (\{[^\0]*\})", binary))
    ids = {f"{entry[1]:04x}" for each in descriptions for entry in each["pci_ids"]}
    assert ids
    return sorted(ids)


def assert_each_port_has_its_own_wire(ports):
    for port in ports:
        port.start()
    for port in ports:
        frames = [frame(dst=mac_address(port.wire))]
        mbuf, = port.receive(frames)
        assert ([mbuf.data], mbuf.port) == (frames, port.id)
        assert port.send(frames) == frames
        assert not any(other.drain() or other.sent() for other in ports)


@on(card="cx3")
@pytest.mark.parametrize("pci_id", stock_pci_ids("net_mlx4"))
def test_every_mlx4_id_forwards(rig, pci_id):
    assert_carries_traffic(rig.open(pci_id=pci_id).start())


@on(card="cx5")
@pytest.mark.parametrize("pci_id", stock_pci_ids("net_mlx5"))
def test_every_mlx5_id_forwards(rig, pci_id):
    assert_carries_traffic(rig.open(pci_id=pci_id).start())


@EVERY_CARD
def test_the_port_describes_its_device(port, target):
    info = port.info()
    stock_name = {"mlx4": "net_mlx4", "mlx5": "mlx5_pci"}[target.family]
    assert info.driver_name == (stock_name if target.is_stock else "net_mlxq")
    assert info.device == pci_address()
    assert info.if_index != 0
    assert port.macaddr_get().lower() == mac_address()
    assert port.dev_socket_id() == 0


def test_two_ports_are_independent(rig):
    ports = rig.launch(ports=2).probe_all()
    assert [port.wire for port in ports] == [0, 1]
    assert_each_port_has_its_own_wire(ports)


def test_closing_one_port_leaves_the_other_running(rig):
    second, first = reversed(rig.launch(ports=2).probe_all())
    first.start()
    second.start().dev_stop()
    second.dev_close()
    assert_carries_traffic(first)


@on(card="cx3")
@pytest.mark.parametrize("index", [0, 1])
def test_the_port_devarg_picks_one_of_two(rig, index):
    port = rig.open(f"port={index}", ports=2)
    assert port.wire == index
    assert_each_port_has_its_own_wire([port])


@on(card="cx3")
def test_both_ports_go_with_a_detach_and_return_with_a_probe(rig):
    rig.launch(ports=2)
    for _ in range(2):
        ports = rig.probe()
        assert len(ports) == 2
        assert_each_port_has_its_own_wire(ports)
        rig.detach()
        assert rig.shell.ports() == []
        assert rig.report()["objects_left"] == {}


@on(driver="mlxq")
def test_ports_are_found_by_interface_name(rig, target):
    rig.launch(ports=2)
    ports = [port for name, index in (("net_mlxq0", 1), ("net_mlxq1", 0))
             for port in rig.probe_device(f"{name},iface=sim{index},path={target.path}")]
    assert [port.wire for port in ports] == [1, 0]
    assert_each_port_has_its_own_wire(ports)


@on(driver="mlxq", path="direct")
def test_the_default_path_is_direct(rig, target):
    port, = rig.probe_device(pci_address())
    port.start()
    assert port.rx_burst_mode_get(0).startswith(f"direct {target.family}")
    assert port.tx_burst_mode_get(0).startswith(f"direct {target.family}")


@on(card=("cx3", "cx5"), path="direct")
@pytest.mark.parametrize("device, words", [
    ("net_mlxq0", ["iface"]),
    ("net_mlxq0,iface=nowhere0", ["nowhere0"]),
    ("net_mlxq0,iface=lo", ["lo"]),
    ("net_mlxq0,iface=../sim0", ["../sim0"]),
    ("net_mlxq0,iface=%s%n", ["%s%n"]),
    ("net_mlxq0,iface=" + "x" * 40, ["xxxxxxxx"]),
])
def test_a_missing_interface_is_named(rig, device, words):
    with refused() as caught:
        rig.probe_device(device)
    line, = driver_lines(caught.value.log)
    assert all(word in line for word in words)
    assert rig.shell.ports() == []


def test_a_probe_and_a_close_leave_nothing_behind(rig):
    def use_once():
        assert_carries_traffic(rig.open().start(rx_queues=2, tx_queues=2))
        rig.close_all()
        return rig.resources()

    assert use_once() == use_once()


def test_the_interfaces_mtu_holds_until_configure(rig):
    rig.interface().mtu = 9000
    port = rig.open()
    assert port.dev_get_mtu() == 9000
    port.start(mtu=1500)
    assert (port.dev_get_mtu(), rig.interface().mtu) == (1500, 1500)
    assert contents(port.receive([frame(size=1514), frame(size=4000)])) == [frame(size=1514)]
