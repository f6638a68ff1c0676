"""Each of DPDK's examples that starts on a stock driver starts on mlxq, and receives.

CI runs the two that ask most of a ConnectX-3. MLXQ_ALL_EXAMPLES=1 runs them all.
"""

import contextlib
import dataclasses
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support import telemetry
from support.build import BUILD, TIMEOUT, dpdk_version
from support.console import Console, wait_until
from support.sim import Sim, pci_address
from support.target import Target

SOURCES = Path("/usr/share/dpdk/examples")
pytestmark = pytest.mark.skipif(not SOURCES.exists(), reason="needs dpdk-doc")
BOTH = ("cx3", "cx5")


@dataclasses.dataclass
class Example:
    arguments: str = ""
    lcores: int = 1
    eal: str = ""
    ports: int = 2
    script: str = ""  # The file named "script", in the directory that it runs in.
    polls: bool = True  # If not, a started port is all that can be seen.
    cards: tuple = BOTH
    stock_fails: tuple = ()  # The cards on whose stock driver it does not start.


TWO_QUEUES = "-p 3 -P --config=(0,0,0),(0,1,0),(1,0,0)"
ON_LOOPBACK = "-h 127.0.0.1 -p 0 -s script"
POOL = "mempool POOL buffer 9344 pool 4K cache 256 cpu 0\n"
EXAMPLES = {
    "bbdev_app": Example("-e 0x2 -d 0x4", 3, "--vdev=baseband_turbo_sw", stock_fails=BOTH),
    "bond": Example(lcores=2),
    "distributor": Example("-p 3", 5),
    "dma": Example("-p 3 -q 2 -c sw", 2),
    "ethtool": Example(lcores=2, ports=1),
    "eventdev_pipeline": Example("-r1 -t1 -e1 -w2 -s1 -n0 -c32", 3, "--vdev=event_sw0"),
    "flow_filtering": Example(stock_fails=("cx3",)),
    "ip_fragmentation": Example("-p 3 -q 2"),
    "ip_pipeline": Example(ON_LOOPBACK, 2, script=POOL + """\
link LINK port 0 rxq 1 128 POOL txq 1 512 promiscuous on
pipeline P period 10 offset_port_id 0 cpu 0
pipeline P port in bsz 32 link LINK rxq 0
pipeline P port out bsz 32 link LINK txq 0
pipeline P table match stub
pipeline P port in 0 table 0
thread 1 pipeline P enable
"""),
    "ip_reassembly": Example("-p 3 -q 2 --maxflows=64", stock_fails=("cx5",)),
    "ipsec-secgw": Example(f"{TWO_QUEUES} -f script", eal="--vdev=crypto_null",
                           script="rt ipv4 dst 10.0.0.0/8 port 1\n"),
    "ipv4_multicast": Example("-p 3 -q 2", stock_fails=("cx5",)),
    "l2fwd": Example("-p 3 -q 2"),
    "l2fwd-crypto": Example("-p 1 --chain CIPHER_ONLY --cipher_algo null",
                            eal="--vdev=crypto_null"),
    "l2fwd-event": Example("-p 3 --mode=eventdev --eventq-sched=atomic", 3,
                           "-s 0x2 --vdev=event_sw0"),
    "l2fwd-jobstats": Example("-p 3 -q 2"),
    "l2fwd-keepalive": Example("-p 3 -q 2", 2),
    "l3fwd": Example(TWO_QUEUES),
    "l3fwd-graph": Example("-p 3 -P --config=(0,0,1),(0,1,1),(1,0,1)", 2),
    "l3fwd-power": Example(f"{TWO_QUEUES} --interrupt-only"),
    "link_status_interrupt": Example("-p 3 -q 2"),
    "multi_process/client_server_mp/mp_server": Example("-p 3 -n 1", 2),
    "multi_process/symmetric_mp": Example("-p 3 --num-procs=3 --proc-id=0"),
    "packet_ordering": Example("-p 3", 3),
    # Compiling a pipeline takes DPDK's source tree. A script cannot name a port of net/mlx4.
    "pipeline": Example(ON_LOOPBACK, 2, polls=False, cards=("cx5",), script=POOL + f"""\
ethdev {pci_address()} rxq 1 128 POOL txq 1 512 promiscuous on
"""),
    "ptpclient": Example("-p 3 -T 0", stock_fails=BOTH),
    "qos_meter": Example("-p 3"),
    "qos_sched": Example("--pfc 0,1,0,1 --mnc 2 --cfg profile.cfg --msz 16384", 3,
                         "--main-lcore=2"),
    "rxtx_callbacks": Example(),
    "server_node_efd/server": Example("-p 3 -n 1 -f 1024", 2),
    "skeleton": Example(),
    "vhost": Example("-p 1 --socket-file vhost.sock", 2, stock_fails=BOTH),
    "vmdq": Example("-p 3", stock_fails=BOTH),
    "vmdq_dcb": Example("-p 3", 2, stock_fails=BOTH),
}
SMOKE = ("ip_reassembly", "l3fwd-power")
# These need a library that Debian leaves out, Intel's cache allocation, a bridge to another host,
# and libvirt's daemon.
NEED_MORE_THAN_A_CARD = ("flow_classify", "l2fwd-cat", "ntb", "vm_power_manager")


