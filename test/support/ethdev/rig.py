"""What one test uses: a shell on a card, its ports and its pools, and the checks at its end."""

import contextlib
import collections
import dataclasses
import os
import signal
import struct
from pathlib import Path

from ..console import wait_until
from ..sim import Sim, mac_address, pci_address
from ..target import unprivileged_eal_args
from .constants import DATA_ROOM, HEADROOM
from .port import Port
from .shell import PROGRAM, Shell

SIOCGIFFLAGS, SIOCSIFFLAGS, SIOCGIFMTU, SIOCSIFMTU = 0x8913, 0x8914, 0x8921, 0x8922
SIOCSIFHWADDR, SIOCGIFHWADDR = 0x8924, 0x8927
IFF_UP, IFF_PROMISC, IFF_ALLMULTI = 0x1, 0x100, 0x200
NO_DEVICE = ("-a", "ffff:ff:1f.7")  # Without an allow list, EAL would probe the card by itself.
SOUND_POOL = {"lost": 0, "freed_twice": 0, "unfit_for_reuse": 0}


class Shells:
    """Idle shells. EAL takes longer to start than most tests take to run, so they are reused."""

    def __init__(self, spawn=Shell, limit=48):
        self.spawn = spawn
        self._limit = limit
        self._idle = collections.OrderedDict()

    def take(self, key):
        command, env = key
        return self._idle.pop(key, None) or self.spawn(command, dict(env))

    def give_back(self, key, shell):
        self._idle[key] = shell
        if len(self._idle) > self._limit:
            self._idle.popitem(last=False)[1].finish()

    def finish(self):
        while self._idle:
            self._idle.popitem()[1].finish()


class Interface:
    """The kernel's side of a port."""

    def __init__(self, shell, index):
        self._ioctl = lambda request, value=b"": bytes.fromhex(
            shell.interface_ioctl(request, index, value))

    @property
    def mtu(self):
        return struct.unpack_from("i", self._ioctl(SIOCGIFMTU))[0]

    @mtu.setter
    def mtu(self, mtu):
        self._ioctl(SIOCSIFMTU, struct.pack("i", mtu))

    @property
    def flags(self):
        return struct.unpack_from("H", self._ioctl(SIOCGIFFLAGS))[0]

    @flags.setter
    def flags(self, flags):
        self._ioctl(SIOCSIFFLAGS, struct.pack("H", flags))

    @property
    def mac(self):
        return self._ioctl(SIOCGIFHWADDR)[2:8].hex(":")


def subtract(now, before):
    if isinstance(now, dict):
        return {name: subtract(value, before.get(name, 0)) for name, value in now.items()}
    return now - before if isinstance(now, int) else now


