"""What a program does with its port. Each argument that is left out is drawn at random."""

import functools

from conformance.beside_stock.pair import Failure, InstalledRule, Probe, outcome
from conformance.machine.packets import RandomPackets
from support.ethdev.constants import DATA_ROOM, Pause, Rss, RxOffload, Tx, TxOffload
from support.ethdev.flow import DROP, item, mark, queue, rss, rule
from support.ethdev.frames import (BROADCAST, GROUP, IPV6_GROUP, KINDS, OWN, STRANGER, build, ether,
                                   frame, ip, tagged, tcp, vxlan)
from support.ethdev.port import MQ_RX_RSS, packet, split

STEPS = 120
SECOND, THIRD = "02:00:00:00:cc:01", "02:00:00:00:cc:02"
SOLICITED_NODE = "33:33:ff:00:00:01"
DESTINATIONS = [OWN] * 10 + [SECOND, THIRD, STRANGER, BROADCAST, GROUP, IPV6_GROUP, SOLICITED_NODE]
RX_OFFLOADS = (RxOffload.CHECKSUM, RxOffload.IPV4_CKSUM, RxOffload.VLAN_STRIP, RxOffload.SCATTER,
               RxOffload.VLAN_FILTER, RxOffload.KEEP_CRC, RxOffload.TIMESTAMP)
TX_OFFLOADS = (TxOffload.CHECKSUM, TxOffload.CHECKSUM | TxOffload.TCP_TSO, TxOffload.MULTI_SEGS,
               TxOffload.VLAN_INSERT, TxOffload.OUTER_IPV4_CKSUM)
RSS_TYPES = [Rss.ALL] * 6 + [None, None, 0, Rss.IP, Rss.UDP, Rss.TCP, Rss.IP | Rss.UDP, Rss.IPV4,
                             Rss.IPV4 | Rss.IPV4_UDP, Rss.FRAG_IPV4, Rss.IPV6_EX]
MTUS = [1500] * 5 + [68, 576, 1501, DATA_ROOM - 18, DATA_ROOM - 17, 4000, 9000, 9710]
STRIP_AND_FILTER = {1: RxOffload.VLAN_STRIP, 2: RxOffload.VLAN_FILTER}  # RTE_ETH_VLAN_*_OFFLOAD
FLOWS = range(16)


@functools.cache
def tunnelled(flow, outer_checksum):
    inner = ether() / ip(4, flow) / tcp(flow)
    whole = vxlan() / inner
    whole["UDP"].chksum = outer_checksum
    data = build(whole, seed=flow)
    return data, data[len(vxlan()):]


def probe(kind="udp4", flow=0, size=None, dst=OWN, vlan=None, spoil=None):
    """`spoil` is the offset of a byte to change. A "bad_vxlan" has a wrong outer checksum."""
    if kind.endswith("vxlan"):
        data, inner = tunnelled(flow, int(kind == "bad_vxlan"))
    else:
        data, inner = frame(kind, flow, size), b""
    data = bytearray(bytes.fromhex(dst.replace(":", "")) + data[6:])
    if spoil is not None:
        data[spoil] ^= 1
    data = bytes(data) if vlan is None else tagged(bytes(data), vlan)
    return Probe(data, kind, flow, dst, vlan, inner)


def link_of(port):
    """ethdev gives a link that is down no speed."""
    link = port.link_get_nowait()
    return link if link["link_status"] else "down"


