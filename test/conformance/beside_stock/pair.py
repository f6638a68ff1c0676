"""A port on the stock driver and one on mlxq, which get the same calls and the same traffic."""

import dataclasses
import errno

from conformance.hashing import hashes
from support.ethdev.constants import DATA_ROOM, Rss, Rx, RxOffload
from support.ethdev.flow import FlowRefused
from support.ethdev.frames import OWN
from support.ethdev.shell import Refused

COUNTERS = ("ipackets", "ibytes", "ierrors", "imissed", "opackets", "obytes", "oerrors")


@dataclasses.dataclass
class Settings:
    """What the program has asked of its port so far."""

    default_key: bytes
    running: bool = False
    rx_queues: int = 0
    tx_queues: int = 0
    rx: int = 0  # The offloads.
    tx: int = 0
    rss: int | None = None  # The types, or None without RTE_ETH_MQ_RX_RSS.
    key: bytes = b""
    table: tuple = (0,)
    rss_was_updated: bool = False  # Since the start.
    mtu: int = 1500
    mtu_at_set_up: int = 1500
    promiscuous: bool = False
    isolated: bool = False
    vlans: frozenset = frozenset()
    rules_outlived_a_stop: bool = False
    rules: dict = dataclasses.field(default_factory=dict)  # An InstalledRule for some flows.

    def has_rule_for(self, probe):
        return (probe.kind, probe.dst) == ("udp4", OWN) and probe.flow in self.rules


@dataclasses.dataclass(frozen=True)
class InstalledRule:
    handles: list  # One for each port.
    key: bytes  # The port's, when the rule was made.


@dataclasses.dataclass(frozen=True)
class Probe:
    """A frame to receive. `inner` is the frame in its tunnel."""

    data: bytes
    kind: str
    flow: int
    dst: str = OWN
    vlan: int | None = None
    inner: bytes = b""


@dataclasses.dataclass
class Mismatch:
    aspect: str  # A call's name, a counter's, a field of `fields_of`, or "sent".
    stock: object
    ours: object
    probe: Probe | None = None


def outcome(call, *arguments):
    """What the call gave, or the name of its errno."""
    try:
        return call(*arguments)
    except (Refused, FlowRefused) as refusal:
        print(refusal)
        return Failure(errno.errorcode.get(refusal.errno, refusal.errno))


class Failure(str):
    pass


def fields_of(mbuf):
    mbuf = mbuf.meaning()
    return {"queue": mbuf.queue, "hash": mbuf.hash, "flags": mbuf.flags & ~Rx.RSS_HASH,
            "packet_type": mbuf.packet_type, "vlan_tci": mbuf.vlan_tci, "mark": mbuf.mark,
            "data": mbuf.data, "segments": mbuf.segments, "headroom": mbuf.headroom,
            "timestamp": mbuf.timestamp is not None}