def built(name):
    """Returns the folder of a copy that its own Makefile has built, unoptimised to save time."""
    copy = BUILD / f"test/dpdk-{dpdk_version()}-examples" / Path(name).name
    if not copy.exists():
        for folder in ("common", Path(name).parts[0]):
            shutil.copytree(SOURCES / folder, copy / folder)
        for makefile in copy.rglob("Makefile"):
            makefile.write_text(makefile.read_text().replace("-O3", "-O0"))
    subprocess.run(["make", "-C", copy / name], check=True, timeout=10 * TIMEOUT)
    return copy / name


def is_under_way(example, directory):
    command, field = ("stats", "ipackets") if example.polls else ("info", "dev_started")
    with contextlib.suppress(OSError, ValueError):  # The socket is not there yet, or no longer.
        return (telemetry.ask(directory, f"/ethdev/{command},0") or {}).get(field, 0) > 0


def starts(folder, example, target, directory):
    """Returns whether it came to receive a frame, and what it printed."""
    program, = folder.rglob("build/*-shared")
    (folder / "script").write_text(example.script)
    eal = [word for word in target.eal_args("", example.ports, example.lcores, megabytes=1024)
           if word != "--no-telemetry"]
    command = ["env", f"--chdir={folder}", program, *eal, *example.eal.split(), "--",
               *example.arguments.split()]
    environment = {"RUNTIME_DIRECTORY": str(directory), "LD_LIBRARY_PATH": "lib/build"}
    sim = Sim(target.card, ports=example.ports, wire="gen")
    with Console(sim, command, environment) as console:
        wait_until(lambda: console.ends_within(0.1) or is_under_way(example, directory),
                   f"{program.name} on {target}")
        started = not console.ends_within(0)
        if started:
            console.interrupt()  # Some put the processors' governors back, or remove files.
            console.ends_within(5)
    return started, console.output


@pytest.mark.parametrize(
    "name", EXAMPLES if os.environ.get("MLXQ_ALL_EXAMPLES") == "1" else SMOKE)
def test_it_starts_on_mlxq_if_it_does_on_stock(name, short_path):
    if not (SOURCES / name).exists():
        pytest.skip(f"DPDK {dpdk_version()} has no such example")
    folder, example = built(name), EXAMPLES[name]
    for card in example.cards:
        on_stock = card not in example.stock_fails
        for path in ("stock", "direct") if on_stock else ("stock",):
            started, printed = starts(folder, example, Target(card, path), short_path)
            assert started == on_stock, f"on {card}, {path}:\n{printed[-3000:]}"


@pytest.mark.skipif(not dpdk_version().startswith("22.11"), reason="the table is of DPDK 22.11")
def test_the_table_has_every_example_that_starts_a_port():
    listed = [SOURCES / name for name in (*EXAMPLES, *NEED_MORE_THAN_A_CARD)]
    assert [source for source in SOURCES.rglob("*.c") if "rte_eth_dev_start" in source.read_text()
            and not any(source.is_relative_to(folder) for folder in listed)] == []
