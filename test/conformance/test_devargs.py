"""Device arguments: mlxq's own, the stock drivers', and wrong ones."""

import contextlib
import re

import pytest

from conformance.checks import assert_carries_traffic, driver_lines, refused
from support import telemetry
from support.ethdev.frames import numbered
from support.ethdev.shell import Refused
from support.sim import pci_address

on = pytest.mark.on
pytestmark = on(driver="mlxq")


@on(card=("cx3", "cx5"), path="direct")
@pytest.mark.parametrize("devargs, words", [
    ("colour=red", ["colour", "poll_batch"]),
    ("path=fast", ["path", "fast", "direct", "verbs"]),
    ("path=", ["path", "verbs"]),
    ("path", ["path"]),
    ("poll_batch=0", ["poll_batch", "1", "256"]),
    ("poll_batch=-1", ["poll_batch", "-1"]),
    ("poll_batch=ten", ["poll_batch", "ten"]),
    ("poll_batch=8x", ["poll_batch", "8x"]),
    ("poll_batch=%s%n", ["poll_batch", "%s%n"]),
    ("tx_signal=-1", ["tx_signal", "-1"]),
    ("tx_signal=99999999999999999999999", ["tx_signal", "99999999999999999999999"]),
    ("txq_mpw_en=maybe", ["txq_mpw_en", "maybe"]),
    ("port=7", ["port", "7"]),
    ("driver_name=mlx5_pci", ["driver_name", "mlx5_pci", "stock"]),
])
def test_a_bad_devarg_gets_one_line_that_names_it(rig, devargs, words):
    with refused() as caught:
        rig.probe_device(f"{pci_address()},{devargs}")
    line, = driver_lines(caught.value.log)
    assert all(word in line for word in words), line
    assert rig.shell.ports() == []
    assert_carries_traffic(rig.open().start())


@on(path="verbs")
@pytest.mark.parametrize("asked, batch", [(64, 64), (256, 256), (100_000, 256)])
def test_a_poll_batch_over_256_is_clamped(rig, asked, batch):
    port = rig.open(f"poll_batch={asked}", telemetry=True).start(rx_size=1024)
    assert any("clamped" in line for line in driver_lines(rig.log())) == (asked != batch)
    frames = numbered(600)
    assert [mbuf.data for mbuf in port.receive(frames, size=600)] == frames
    # A failed queue flushes its whole ring, and a burst ends with the poll that finds the error.
    rig.fault("rx-error")
    port.offer(frames)
    assert port.rx_burst(600) == []
    polled = telemetry.ask(rig.shell.directory, f"/mlxq/port,{port.id}")["rx_completions"]
    assert polled - len(frames) == batch


@pytest.mark.parametrize("devargs, noted", [
    ("mprq_log_stride_size=11,mprq_max_memcpy_len=64,rx_vec_en=0,rxq_cqe_comp_en=0", "mprq_"),
    ("dv_flow_en=1,txq_inline=128,txq_inline_min=18,txqs_min_inline=0,txq_mpw_en=0", "dv_flow_en"),
    ("sq_db_nc=1,tx_db_nc=1,mr_ext_memseg_en=0,mr_mempool_reg_en=0", "mr_ext_memseg_en"),
], ids=["rx", "tx", "rare"])
def test_the_stock_drivers_devargs_are_accepted_with_a_note(rig, devargs, noted):
    assert_carries_traffic(rig.open(devargs).start())
    assert any(noted in line for line in driver_lines(rig.log()))


@on(card="cx5", path="direct")
def test_class_eth_stays_with_mlxq(rig):
    assert rig.open("class=eth").info().driver_name == "net_mlxq"


@on(card="cx5", path="direct")
@pytest.mark.parametrize("devargs", ["representor=[0-1]", "class=vdpa", "class=eth:regex"])
def test_representors_and_other_classes_are_passed_to_the_stock_driver(rig, devargs):
    """The model has no switch and no DevX, so the stock driver must only fare as it does alone."""
    def drivers_of_the_ports():
        rig.launch().reusable = False
        with contextlib.suppress(Refused):
            rig.probe_device(f"{pci_address()},dv_flow_en=0,{devargs}")
        assert re.search("^mlx5_(net|common): ", rig.log(), re.MULTILINE), "it was never asked"
        return [rig.shell.rte_eth_dev_info_get(port)["driver_name"] for port in rig.shell.ports()]

    beside_mlxq = drivers_of_the_ports()
    line, = driver_lines(rig.log())
    assert f"leaving it to DPDK's own driver, which has '{devargs.partition('=')[0]}'" in line
    rig.switch(path="stock")
    assert beside_mlxq == drivers_of_the_ports()


STOCK_NAMES = {"cx3": "net_mlx4", "cx5": "mlx5_pci"}


@on(card=("cx3", "cx5"), path="direct")
@pytest.mark.parametrize("device", [pci_address(), "net_mlxq0,iface=sim0"], ids=["pci", "vdev"])
@pytest.mark.linux
def test_a_port_can_have_the_stock_drivers_name(rig, target, device):
    """The device is removed under that name, and has mlxq's again at its next probe."""
    for devargs, name in ((",driver_name=stock", STOCK_NAMES[target.card]), ("", "net_mlxq")):
        port, = rig.probe_device(device + devargs)
        assert port.info().driver_name == name
        assert port.start().rx_burst_mode_get(0).startswith("direct")
        assert_carries_traffic(port)
        rig.close_all()
    rig.switch(path="stock")
    assert rig.open().info().driver_name == STOCK_NAMES[target.card]


@on(card="cx5", path="direct")
def test_the_environment_gives_defaults_that_a_device_overrides(rig):
    rig.launch(ports=2, env={"MLXQ_DEVARGS": " path=verbs, driver_name=stock,\n"})
    first, = rig.probe_device(pci_address(0))
    second, = rig.probe_device(f"{pci_address(1)},path=direct,driver_name=mlxq")
    assert [(port.info().driver_name, port.start().rx_burst_mode_get(0).split()[0])
            for port in (first, second)] == [("mlx5_pci", "verbs"), ("net_mlxq", "direct")]


@on(card="cx3", path="direct")
@pytest.mark.parametrize("device, wire", [(pci_address(), 1), (f"{pci_address()},port=0", 0),
                                          ("net_mlxq0,iface=sim0", 0)])
def test_a_device_that_names_its_port_overrides_the_environments(rig, device, wire):
    rig.launch(ports=2, env={"MLXQ_DEVARGS": "port=1"})
    assert [port.wire for port in rig.probe_device(device)] == [wire]


@on(card="cx5", path="direct")
@pytest.mark.parametrize("text, word", [("colour=red", "colour"), ("iface=sim0", "iface"),
                                        ("representor=0", "representor")])
def test_a_bad_default_is_blamed_on_the_environment(rig, text, word):
    with refused(naming=["MLXQ_DEVARGS", word]):
        rig.open(env={"MLXQ_DEVARGS": text})
