"""Every way in which mlxq may differ from a stock driver. doc/features.md lists their texts.

Each says which mismatches it explains, and has an example that must still show one. Where it can,
it also requires mlxq's side to be right by itself.
"""

import dataclasses
from collections.abc import Callable

from conformance.beside_stock.pair import Failure
from conformance.beside_stock.program import probe
from conformance.hashing import hashes
from support.ethdev.constants import DATA_ROOM, Ptype, Rss, Rx, RxOffload, TxOffload
from support.ethdev.flow import DROP, rss
from support.ethdev.frames import GROUP, noise
from support.ethdev.rig import IFF_UP

FLOWS = [probe("udp4", flow) for flow in range(12)]
DIFFERENCES = []


@dataclasses.dataclass(frozen=True)
class Difference:
    text: str
    cards: tuple
    example: Callable  # It is given a Program.
    explains: Callable  # It is given the Pair and the Mismatch.


def difference(text, example, cards=("cx3", "cx5")):
    def add(explains):
        DIFFERENCES.append(Difference(text, cards, example, explains))
        return explains
    return add


def explanation(pair, mismatch):
    return next((each for each in DIFFERENCES
                 if pair.target.card in each.cards and each.explains(pair, mismatch)), None)


def receiving(probes, *calls, **configuration):
    """An example that starts the port, makes these calls of the Program, and offers the probes."""
    def example(program):
        program.configure(**{"mtu": 1500, **configuration})
        program.start()
        for name, *arguments in calls:
            getattr(program, name)(*arguments)
        program.pair.receive(probes)
    return example


def is_where_its_hash_says(pair, found):
    if found.aspect not in ("queue", "hash"):
        return False
    value, table = pair.expected_hash(found.probe), pair.settings.table
    if pair.target.family == "mlx4":
        table = table[:1 << len(table).bit_length() - 1]
    return found.ours == {"queue": (table * 512)[value % 512], "hash": value or None}[found.aspect]


@difference("Without `RTE_ETH_MQ_RX_RSS` and a hash type, everything goes to queue 0. net/mlx4 "
            "spreads it.", receiving(FLOWS, rx_queues=4), cards=("cx3",))
def no_rss(pair, found):
    return not pair.settings.rss and is_where_its_hash_says(pair, found)


@difference("A rule without an RSS key uses the port's.",
            receiving(FLOWS, *[("switch_rule", flow, [rss([0, 1], types=Rss.UDP)])
                               for flow in range(8)], rx_queues=2, rss=Rss.ALL, key=noise(40)))
def rule_key(pair, found):
    if found.aspect not in ("queue", "hash") or not pair.settings.has_rule_for(found.probe):
        return False
    key = pair.settings.rules[found.probe.flow].key
    value, = hashes(pair.ours, [found.probe.data], key)
    right = {"queue": value % min(2, pair.settings.rx_queues), "hash": value}
    return key != pair.settings.default_key and found.ours == right[found.aspect]


@difference("The RSS key and types apply at once. net/mlx5 delays updates, and net/mlx4 ignores "
            "both.", receiving(FLOWS, ("update_hash", Rss.IP, noise(40)), rx_queues=4, rss=Rss.ALL))
def rss_settings(pair, found):
    now = pair.settings
    if pair.target.family == "mlx4":
        is_ignored = (now.rss, now.key) != (Rss.ALL, now.default_key)
    else:  # Without DevX, net/mlx5 also hashes nothing for IPV6_EX.
        is_ignored = now.rss_was_updated or now.rss == Rss.IPV6_EX
    return is_ignored and is_where_its_hash_says(pair, found)


@difference("Only hashed frames carry a hash. net/mlx4 swaps its bytes, or omits it.",
            receiving([probe("arp"), probe("udp4", 1)], rss=Rss.ALL))
def hash_flag(pair, found):
    if found.aspect != "hash" or found.ours is None:
        return found.aspect == "hash" and found.stock == 0
    swapped = int.from_bytes(found.ours.to_bytes(4, "big"), "little")
    omitted = found.stock is None and pair.settings.rx & RxOffload.CHECKSUM
    return pair.target.family == "mlx4" and (found.stock == swapped or omitted)


@difference("Checksum flags need their offload. net/mlx5 may set them anyway.", receiving(FLOWS),
            cards=("cx5",))