class Program:
    def __init__(self, pair, chance):
        self.pair = pair
        self.call = pair.call
        self.now = pair.settings
        self.chance = chance
        self.is_mlx4 = pair.target.family == "mlx4"

    def steps(self):
        anytime = [self.switch_mode, self.change_addresses, self.list_groups, self.list_vlan,
                   self.switch_vlan_offloads, self.set_mtu, self.ask, self.ask, self.change_link,
                   self.start, self.stop, self.configure]
        if not self.now.isolated:  # There net/mlx5 refuses these, so the ports would drift apart.
            anytime += [self.update_hash, self.update_table]
        if not self.now.running:
            return anytime + [self.start] * 8 + [self.configure, self.set_up_queues] * 2 + [
                self.isolate]
        return anytime + [self.receive] * 12 + [self.send] * 4 + [
            self.switch_rule, self.switch_rule, self.set_up_queues, self.reconfigure_as_ovs_does]

    def run(self):
        self.configure()
        for _ in range(STEPS):
            self.chance.choice(self.steps())()

    def offered(self, field):
        stock, ours = (getattr(port.info(), field) for port in self.pair.ports)
        return stock & ours

    def some_of(self, offloads, field):
        chosen = [each for each in offloads
                  if self.chance.random() < 0.35 and self.offered(field) & each == each]
        return functools.reduce(int.__or__, chosen, 0)

    def draw_configuration(self):
        choice = self.chance.choice
        return {"rx_queues": choice([1, 2, 3, 4, 4, 5, 8]), "tx_queues": choice([1, 2, 3, 9]),
                "rx": self.some_of(RX_OFFLOADS, "rx_offload_capa"),
                "tx": self.some_of(TX_OFFLOADS, "tx_offload_capa"), "rss": choice(RSS_TYPES),
                "key": choice([b"", b"", self.chance.randbytes(40)]), "mtu": choice([0, *MTUS]),
                "sets_mtu": choice(["before", "before", "after", None])}

    def configure(self, **given):
        """Programs call set_mtu before the queues' set-up, as bonding does, or after, or never."""
        wanted = given or self.draw_configuration()
        wanted = {"rx_queues": 1, "tx_queues": 1, "rx": 0, "tx": 0, "rss": None, "key": b"",
                  "mtu": 1500, "sets_mtu": "before", **wanted}
        if not self.call("dev_configure", wanted["rx_queues"], wanted["tx_queues"], {
                "rxmode": {"offloads": wanted["rx"], "mtu": wanted["mtu"],
                           "mq_mode": 0 if wanted["rss"] is None else MQ_RX_RSS},
                "txmode": {"offloads": wanted["tx"]},
                "rss_conf": {"rss_hf": wanted["rss"] or 0, "rss_key": wanted["key"]}}):
            return
        sets_mtu = wanted.pop("sets_mtu")
        vars(self.now).update(wanted, key=wanted["key"] or self.now.default_key,
                              mtu=wanted["mtu"] or 1500, table=tuple(range(wanted["rx_queues"])))
        if sets_mtu == "before":
            self.set_mtu(self.now.mtu)
        self.pair.align_interfaces("mtu")
        self.set_up_queues()
        if sets_mtu == "after":
            self.set_mtu(self.now.mtu)

    def set_up_queues(self):
        """A program that is refused its MTU goes back to the usual one."""
        rx_size, tx_size = self.chance.choice([100, 128, 129]), self.chance.choice([65, 256, 1000])
        for index in range(self.now.rx_queues):
            if not self.call("setup_rx", index, rx_size, "rx") and not self.now.running:
                self.set_mtu(1500)
                return self.set_up_queues()
        for index in range(self.now.tx_queues):
            self.call("setup_tx", index, tx_size)
        if not self.now.running:
            self.now.mtu_at_set_up = self.now.mtu

    def start(self):
        if self.call("dev_start") and not self.now.running:
            self.now.running, self.now.rss_was_updated = True, False
            self.pair.align_interfaces("flags")

    def stop(self):
        """Portable programs flush their rules first."""
        if self.now.running:
            self.call("flow_flush")
            self.now.rules.clear()
        self.call("dev_stop")
        self.now.running = False

    def isolate(self):
        self.now.isolated = self.chance.random() < 0.4
        self.call("flow_isolate", self.now.isolated)

    def reconfigure_as_ovs_does(self):
        self.stop()
        self.configure(rx_queues=self.now.rx_queues, tx_queues=3, rss=Rss.ALL,
                       rx=RxOffload.CHECKSUM & self.offered("rx_offload_capa"))
        self.start()
        self.switch_mode("promiscuous", True)
        self.switch_mode("allmulticast", True)

    def set_mtu(self, mtu=None):
        mtu = mtu or self.chance.choice(MTUS)
        if self.call("dev_set_mtu", mtu):
            self.now.mtu = mtu

    def switch_mode(self, mode=None, on=None):
        mode = mode or self.chance.choice(["promiscuous", "allmulticast"])
        on = self.chance.random() < 0.35 if on is None else on
        if self.call(f"{mode}_{'enable' if on else 'disable'}") and mode == "promiscuous":
            self.now.promiscuous = on

    def change_addresses(self):
        """On net/mlx4, removing a group's address damages the multicast list."""
        address = self.chance.choice([OWN, SECOND, THIRD, STRANGER if self.is_mlx4 else GROUP])
        name, *arguments = self.chance.choice([
            ("dev_mac_addr_add", address, 0), ("dev_mac_addr_remove", address),
            ("dev_default_mac_addr_set", self.chance.choice([OWN, OWN, SECOND]))])
        if self.call(name, *arguments) and self.pair.stock_refused:
            self.call("dev_mac_addr_remove", address)

    def list_groups(self):
        groups = self.chance.choices([GROUP, IPV6_GROUP, SOLICITED_NODE],
                                     k=self.chance.randrange(4))
        if self.call("set_multicast_list", groups) and self.pair.stock_refused:
            self.call("set_multicast_list", [])

    def list_vlan(self, vlan=None, on=None):
        """net/mlx5 without DevX loses all its rules if VLAN 0 is listed."""
        vlan = self.chance.choice([5, 5, 4095, 0 if self.is_mlx4 else 1]) if vlan is None else vlan
        on = self.chance.random() < 0.4 if on is None else on
        if self.call("dev_vlan_filter", vlan, int(on)):
            self.now.vlans = self.now.vlans | {vlan} if on else self.now.vlans - {vlan}

    def switch_vlan_offloads(self):
        """A change that only mlxq could make would leave nothing to compare."""
        if self.is_mlx4:
            return
        if self.chance.random() < 0.3:
            self.call("dev_set_vlan_strip_on_queue", self.chance.randrange(self.now.rx_queues),
                      self.chance.randrange(2))
        elif self.call("dev_set_vlan_offload", mask := self.chance.randrange(4)):
            for bit, offload in STRIP_AND_FILTER.items():
                self.now.rx = self.now.rx & ~offload.value | offload * bool(mask & bit)

    def update_hash(self, types=None, key=None):
        types = self.chance.choice(RSS_TYPES) or 0 if types is None else types
        key = self.chance.choice([b"", None, self.chance.randbytes(40)]) if key is None else key
        if (self.call("update_rss_without_key_length", types) if key is None
                else self.call("dev_rss_hash_update", {"rss_hf": types, "rss_key": key})):
            self.now.rss, self.now.key, self.now.rss_was_updated = types, key or self.now.key, True

    def update_table(self):
        """Bonding gives the size that it read before the start, and some programs their own."""
        table = self.chance.choices(range(self.now.rx_queues), k=8) * 64
        table = table[:self.chance.choice([8, 64, 100, 128, 512, 512])]
        if self.call("reta_update", table):
            self.now.table = tuple(table)
            self.call("reta_query", len(table))

    def change_link(self):
        if self.chance.random() < 0.5:
            self.call("dev_flow_ctrl_set", {"mode": self.chance.choice(list(Pause)),
                                            "autoneg": int(self.chance.random() < 0.2)})
        else:
            self.call("dev_set_link_down" if self.chance.random() < 0.2 else "dev_set_link_up")
        self.pair.both("link", link_of)

    def ask(self):
        self.call(*self.chance.choice([
            ["promiscuous_get"], ["allmulticast_get"], ["macaddr_get"], ["dev_get_mtu"],
            ["dev_flow_ctrl_get"], ["rss_hash_conf"], ["stats_reset"],
            ["firmware_version", self.chance.choice([3, 64])], ["dev_socket_id"],
            ["adjust_descriptors", 100, 1000], ["set_packet_types", 0xffffffff],
            ["dev_get_module_info"], ["module_eeprom", 148, self.chance.choice([16, 1000])]]))

    def switch_rule(self, flow=None, actions=None):
        """Other tests go into patterns. These rules are here to outlive the other calls."""
        flow = self.chance.choice(FLOWS) if flow is None else flow
        if installed := self.now.rules.pop(flow, None):
            for port, handle in zip(self.pair.ports, installed.handles):
                port.flow_destroy(handle)
            return
        last = self.now.rx_queues - 1
        actions = actions or self.chance.choice([
            [DROP], [queue(last)], [queue(last + 1)], [mark(flow), queue(0)],
            [rss(range(min(2, last + 1)), types=Rss.UDP)]])
        wanted = rule([item("ETH", dst=OWN), item("IPV4"), item("UDP", sport=10000 + flow * 7)],
                      *actions)
        print("rule", flow, actions)
        handles = [outcome(port.create, wanted) for port in self.pair.ports]
        refused = [isinstance(handle, Failure) for handle in handles]
        self.pair.compare("flow_create is refused", *refused)
        if not any(refused):
            self.now.rules[flow] = InstalledRule(handles, self.key_in_force())

    def key_in_force(self):
        return bytes.fromhex(self.pair.member.rss_hash_conf()["rss_key"])

    def draw_probe(self, flow):
        choice = self.chance.choice
        kind = choice([*KINDS, "udp4", "udp4", "vxlan", "bad_vxlan"])
        longest = self.now.mtu + 14
        size = choice([None] * 8 + [1514, 2048, 2049, longest, longest + 9])
        return probe(kind, flow, size if size is None or size > 90 else None, choice(DESTINATIONS),
                     choice([None] * 6 + [0, 5, 0xa005, 6]),
                     choice([None] * 10 + [24, -1]) if kind in ("udp4", "tcp4") else None)

    def receive(self):
        """Even with the most segments, a ring has room for these."""
        print("receive")
        flows = self.chance.sample(FLOWS, self.chance.randint(1, 12))
        self.pair.receive(list(map(self.draw_probe, flows)), self.chance.choice([4, 32, 64]))
        if self.is_mlx4 and self.pair.outgrew_mbufs():  # net/mlx4's ring is now out of step.
            self.stop()
            self.start()

    def send(self):
        """The stock drivers want the headers in the first segment, and no empty one. net/mlx5
        never takes a frame of 18 bytes or fewer."""
        maker, tx = RandomPackets(self.chance, self.pair.ours, None), self.now.tx
        chains = bool(tx & TxOffload.MULTI_SEGS)
        maker.largest = 20000
        makers = [maker.plain, *[maker.summed] * bool(tx & TxOffload.CHECKSUM),
                  *[maker.tso] * bool(tx & TxOffload.TCP_TSO and chains)]
        packets, frames = [], []
        for _ in range(self.chance.randint(1, 20)):
            data, its_frames, metadata = self.chance.choice(makers)()
            if len(data) <= 18:
                continue
            if tx & TxOffload.VLAN_INSERT and self.chance.random() < 0.3:
                metadata |= {"flags": metadata.get("flags", 0) | Tx.VLAN, "vlan_tci": 0x2007}
                its_frames = [tagged(each, 0x2007) for each in its_frames]
            frames += its_frames
            first = self.chance.choice([130, DATA_ROOM]) if chains else DATA_ROOM
            lengths = [first, *[DATA_ROOM] * ((len(data) - first) // DATA_ROOM)]
            packets.append(packet(*split(data, *lengths), **metadata))
        print("send")
        self.pair.send(packets, frames, self.chance.randrange(self.now.tx_queues))


def bonded(member):
    """A port of DPDK's bonding driver, which makes its calls on `member` in its own order."""
    bond, = member.rig.probe_device(
        f"net_bonding0,mode=0,slave={member.info().device},mac={OWN}")
    bond.wire = member.wire
    return bond


class BondedProgram(Program):
    """The bonding driver keeps RSS settings of its own, and sets the queues up at each start."""

    def steps(self):
        """net/mlx5 never returns from an RSS update if a failed start has left it no queues. The
        bonding driver loses a VLAN that is listed before it has configured its member."""
        anytime = [self.switch_mode, self.list_groups, self.set_mtu, self.update_table]
        if not self.now.running:
            return anytime + [self.start] * 6 + [self.configure] * 3
        return anytime + [self.receive] * 6 + [self.send] * 2 + [
            self.stop, self.switch_rule, self.update_hash, self.list_vlan]

    def start(self):
        self.now.mtu_at_set_up = self.now.mtu
        super().start()

    def receive(self):
        self.now.key = self.key_in_force()
        self.now.rss = self.pair.member.rss_hash_conf()["rss_hf"]
        if not self.is_mlx4:
            self.now.table = tuple(self.pair.member.reta_query(512))
        super().receive()
