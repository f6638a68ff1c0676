"""The EEPROM of the port's cable or transceiver."""

import errno

import pytest

from conformance.cards import EACH_FAMILY
from conformance.checks import refused
from support import telemetry

on, needs = pytest.mark.on, pytest.mark.needs
pytestmark = EACH_FAMILY

SFF_8636 = 3


@needs("Module EEPROM")
def test_any_part_of_each_ports_eeprom_can_be_read(rig, target):
    size = 256 if target.family == "mlx4" else 640
    for port in rig.launch(ports=2).probe_all():
        assert port.dev_get_module_info() == {"type": SFF_8636, "eeprom_len": size}
        whole = bytes.fromhex(port.module_eeprom(0, size))
        assert whole[196:212] == f"SIM000{port.wire}".ljust(16).encode()
        assert (sum(whole[128:191]) % 256, sum(whole[192:223]) % 256) == (whole[191], whole[223])
        assert bytes.fromhex(port.module_eeprom(147, 30)) == whole[147:177]
        for offset, length in ((size - 1, 2), (2**32 - 1, 2)):
            with refused(errno.EINVAL):
                port.module_eeprom(offset, length)


@needs("Module EEPROM")
@pytest.mark.linux
@on(card="cx5")
def test_its_upper_pages_follow_the_first(port):
    whole = bytes.fromhex(port.module_eeprom(0, 640))
    assert whole[196:203] == b"SIM0000" and sum(whole[128:191]) % 256 == whole[191]
    assert bytes.fromhex(port.module_eeprom(250, 200)) == whole[250:450]


@needs("Module EEPROM")
def test_dpdk_can_decode_it(rig):
    port = rig.open(telemetry=True)
    fields = telemetry.ask(rig.shell.directory, f"/ethdev/module_eeprom,{port.id}")
    assert (fields["Vendor name"], fields["Vendor SN"]) == ("mlxq sim", "SIM0000")
    assert "QSFP" in fields["Identifier"] and "Copper" in fields["Transmitter technology"]


@on(driver="mlxq")
def test_reading_it_takes_net_admin(port, rig):
    rig.fault("no-net-admin")
    with refused(errno.EPERM, naming=["module", "CAP_NET_ADMIN"]):
        port.module_eeprom(0, 1)
