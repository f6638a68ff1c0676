"""Ethdev calls in a seeded random order, under traffic and faults, against a simple oracle."""

import contextlib
import dataclasses

from conformance.hashing import hashes
from conformance.machine.packets import RandomPackets
from support.console import wait_until
from support.ethdev.constants import Rss, RxOffload, TxOffload
from support.ethdev.flow import DROP, FlowRefused, item, queue, rule
from support.ethdev.frames import BROADCAST, GROUP, OWN, STRANGER, frame, numbered
from support.ethdev.shell import Refused

STEPS = 150
FLOWS = range(12)
ADDRESSES = (OWN, OWN, OWN, STRANGER, GROUP, BROADCAST)


@dataclasses.dataclass
class Oracle:
    """What the port should be doing."""

    running: bool = False
    link: bool = True
    queues: int = 1
    key: bytes = b""
    table: tuple = (0,)
    switches: frozenset = frozenset()
    stopped_queues: frozenset = frozenset()
    rules: dict = dataclasses.field(default_factory=dict)  # Flow: its handle and queue.
    received: int = 0

    def admits(self, address):
        reasons = {STRANGER: {"promiscuous", "address"}, GROUP: {"promiscuous", "allmulticast"}}
        return address not in reasons or bool(reasons[address] & self.switches)

    def landing(self, address, flow, hash_value):
        if address == OWN and flow in self.rules:
            place = self.rules[flow][1]
        else:
            place = self.table[hash_value % len(self.table)] if self.admits(address) else None
        return None if place in self.stopped_queues or not self.link else place


