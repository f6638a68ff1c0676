"""One ethdev port, and the wire that it is plugged into."""

import dataclasses
import functools
import types

from ..build import dpdk_version
from .constants import Rx
from .flow import FlowRefused

ANY_SOCKET = -1
MQ_RX_RSS = 1

MLX5_VFS = ("1014", "1016", "1018", "101a", "101c", "101e")


@dataclasses.dataclass
class Mbuf:
    """A received packet."""

    data: bytes
    segments: list[int]
    flags: Rx
    packet_type: int
    hash: int
    mark: int
    vlan_tci: int
    timestamp: int | None
    port: int
    headroom: int
    pool: str
    queue: int

    def meaning(self):
        """Without the fields that its flags do not vouch for."""
        return dataclasses.replace(
            self, hash=self.hash if self.flags & Rx.RSS_HASH else None,
            mark=self.mark if self.flags & Rx.FDIR_ID else None,
            vlan_tci=self.vlan_tci if self.flags & Rx.VLAN else None)


def packet(*segments, pool="main", **metadata):
    """A packet to send. A segment is its bytes, or a dictionary for make_segment in the shell."""
    return {"segments": [{"pool": pool, **(each if isinstance(each, dict) else {"data": each})}
                         for each in segments], **metadata}


def split(frame, *lengths):
    """`frame` as segments of these lengths, and then the rest."""
    segments = []
    for length in lengths:
        segments.append(frame[:length])
        frame = frame[length:]
    return [*segments, frame] if frame else segments


def contents(mbufs):
    return [mbuf.data for mbuf in mbufs]


