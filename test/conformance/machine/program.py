"""The port's machine, in a program that has a second port, changing memory and a secondary."""

import functools

from conformance.machine.memory import Memory
from conformance.machine.port import PortMachine
from support.ethdev.frames import numbered
from support.sim import mac_address


class ProgramMachine(PortMachine):
    """`remote` is the other port as a secondary process has it, or None."""

    def __init__(self, port, other, remote, chance):
        super().__init__(port, chance)
        self.other = other
        self.remote = remote
        devices = sorted({each.info().device for each in (port, other)})
        self.memory = Memory(self.rig, chance, devices,
                             [self.rig.shell, *([remote.shell] if remote else [])])
        self.restart_other()

    def anytime_steps(self):
        return super().anytime_steps() + [self.memory.change] * 10 + [
            self.restart_other, self.restart_other, self.settle, self.settle,
            *[self.send_on_other] * 5, *[self.forward_on_other] * 2,
            *[self.send_from_secondary] * 3 * bool(self.remote)]

    def run(self):
        super().run()
        for port in (self.port, self.other):
            port.dev_stop()  # The secondary can then free its pools.

    def choose_rx_pool(self):
        return self.memory.rx_pool(self.port.id)

    def place(self, data):
        return self.memory.place(data)

    def settle(self):
        """Takes every sent mbuf back. The secondary has freed its own."""
        for port in [self.other] + [self.port] * self.oracle.running:
            port.dev_tx_queue_stop(0)
            port.dev_tx_queue_start(0)
        self.memory.all_is_back()

    def restart_other(self):
        self.other.dev_stop()
        self.other.start(tx_queues=2, tx=self.tx_offloads, tx_size=self.chance.choice([16, 64]),
                         pool=self.memory.rx_pool(self.other.id))
        self.forward_on_other()

    def forward_on_other(self):
        """Enough frames for every mbuf of the pool to pass through the Rx ring."""
        own = bytes.fromhex(mac_address(self.other.wire).replace(":", ""))
        assert self.other.stream([own + data[6:] for data in numbered(2, (60, 400))], 2500) == 2500
        self.memory.rx_pools[self.other.id].is_lent = True

    def send_on_other(self):
        """Memory changes while the packets are in flight."""
        packets, frames = self.make_packets(self.place)
        with self.memory.watching(packets):
            taken = self.other.tx_burst(packets)
        for _ in range(self.chance.randint(0, 4)):
            self.memory.change()
        assert self.other.sent() == sum(frames[:taken], [])

    def send_from_secondary(self):
        """Once memory is registered, the secondary can do without the primary."""
        packets, frames = self.make_packets(functools.partial(self.memory.place, in_secondary=True))
        assert self.remote.send(packets, 1) == sum(frames, [])
        self.remote.take_back_sent_mbufs(1)
        self.memory.change()
        with self.rig.paused():
            taken = self.remote.tx_burst(packets, 1)
        assert taken and self.remote.sent() == sum(frames[:taken], [])
        self.remote.take_back_sent_mbufs(1)