class Pair:
    """`judge(pair, mismatch)` is given everything in which the two ports differ."""

    def __init__(self, stock, ours, judge, wrap=lambda port: port):
        self.member = ours  # mlxq's own port, even if `wrap` puts another driver in front.
        self.stock, self.ours = self.ports = wrap(stock), wrap(ours)
        self.target = ours.rig.target
        self.settings = Settings(default_key=bytes.fromhex(ours.rss_hash_conf()["rss_key"]))
        self.frames_compared = 0
        self.probes = []  # The latest to be offered.
        self.frames = []  # What the latest packets to be sent should become.
        self.stock_refused = False  # The latest call.
        self._judge = judge

    def compare(self, aspect, stock, ours, probe=None):
        if stock != ours:
            self._judge(self, Mismatch(aspect, stock, ours, probe))
        return stock == ours

    def both(self, aspect, call):
        """Compares `call(port)`, and returns whether it succeeded on mlxq."""
        stock, ours = (outcome(call, port) for port in self.ports)
        self.compare(aspect, stock, ours)
        self.stock_refused = isinstance(stock, Failure)
        return not isinstance(ours, Failure)

    def align_interfaces(self, setting):
        """Compares the kernel's "mtu" or "flags", and then gives the stock port's what ours has."""
        stock, ours = (port.rig.interface() for port in self.ports)
        wanted = getattr(ours, setting)
        if not self.compare(f"interface {setting}", getattr(stock, setting), wanted):
            setattr(stock, setting, wanted)

    def call(self, name, *arguments):
        print(name, *arguments)
        self.probes = []
        return self.both(name, lambda port: getattr(port, name)(*arguments))

    def expected_hash(self, probe):
        """By rte_softrss. A ConnectX-3 may hash more types than were asked for, and says so."""
        if not self.settings.rss:
            return 0
        types = Rss(self.member.rss_hash_conf()["rss_hf"])
        udp = {"fragment4": Rss.IPV4_UDP, "fragment6": Rss.IPV6_UDP}.get(probe.kind, 0)
        if types & udp:  # A fragment belongs to its transport, but has only addresses to hash.
            types |= Rss.IP
        hashes_inner = self.target.family == "mlx4" and types & Rss.ALL == Rss.ALL
        data = probe.inner if probe.inner and hashes_inner else probe.data
        return hashes(self.ours, [data], self.settings.key, types)[0]

    def fits_mtu(self, probe):
        """mlx4_en leaves room for two tags, and mlx5e for one."""
        return len(probe.data) <= self.settings.mtu + (22 if self.target.family == "mlx4" else 18)

    def outgrew_mbufs(self):
        """Whether the port took one of the latest probes that its queues may have no room for."""
        now = self.settings
        room = DATA_ROOM
        if now.rx & RxOffload.SCATTER:
            room = max(room, now.mtu_at_set_up + 18)
        crc = 4 * bool(now.rx & RxOffload.KEEP_CRC)
        return any(len(each.data) + crc > room and self.fits_mtu(each) for each in self.probes)

    def receive(self, probes, burst=32):
        """The probes are of different flows."""
        self.probes = probes
        before = self._counters()
        stock, ours = (self._arrivals(port, probes, burst) for port in self.ports)
        same = self.compare("strays", stock.pop(None, []), ours.pop(None, []))
        for probe in probes:
            theirs, mine = stock.get(probe, []), ours.get(probe, [])
            same &= self.compare("copies", len(theirs), len(mine), probe)
            if theirs and mine:
                self.frames_compared += 1
                same &= self._compare_fields(fields_of(theirs[0]), fields_of(mine[0]), probe)
        if same:
            self._compare_counters(before)

    def send(self, packets, frames, queue=0):
        self.probes, self.frames = [], frames
        before = self._counters()
        stock, ours = (port.send(packets, queue) for port in self.ports)
        self.frames_compared += len(ours)
        if self.compare("sent", stock, ours):
            self._compare_counters(before)

    def _compare_fields(self, stock, ours, probe):
        """Returns whether the frame came on one queue. Two may strip its tag differently."""
        same_queue = self.compare("queue", stock["queue"], ours["queue"], probe)
        for name in stock if same_queue else ["hash"]:
            self.compare(name, stock[name], ours[name], probe)
        return same_queue

    def _arrivals(self, port, probes, burst):
        """The mbufs of each probe, which may have lost its tag, and under None any others."""
        known = {probe.data: probe for probe in probes}
        known |= {probe.data[:12] + probe.data[16:]: probe for probe in probes
                  if probe.vlan is not None}
        arrivals = {}
        latest = {}
        port.offer([probe.data for probe in probes])
        # A burst returns nothing if mlxq's VLAN filter drops all that it took.
        passes = len(probes) // burst + 1 if self.settings.rx & RxOffload.VLAN_FILTER else 1
        for mbuf in [mbuf for _ in range(passes)
                     for mbuf in port.drain(burst, range(self.settings.rx_queues))]:
            probe = known.get(mbuf.data)
            arrivals.setdefault(probe, []).append(mbuf)
            if probe:
                assert latest.get(mbuf.queue, 0) <= probes.index(probe), "frames overtook"
                latest[mbuf.queue] = probes.index(probe)
        return arrivals

    def _counters(self):
        return [port.stats_get() for port in self.ports]

    def _compare_counters(self, before):
        after = self._counters()
        for name in COUNTERS:
            self.compare(name, *(now[name] - then[name] for now, then in zip(after, before)))