def checksum_flags(pair, found):
    return (found.aspect == "flags" and not pair.settings.rx & RxOffload.CHECKSUM
            and found.ours == found.stock & ~Rx.GOOD)


@difference("Tunnel offloads also apply on receive, and the packet type names the tunnel.",
            receiving([probe("vxlan")], rx=RxOffload.CHECKSUM, tx=TxOffload.OUTER_IPV4_CKSUM))
def tunnels(pair, found):
    if found.aspect not in ("packet_type", "flags") or not found.probe.inner:
        return False
    if pair.target.family == "mlx4":
        return found.aspect == "packet_type" and found.ours == found.stock | Ptype.TUNNEL_GRENAT
    return pair.settings.rx & RxOffload.CHECKSUM and pair.settings.tx & TxOffload.OUTER_IPV4_CKSUM


@difference("Stock's VLAN filter passes everything until a VLAN is listed, and then drops untagged "
            "frames.", receiving([probe(vlan=6)], rx=RxOffload.VLAN_FILTER))
def vlan_filter(pair, found):
    now = pair.settings
    if found.aspect == "ierrors":  # Frames that are too long count before mlxq's filter sees them.
        return now.vlans and pair.outgrew_mbufs()
    if found.aspect != "copies" or not (now.vlans or now.rx & RxOffload.VLAN_FILTER):
        return False
    filters = now.rx & RxOffload.VLAN_FILTER and not now.promiscuous
    return found.ours == (not filters or (found.probe.vlan or 0) & 0xfff in {0, *now.vlans})


def start_while_down(program):
    program.call("dev_set_link_down")
    receiving([], mtu=1400, sets_mtu=None)(program)


@difference("Configure sets the interface's MTU, and start brings it up.", start_while_down)
def interface(pair, found):
    if found.aspect == "interface flags":
        return found.ours & ~found.stock & IFF_UP
    return found.aspect == "interface mtu" and found.ours == pair.settings.mtu


@difference("Frames too long for their mbufs count in `ierrors`. net/mlx4 delivers garbage.",
            receiving([probe(size=DATA_ROOM + 1)], ("set_mtu", 9000), ["stop"], ["start"],
                      rx=RxOffload.SCATTER))
def too_long(pair, found):
    """A restart also gives mlxq's queues the segments for a new MTU. After an RSS update, a frame
    may come to a queue that strips its tag on one port only, and so fit only there."""
    has_more = found.aspect in ("ierrors", "copies") and found.ours > found.stock
    moved = found.aspect == "copies" and pair.settings.rss_was_updated and (
        found.probe.vlan is not None)
    return pair.outgrew_mbufs() and (pair.target.family == "mlx4" or has_more or moved)


@difference("Counters are [as above](#counters).",
            receiving([probe(size=1600)]))
def counters(pair, found):
    if found.aspect == "ierrors":
        return found.ours - found.stock == sum(not pair.fits_mtu(each) for each in pair.probes)
    if found.aspect == "ibytes":  # net/mlx5 counts a kept CRC.
        return pair.settings.rx & RxOffload.KEEP_CRC and (found.stock - found.ours) % 4 == 0
    sent = {"opackets": len(pair.frames), "obytes": sum(map(len, pair.frames))}
    return found.aspect in sent and found.ours == sent[found.aspect]


def restart_with_a_rule(program):
    receiving([], ("switch_rule", 0, [DROP]), ("call", "dev_stop"), ("call", "dev_start"))(program)
    program.now.rules_outlived_a_stop = True
    program.pair.receive(FLOWS[:1])


@difference("net/mlx5 forgets flow rules at a stop. Of equal rules, mlxq applies only the oldest.",
            restart_with_a_rule, cards=("cx5",))
def kept_rules(pair, found):
    return (pair.settings.rules_outlived_a_stop and found.aspect == "copies"
            and pair.settings.has_rule_for(found.probe))


def repeat_a_group(program):
    program.call("set_multicast_list", [GROUP, GROUP])
    program.call("dev_get_module_info")


@difference("Some calls that stock refuses work, or fail with another errno.", repeat_a_group)
def refusals(pair, found):
    takes_address = found.aspect in ("dev_mac_addr_add", "set_multicast_list") and found.ours == 0
    short_mbufs = (found.aspect, found.stock, found.ours) == ("setup_rx", "ENOMEM", "EINVAL")
    return isinstance(found.stock, Failure) and (
        found.stock == "ENOTSUP" or takes_address or short_mbufs)
