"""Hosts that are set up wrongly, or that withhold things."""

import errno
import os
from pathlib import Path

import pytest

from conformance.checks import assert_carries_traffic, driver_lines, refused, warned
from support.build import skip_if_sanitized
from support.ethdev.constants import TxOffload
from support.ethdev.frames import STRANGER, frame
from support.ethdev.port import contents, packet, split
from support.sim import mac_address, pci_address

on = pytest.mark.on
pytestmark = on(driver="mlxq")
TWO_CARDS = on(card=("cx3", "cx5"), path="direct")


@TWO_CARDS
@pytest.mark.parametrize("fault, words", [
    ("no-uverbs", ["ib_uverbs"]),
    ("no-ib-driver", ["_ib"]),
    ("no-provider", ["ibverbs-providers"]),
    ("infiniband", ["LINK_TYPE_P1=ETH"]),
    ("no-access", ["/dev/infiniband"]),
    ("hide,path=/dev/infiniband/uverbs0", ["/dev/infiniband"]),
    ("no-net-raw", ["CAP_NET_RAW"]),
    ("memlock,bytes=0", ["ulimit -l"]),
    ("memlock,bytes=65536", ["ulimit -l"]),
])
def test_what_the_host_withholds_is_named_and_a_later_try_works(rig, fault, words):
    rig.reusable = False  # libibverbs remembers its devices.
    rig.fault(fault)
    with refused(naming=words):
        rig.open().start()
    rig.close_all()
    rig.clear()
    assert_carries_traffic(rig.open().start())


@TWO_CARDS
def test_a_locked_memory_limit_is_named_even_if_the_provider_loses_its_errno(rig):
    rig.fault("memlock,bytes=1073741824", f"fail-command,name=create_cq,errno={errno.EINVAL}")
    with refused(errno.EINVAL, naming=["may be because", "ulimit -l"]):
        rig.open().start()


@on(card="cx5", path="direct")
def test_a_function_bound_to_vfio_is_named_and_the_other_still_probes(rig):
    rig.launch(ports=2).reusable = False
    rig.fault("vfio,port=1")
    with refused(naming=["vfio-pci", "mlx5_core"]):
        rig.probe(function=1)
    assert_carries_traffic(rig.open().start())


@on(card="cx3")
def test_a_connectx3_without_flow_steering_names_the_module_option(rig):
    rig.fault("no-steering")
    with refused(naming=["log_num_mgm_entry_size"]):
        rig.open().start()


@on(card="cx5")
def test_a_port_runs_without_its_counters_in_sysfs(rig):
    rig.fault("hide,path=/sys/class/infiniband/mlx5_0/ports/1/hw_counters")
    port = rig.open().start()
    assert_carries_traffic(port)
    assert (port.stats().ipackets, port.xstats()["rx_missed_errors"]) == (25, 0)
    assert "hw_counters" in driver_lines(rig.log())[0]


@TWO_CARDS
def test_a_port_runs_without_its_interface_and_names_the_path(rig):
    rig.fault("no-netdev")
    port = rig.open().start()
    assert_carries_traffic(port)
    assert f"/sys/bus/pci/devices/{pci_address()}/net" in driver_lines(rig.log())[0]
    with refused(errno.ENODEV, naming=["network namespace"]):
        port.dev_set_mtu(1400)


@TWO_CARDS
def test_without_net_admin_the_port_starts_and_denied_changes_keep_the_old_state(rig):
    rig.fault("no-net-admin")
    port = rig.open().start()
    port.dev_set_mtu(1500)
    for change in (lambda: port.dev_set_mtu(1400), port.dev_set_link_down):
        with refused(errno.EPERM, naming=["CAP_NET_ADMIN"]):
            change()
    assert (port.dev_get_mtu(), rig.interface().mtu) == (1500, 1500)
    assert port.link_get_nowait()["link_status"]
    port.promiscuous_enable()
    assert_carries_traffic(port)


@TWO_CARDS
def test_without_net_admin_a_vf_starts_too(rig, target):
    rig.launch(pci_id={"cx3": "1004", "cx5": "1018"}[target.card]).fault("no-net-admin")
    assert_carries_traffic(rig.open().start())


@TWO_CARDS
def test_without_net_admin_a_port_starts_at_the_mtu_that_it_finds(rig):
    rig.launch(mtu=1400).fault("no-net-admin")
    port = rig.open()
    with warned(rig, "keeps MTU 1400", "MTU to 1500", "CAP_NET_ADMIN"):
        port.start(mtu=1500)
    assert_carries_traffic(port)


