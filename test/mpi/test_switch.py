"""The switch wire, a frame at a time: each station is an ethdev-shell on a stepped card."""

import os
import signal
import socket
import types

import pytest

from mpi.harness import OpenRun
from support.console import wait_until
from support.ethdev.port import Port, contents
from support.ethdev.rig import NO_DEVICE
from support.ethdev.shell import PROGRAM, Shell
from support.sim import Sim
from support.target import Target, unprivileged_eal_args

SIOCGIFADDR = 0x8915
BROADCAST = "ff:ff:ff:ff:ff:ff"
UNKNOWN = "02:99:00:00:00:00"


class Station:
    def __init__(self, run):
        target = Target("cx5", "direct")
        self.shell = Shell([PROGRAM, *unprivileged_eal_args(1, 96), *NO_DEVICE, "--no-telemetry",
                            *target.driver_args()], run.variables)
        run.at_end(self.shell.kill)
        self.shell.create_pool("main", {"size": 2048, "cache": 0, "data_room": 2176})
        self.shell.rte_dev_probe(target.device())
        self.port = Port(types.SimpleNamespace(shell=self.shell, target=target), self.shell, 0, 0)
        self.port.start(rx_size=1024)
        self.mac = self.shell.rte_eth_macaddr_get(0).lower()

    def send(self, frames):
        for first in range(0, len(frames), 64):
            assert self.port.tx_burst(frames[first:first + 64]) == len(frames[first:first + 64])
            self.shell.step()

    def receive(self):
        self.shell.step()
        return contents(self.port.drain())


def frames(destination, count=1, size=60):
    header = bytes.fromhex(destination.replace(":", "") + "020000009999" + "88b5")
    return [header + number.to_bytes(size - len(header), "big") for number in range(count)]


def switch(**options):
    return OpenRun(Sim(wire="switch", stepped=True, **options))


def test_a_frame_goes_to_its_address_or_to_all_but_never_back():
    with switch() as run:
        stations = [Station(run) for _ in range(3)]
        for number, station in enumerate(stations):
            address = bytes.fromhex(station.shell.interface_ioctl(SIOCGIFADDR, 0, b""))[4:8]
            assert station.mac == f"02:00:00:00:{number:02x}:01"
            assert socket.inet_ntoa(address) == f"198.18.{number}.1"
            station.port.promiscuous_enable()
        reader = run.start(["bash", "-c", "exec 3</dev/infiniband/uverbs0; "
                            "mapfile </sys/class/net/sim0/address; printf $MAPFILE"])
        assert reader.stdout.read() == "02:00:00:00:03:01"

        own, direct, unknown, broadcast = map(
            frames, (stations[0].mac, stations[1].mac, UNKNOWN, BROADCAST))
        stations[0].send(own + direct + unknown + broadcast)

        assert [each.receive() for each in stations] == [
            [], direct + unknown + broadcast, unknown + broadcast]
        assert run.finish()["switch"] == {
            "hosts": 4, "processes": 4, "forwarded": 1, "flooded": 2, "own_port": 1, "lost": 0,
            "reordered": 0, "overflowed": 0}


def test_processes_on_one_port_each_get_what_their_rules_steer():
    with switch(per_host=2) as run:
        plain, promiscuous, other = (Station(run) for _ in range(3))
        promiscuous.port.promiscuous_enable()
        assert plain.mac == promiscuous.mac != other.mac

        plain.send(frames(plain.mac) + frames(BROADCAST))
        assert (promiscuous.receive(), other.receive()) == ([], frames(BROADCAST))
        addressed, unknown = frames(plain.mac), frames(UNKNOWN)
        other.send(addressed + unknown)
        assert (plain.receive(), promiscuous.receive()) == (addressed, addressed + unknown)


def test_one_step_takes_the_frames_of_every_port():
    with switch(ports=2) as run:
        sender, receiver = Station(run), Station(run)
        wanted, second_port = frames(receiver.mac, 20), frames("02:00:00:00:01:02", 20)
        sender.send([frame for pair in zip(second_port, wanted) for frame in pair])

        assert receiver.receive() == wanted
        assert [port["frames"]["offered"] for port in run.finish()["ports"]] == [20, 20]


def arrivals(seed):
    """The numbers of 1,000 frames as they come, and the switch's counts."""
    with switch(loss=10, reorder="10%", seed=seed) as run:
        sender, receiver = Station(run), Station(run)
        sender.send(frames(receiver.mac, 1000))
        expected = 1000 - sender.shell.report()["switch"]["lost"]
        got = []
        wait_until(lambda: got.extend(receiver.receive()) or len(got) >= expected, "late frames")
        return [int.from_bytes(frame[14:], "big") for frame in got], run.finish()["switch"]


def test_loss_and_reordering_are_counted_and_follow_the_seed():
    numbers, counts = arrivals(seed=5)
    overtaken = sum(number < max(numbers[:at], default=0) for at, number in enumerate(numbers))

    assert len(set(numbers)) == len(numbers) == counts["forwarded"] == 1000 - counts["lost"]
    assert 60 < counts["lost"] < 140 and 50 < counts["reordered"] == overtaken < 130
    assert set(arrivals(seed=5)[0]) == set(numbers) != set(arrivals(seed=6)[0])


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_a_process_that_dies_or_stops_holds_nobody_up(ending):
    with switch() as run:
        sender, victim, bystander = (Station(run) for _ in range(3))
        pid = victim.shell.getpid()
        os.kill(pid, ending)
        sender.send(frames(victim.mac, 3000, size=1514) + frames(bystander.mac))

        assert bystander.receive() == frames(bystander.mac)
        assert sender.shell.report()["switch"]["overflowed"] == 3000 - (4 << 20) // 1528

        os.kill(pid, signal.SIGKILL)
        victim.shell.kill()
        successor = Station(run)
        sender.send(frames(victim.mac, 2, size=1514))
        assert successor.receive() == frames(victim.mac, 2, size=1514)