class Port:
    """Any other attribute is a call on this port: port.dev_stop() is rte_eth_dev_stop(id)."""

    SHELL_COMMANDS = ("adjust_descriptors", "firmware_version", "flow_destroy", "flow_flush",
                      "flow_isolate", "module_eeprom", "monitor", "reta_query", "reta_update",
                      "rss_hash_conf", "set_multicast_list", "set_packet_types",
                      "supported_packet_types", "update_rss_without_key_length",
                      "watch_rx_interrupt", "xstat_by_name")

    def __init__(self, rig, shell, port_id, wire):
        self.rig = rig
        self.shell = shell
        self.id = port_id
        self.wire = wire
        self.rx_queues = self.tx_queues = 0

    def __getattr__(self, name):
        command = name if name in self.SHELL_COMMANDS else "rte_eth_" + name
        return functools.partial(self.shell.call, command, self.id)

    def dev_start(self):
        result = self.shell.call("rte_eth_dev_start", self.id)
        # On a PF, this release's net/mlx5 makes a rule for an address only as it changes to it.
        target = self.rig.target
        if (target.is_stock and target.family == "mlx5" and dpdk_version().startswith("24.11")
                and self.rig.sim.pci_id not in MLX5_VFS):
            for address in ("02:00:00:00:ff:ff", self.macaddr_get()):
                self.dev_default_mac_addr_set(address)
        return result

    def info(self):
        return types.SimpleNamespace(**self.dev_info_get())

    def stats(self):
        return types.SimpleNamespace(**self.stats_get())

    def xstats(self):
        return dict(self.shell.xstats(self.id))

    def configure(self, rx_queues=1, tx_queues=1, rx=0, tx=0, mtu=0, rss=None, key=b"",
                  interrupts=(), **more):
        self.dev_configure(rx_queues, tx_queues, {
            "rxmode": {"offloads": rx, "mtu": mtu, "mq_mode": 0 if rss is None else MQ_RX_RSS},
            "txmode": {"offloads": tx},
            "rss_conf": {"rss_hf": rss or 0, "rss_key": key},
            "intr_conf": dict.fromkeys(interrupts, 1), **more})
        self.rx_queues, self.tx_queues = rx_queues, tx_queues
        if mtu and self.rig.target.is_stock:
            self.dev_set_mtu(mtu)  # net/mlx4's configure does not tell the kernel.

    def setup_rx(self, queue=0, size=256, pool="main", socket=ANY_SOCKET, **conf):
        self.shell.rx_queue_setup(self.id, queue, size, socket, conf, pool)

    def setup_tx(self, queue=0, size=256, socket=ANY_SOCKET, **conf):
        self.tx_queue_setup(queue, size, socket, conf)

    def prepare(self, rx_size=256, tx_size=256, pool="main", **configuration):
        """Everything before the start."""
        self.configure(**configuration)
        for queue in range(self.rx_queues):
            self.setup_rx(queue, rx_size, pool)
        for queue in range(self.tx_queues):
            self.setup_tx(queue, tx_size)
        return self

    def start(self, **settings):
        self.prepare(**settings).dev_start()
        return self

    def validate(self, rule):
        self._flow_call(self.shell.flow_validate, rule)

    def create(self, rule):
        """Returns the rule's handle."""
        return self._flow_call(self.shell.flow_create, rule)

    def counts(self, handle, reset=False):
        """The packets and bytes of a rule's count action."""
        return tuple(self._flow_call(self.shell.flow_query, handle, reset))

    def _flow_call(self, call, *arguments):
        reply = call(self.id, *arguments)
        if isinstance(reply, dict):
            raise FlowRefused(**reply)
        return reply

    def offer(self, frames):
        """Puts frames on the wire and lets the card take them."""
        self.rig.shell.inject(self.wire, frames)
        self.rig.shell.step()

    def rx_burst(self, size=32, queue=0, trailer=0):
        return [Mbuf(bytes.fromhex(data), segments, Rx(flags), *rest, queue)
                for data, segments, flags, *rest
                in self.shell.rx_burst(self.id, queue, size, trailer)]

    def drain(self, size=64, queues=None, trailer=0):
        """All that is waiting, queue by queue."""
        mbufs = []
        for queue in range(self.rx_queues) if queues is None else queues:
            while burst := self.rx_burst(size, queue, trailer):
                mbufs += burst
        return mbufs

    def receive(self, frames, **how):
        self.offer(frames)
        return self.drain(**how)

    def tx_burst(self, packets, queue=0):
        """Returns how many of the packets, or plain frames, the driver took."""
        return self._burst(packets, queue, False)[0]

    def tx_prepared(self, packets, queue=0):
        """tx_prepare, then tx_burst. Returns the number taken and tx_prepare's rte_errno."""
        return tuple(self._burst(packets, queue, True))

    def _burst(self, packets, queue, prepare):
        packets = [packet(each) if isinstance(each, bytes) else each for each in packets]
        return self.shell.tx_burst(self.id, queue, packets, prepare)

    def sent(self):
        """Lets the card work, and returns the frames that have reached the wire."""
        self.rig.shell.step()
        return [bytes.fromhex(frame) for frame in self.rig.shell.capture(self.wire)]

    def send(self, packets, queue=0):
        """Offers the packets until all are taken, and returns what reached the wire."""
        frames = []
        refusals = 0
        while packets:
            taken, error = self.tx_prepared(packets[:64], queue)
            assert error == 0, f"tx_prepare refused a packet with errno {error}"
            refusals = 0 if taken else refusals + 1
            assert refusals < 4, "the Tx queue stays full"
            packets = packets[taken:]
            frames += self.sent()
        return frames

    def take_back_sent_mbufs(self, queue=0):
        """Returns how many. mlx5 `direct` must first ask the card, so that takes two calls."""
        freed = self.tx_done_cleanup(queue, 0)
        assert self.sent() == []
        return freed + self.tx_done_cleanup(queue, 0)

    def stream(self, samples, count, batches=(32,), bursts=(32,)):
        """Forwards `count` frames on queue 0. Returns how many came out, whole and in order."""
        return self.shell.stream(self.id, self.wire, samples, count, batches, bursts)