@TWO_CARDS
def test_without_net_admin_a_port_starts_on_an_interface_that_is_down(rig):
    port = rig.open()
    port.dev_set_link_down()
    rig.fault("no-net-admin")
    with warned(rig, "link stays down", "CAP_NET_ADMIN"):
        port.start()
    rig.clear()
    port.dev_set_link_up()
    assert_carries_traffic(port)


@TWO_CARDS
def test_the_first_of_two_bonded_ports_works_and_the_second_names_it(rig):
    rig.launch(ports=2).reusable = False
    rig.fault("bond")
    with refused(errno.ENODEV, naming=["sim1 is bonded in simbond", f"sim0 at {pci_address()}"]):
        rig.probe_device("net_mlxq0,iface=sim1")
    with refused(errno.ENODEV, naming=["give iface=sim0"]):
        rig.probe_device("net_mlxq0,iface=simbond")
    assert_carries_traffic(rig.open().start())


@on(card="cx3", path="direct")
@pytest.mark.parametrize("infiniband", [0, 1])
def test_of_a_connectx3_with_one_infiniband_port_the_other_works(rig, infiniband):
    rig.launch(ports=2).reusable = False
    rig.fault(f"infiniband,port={infiniband}")
    port = rig.open()
    assert port.wire == 1 - infiniband
    assert f"LINK_TYPE_P{infiniband + 1}=ETH" in driver_lines(rig.log())[0]
    port.start()
    frames = [frame(dst=mac_address(port.wire))]
    assert contents(port.receive(frames)) == port.send(frames) == frames


@TWO_CARDS
def test_a_device_that_verbs_opens_is_not_vetoed_by_sysfs(rig):
    rig.reusable = False
    rig.fault("no-verbs-link")
    assert_carries_traffic(rig.open().start())
    assert driver_lines(rig.log()) == []


@on(card="cx5", path="direct")
def test_a_pf_in_switchdev_mode_goes_to_the_stock_driver(rig):
    rig.reusable = False
    rig.fault("switchdev")
    with refused(errno.ENOTSUP, naming=["switchdev", "net/mlx5"]):
        rig.probe_device("net_mlxq0,iface=sim0")
    # net/mlx5 then finds that the model has only the files of that mode.
    with refused(naming=["mlx5_net: "]) as caught:
        rig.open()
    line, = driver_lines(caught.value.log)
    assert "leaving it to DPDK's own driver" in line and "switchdev" in line


@on(card="cx6", path="direct")
@pytest.mark.parametrize("pci_id, name", [("1025", "ConnectX-9"), ("a2df", "BlueField-4")])
def test_a_card_without_verbs_steering_is_not_taken(rig, pci_id, name):
    rig.launch(pci_id=pci_id)
    with refused(errno.ENOTSUP, naming=[name, "net/mlx5"]):
        rig.probe_device("net_mlxq0,iface=sim0")
    with refused(naming=["leaving it to DPDK's own driver", f"{name} has no verbs steering"]):
        rig.open()


@on(card="cx3")
def test_a_pf_reaches_its_vf(rig):
    rig.reusable = False
    rig.fault("sriov")
    to_vf, outside = frame(dst="02:00:00:00:ff:01"), frame(dst=STRANGER)
    port = rig.open().start(tx=TxOffload.MULTI_SEGS)
    chains = [packet(*split(to_vf, length)) for length in (4, 30)]
    assert port.send([to_vf, outside, *chains]) == [outside]
    assert rig.drops() == {"tx_to_vf": 3}


@TWO_CARDS
@pytest.mark.xdist_group("hugepages")
def test_libibverbs_may_be_asked_for_fork_safety_on_hugepages(rig, session, tmp_path):
    """Each stock driver would set RDMAV_HUGEPAGES_SAFE, so EAL's plugin directory gets none."""
    if os.geteuid() != 0:
        pytest.skip("needs root, for a mount namespace")
    skip_if_sanitized("cp and mount would run with the sanitizer, which finds their leaks")
    hide = ('pmds=$(echo /usr/lib/*/dpdk/pmds-*) && '
            'cp -a "$pmds"/*_{bus_pci,bus_vdev,mempool_ring}.* "$0" && '
            'mount --bind "$0" "$pmds" && exec "$@"')
    port = rig.open(session=session, env={"RDMAV_FORK_SAFE": "1"},
                    launcher=["unshare", "--mount", "bash", "-c", hide, str(tmp_path)])
    assert "_mlx5.so" not in Path(f"/proc/{rig.shell.getpid()}/maps").read_text()
    assert_carries_traffic(port.start())