class PortMachine:
    def __init__(self, port, chance):
        self.rig = port.rig
        self.port = port
        self.chance = chance
        self.oracle = Oracle()
        self.tx_offloads = port.info().tx_offload_capa & (
            TxOffload.MULTI_SEGS | TxOffload.CHECKSUM | TxOffload.TCP_TSO | TxOffload.VLAN_INSERT)

    def anytime_steps(self):
        return [self.start_or_stop, self.switch_filter, self.switch_filter, self.change_key,
                self.reset_counters, self.switch_link]

    def running_steps(self):
        return [self.receive] * 6 + [self.send] * 4 + [
            self.switch_queue, self.change_table, self.switch_rule, self.switch_rule,
            self.break_rx, self.break_tx, self.starve, self.query_from_a_thread]

    def run(self):
        self.configure()
        anytime, running = self.anytime_steps(), self.running_steps()
        for _ in range(STEPS):
            choices = running if self.oracle.running else [self.configure, self.start_or_stop] * 2
            step = self.chance.choice(anytime + choices)
            print(step.__name__, self.oracle)
            step()
            assert self.port.stats().ipackets == self.oracle.received

    @contextlib.contextmanager
    def perhaps_failing(self):
        """If the call in the block fails, the rest of it, which tells the oracle, is skipped."""
        sabotaged = self.chance.random() < 0.3
        if sabotaged:
            self.rig.fault(f"fail-command,nth={self.chance.randint(1, 6)}")
        with contextlib.suppress(*((Refused, FlowRefused) if sabotaged else ())):
            yield
        self.rig.clear()

    def configure(self):
        chance, oracle = self.chance, self.oracle
        self.port.flow_flush()
        oracle.rules.clear()
        oracle.queues, oracle.key = chance.choice([1, 2, 4]), chance.randbytes(40)
        oracle.table = tuple(range(oracle.queues))
        self.rx_pool = self.choose_rx_pool()
        scatter = chance.random() < 0.3
        self.port.prepare(rx_queues=oracle.queues, rss=Rss.ALL, key=oracle.key,
                          rx_size=chance.choice([200, 256]), tx_size=chance.choice([8, 32, 128]),
                          mtu=3000 if scatter else 1500, rx=RxOffload.SCATTER * scatter,
                          tx=self.tx_offloads, pool=self.rx_pool)
        if size := self.port.info().reta_size:
            self.port.reta_update([entry % oracle.queues for entry in range(size)])

    def choose_rx_pool(self):
        return "main"

    def start_or_stop(self):
        if self.oracle.running:
            self.port.tx_burst(numbered(5))
            self.port.dev_stop()
            self.port.sent()
            self.oracle.running, self.oracle.stopped_queues = False, frozenset()
            return
        with self.perhaps_failing():
            self.port.dev_start()
            self.oracle.running = True

    def switch_filter(self):
        name = self.chance.choice(["promiscuous", "allmulticast", "address"])
        is_on = name in self.oracle.switches
        with self.perhaps_failing():
            if name != "address":
                getattr(self.port, f"{name}_{'disable' if is_on else 'enable'}")()
            elif is_on:
                self.port.dev_mac_addr_remove(STRANGER)
            else:
                self.port.dev_mac_addr_add(STRANGER, 0)
            self.oracle.switches ^= {name}

    def change_key(self):
        key = self.chance.randbytes(40)
        with self.perhaps_failing():
            self.port.dev_rss_hash_update({"rss_hf": Rss.ALL, "rss_key": key})
            self.oracle.key = key

    def change_table(self):
        if size := self.port.info().reta_size:
            table = tuple(self.chance.choices(range(self.oracle.queues), k=8))
            with self.perhaps_failing():
                self.port.reta_update(table * (size // 8))
                self.oracle.table = table

    def switch_rule(self):
        flow = self.chance.choice(FLOWS)
        if flow in self.oracle.rules:
            self.port.flow_destroy(self.oracle.rules.pop(flow)[0])
            return
        place = self.chance.choice([None, *range(self.oracle.queues)])
        pattern = [item("ETH", dst=OWN), item("IPV4"), item("UDP", sport=10000 + flow * 7)]
        with self.perhaps_failing():
            handle = self.port.create(rule(pattern, DROP if place is None else queue(place)))
            self.oracle.rules[flow] = handle, place

    def switch_queue(self):
        index = self.chance.randrange(self.oracle.queues)
        if index in self.oracle.stopped_queues:
            self.port.dev_rx_queue_start(index)
        else:
            self.port.dev_rx_queue_stop(index)
        self.oracle.stopped_queues ^= {index}

    def switch_link(self):
        self.oracle.link = not self.oracle.link or self.chance.random() < 0.7
        self.rig.shell.set_link(0, int(self.oracle.link))

    def reset_counters(self):
        self.chance.choice([self.port.stats_reset, self.port.xstats_reset])()
        self.oracle.received = 0

    def offer(self):
        """Returns the (queue, frame) pairs that should arrive, and those that did."""
        cases = [(self.chance.choice(ADDRESSES), self.chance.choice(FLOWS))
                 for _ in range(self.chance.randint(1, 60))]
        frames = [frame("udp4", flow, dst=address) for address, flow in cases]
        places = [self.oracle.landing(*case, value)
                  for case, value in zip(cases, hashes(self.port, frames, self.oracle.key))]
        expected = [pair for pair in zip(places, frames) if pair[0] is not None]
        mbufs = self.port.receive(frames, size=self.chance.choice([3, 8, 32]))
        self.oracle.received += len(mbufs)
        return sorted(expected, key=lambda pair: pair[0]), [(m.queue, m.data) for m in mbufs]

    def receive(self):
        expected, arrived = self.offer()
        assert arrived == expected

    def place(self, data):
        segment = {"data": data, "pool": "main"}
        return {**segment, "clone_into": "main"} if self.chance.random() < 0.2 else segment

    def make_packets(self, place):
        """Returns the packets, and for each the frames that it must become."""
        maker = RandomPackets(self.chance, self.port, place)
        with_tso = bool(self.tx_offloads & TxOffload.TCP_TSO)
        packets, frames = [], []
        for _ in range(self.chance.randint(1, 60)):
            if sum(len(each["segments"]) for each in packets) < 150:
                made, its_frames = maker.make(with_tso)
                packets.append(made)
                frames.append(its_frames)
        return packets, frames

    def send(self):
        packets, frames = self.make_packets(self.place)
        assert self.port.send(packets) == (sum(frames, []) if self.oracle.link else [])

    def query_from_a_thread(self):
        self.rig.shell.repeat([["query_descriptors", self.port.id, self.oracle.queues]])
        for _ in range(5):
            self.receive()
        self.send()
        assert self.rig.shell.stop_repeating() == [[True]]

    def receive_with_losses(self):
        expected, arrived = self.offer()
        remaining = iter(expected)
        assert all(pair in remaining for pair in arrived)

    def let_rx_settle(self):
        for _ in range(3):
            self.oracle.received += len(self.port.drain())

    def break_rx(self):
        fault = self.chance.choice(["rx-error", "rx-length-error"])
        self.rig.fault(f"{fault},port=0,after={self.chance.randrange(8)}")
        self.receive_with_losses()
        self.rig.clear()
        self.let_rx_settle()

    def starve(self):
        self.rig.shell.exhaust(self.rx_pool, self.chance.randrange(10))
        self.receive_with_losses()
        self.rig.shell.release()
        self.let_rx_settle()

    def break_tx(self):
        if self.oracle.link:
            self.rig.fault("tx-error,port=0")
            self.port.tx_burst(numbered(20))
            assert self.port.sent() == []
            self.rig.clear()
            wait_until(lambda: self.port.tx_burst(numbered(1)) and self.port.sent(), "Tx to resume")