class Rig:
    def __init__(self, target, shells):
        self.target = target
        self.sim = None
        self.reusable = True  # A test that leaves a mark on its process clears this.
        self.shapes = {"mlxq": set(), "stock": set()}  # What the card was given, by driver.
        self._shells = shells
        self._shell = None
        self._pools = {}  # With the shell that made each, which alone can free it.
        self._devices = set()
        self._faults = set()

    def launch(self, eal=(), env=None, telemetry=False, session=None, launcher=(), **card):
        """Chooses the process. `card` holds options of the model."""
        self.sim = Sim(self.target.card, stepped=True, **card)
        program = [*launcher, PROGRAM, *(session.eal_args() if session else self._memory_args(eal)),
                   *NO_DEVICE, *eal, *self.target.driver_args(),
                   *(() if telemetry else ("--no-telemetry",))]
        command = self._on_card(session.primary(program) if session else program)
        self._key = (tuple(command), tuple((env or {}).items()))
        self._shell = self._shells.take(self._key)
        self._log_start = 0
        self._baseline = self._shell.report()
        self._log_start = self._shell.log_size()
        # A seed repeats only from the start.
        self.reusable = self.sim.seed is None and session is None
        self.pool("main", cache=0 if session else 32)
        return self

    def _memory_args(self, _eal):
        return unprivileged_eal_args(lcores=1, megabytes=512)

    def _on_card(self, program):
        return self.sim.command(program)

    def spawn(self, command, env):
        """Another shell on the same host."""
        return self._shells.spawn(command, env)

    @property
    def shell(self):
        return self._shell or self.launch()._shell

    def pool(self, name, size=2048, cache=32, data_room=HEADROOM + DATA_ROOM, shell=None,
             **options):
        """`shell` is that of the process that makes it, if not the primary."""
        shell = shell or self.shell
        shell.create_pool(name, {"size": size, "cache": cache, "data_room": data_room, **options})
        self._pools[name] = shell
        return name

    def free_pool(self, name):
        assert self.shell.audit(name) == SOUND_POOL, f"in pool {name}"
        self._pools.pop(name).free_pool(name)

    def free_pools_of(self, shell):
        for name in [name for name, maker in self._pools.items() if maker is shell]:
            self.free_pool(name)

    def probe_device(self, device):
        """Returns the new ports."""
        before = self.shell.ports()
        self.shell.rte_dev_probe(device)
        ports = []
        for port_id in sorted(set(self.shell.ports()) - set(before)):
            wire = int(self.shell.rte_eth_macaddr_get(port_id)[-2:], 16) - 1
            ports.append(Port(self, self.shell, port_id, wire))
            self._devices.add(ports[-1].info().device)
        return ports

    def probe(self, devargs="", function=0):
        return self.probe_device(self.target.device(devargs, function))

    def probe_all(self, devargs=""):
        ports = []
        for function in range(self.sim.ports):
            if len(ports) < self.sim.ports:
                ports += self.probe(devargs, function)
        return ports

    def open(self, devargs="", **launch):
        """The only port."""
        if launch:
            self.launch(**launch)
        port, = self.probe(devargs)
        return port

    def detach(self, device=pci_address()):
        self.shell.remove_device(device)
        self._devices.remove(device)

    def close_all(self):
        for port_id in self.shell.ports():
            self.shell.rte_eth_dev_stop(port_id)
            self.shell.rte_eth_dev_close(port_id)
        for device in sorted(self._devices):
            self.detach(device)

    def fault(self, *faults):
        """Stages faults of the model, until clear() or the end of the test."""
        for fault in faults:
            self.shell.fault(fault)
            self._faults.add(fault.partition(",")[0])

    def clear(self):
        while self._faults:
            self.shell.clear(self._faults.pop())

    def interface(self, index=0):
        return Interface(self.shell, index)

    def report(self):
        """The model's report, with its counters taken from the start of this test."""
        now = self.shell.report()
        return {**subtract(now, self._baseline), "objects_left": now["objects_left"]}

    def drops(self):
        return {cause: count for cause, count in self.report()["drops"].items() if count}

    def mrs(self):
        return self.shell.report()["objects_left"].get("mr", 0)

    @contextlib.contextmanager
    def paused(self):
        """Stops the primary process, so that it can answer no secondary."""
        pid = self.shell.getpid()
        os.kill(pid, signal.SIGSTOP)
        try:
            wait_until(lambda: all(") T " in stat.read_text()
                                   for stat in Path(f"/proc/{pid}/task").glob("*/stat")), "a stop")
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    def log(self):
        return self.shell.log(self._log_start)

    def events(self):
        """The (port, kind) of each link and removal callback since the last call."""
        return [tuple(event) for event in self.shell.take_events()]

    def resources(self):
        """What a leak would add to."""
        return {"heap blocks": self.shell.heap_use()["blocks"],
                "objects": self.shell.report()["objects_left"],
                "descriptors": self._descriptors()}

    def _descriptors(self):
        """Leaves out EAL's epoll descriptor, which its interrupt thread closes and opens again."""
        count = 0
        for entry in os.scandir(f"/proc/{self.shell.getpid()}/fd"):
            with contextlib.suppress(FileNotFoundError):
                count += "eventpoll" not in os.readlink(entry)
        return count

    def finish(self):
        """The checks that end every test."""
        if self._shell is None:
            return
        self.clear()
        self.close_all()
        self.shell.release()
        self.free_pools_of(self.shell)
        assert self.shell.external_buffers_in_use() == 0
        report = self.shell.report()
        assert report["violations"] == []
        assert report["objects_left"] == {}
        self.shapes[self.target.driver] |= set(report["shapes"])
        reusable = self.reusable and self._restore_interfaces()
        shell, self._shell = self._shell, None
        if reusable:
            self._shells.give_back(self._key, shell)
        else:
            shell.finish()

    def _restore_interfaces(self):
        for index in range(self.sim.ports or 1):
            interface = self.interface(index)
            if interface.mac != mac_address(index):
                return False
            interface.mtu = self.sim.mtu or 1500
            interface.flags = interface.flags & ~(IFF_PROMISC | IFF_ALLMULTI) | IFF_UP
            self.shell.set_link(index, 1)
            self.shell.capture(index)
        self.shell.step()
        self.events()
        return True

    def abandon(self):
        """After a failure nothing is known about the process, so it is not reused."""
        if self._shell is not None:
            print(self.log())
            self._shell.kill()
            self._shell = None

    def switch(self, **changes):
        """Ends what has run so far, and goes on with another driver or card."""
        self.finish()
        self.target = dataclasses.replace(self.target, **changes)
