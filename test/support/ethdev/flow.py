"""rte_flow rules: rule([item("ETH", dst=OWN), item("IPV4"), item("UDP", dport=53)], queue(1))."""

import ipaddress
import struct

# Offset and size in the item's header.
FIELDS = {
    "ETH": {"dst": (0, 6), "src": (6, 6), "ether_type": (12, 2), "has_vlan": (14, 1)},
    "VLAN": {"tci": (0, 2), "inner_type": (2, 2), "has_more_vlan": (4, 1)},
    "IPV4": {"tos": (1, 1), "length": (2, 2), "fragment": (6, 2), "ttl": (8, 1), "proto": (9, 1),
             "src": (12, 4), "dst": (16, 4)},
    "IPV6": {"vtc_flow": (0, 4), "length": (4, 2), "proto": (6, 1), "hops": (7, 1), "src": (8, 16),
             "dst": (24, 16), "extensions": (40, 1)},
    "IPV6_FRAG_EXT": {"next_header": (0, 1)},
    "UDP": {"sport": (0, 2), "dport": (2, 2), "length": (4, 2)},
    "TCP": {"sport": (0, 2), "dport": (2, 2), "flags": (13, 1), "window": (14, 2)},
    "ICMP": {"type": (0, 1), "code": (1, 1), "ident": (4, 2), "sequence": (6, 2)},
    "ICMP6": {"type": (0, 1), "code": (1, 1)},
    "ESP": {"spi": (0, 4)},
    "VXLAN": {"vni": (4, 3)},
    "VXLAN_GPE": {"flags": (0, 1), "protocol": (3, 1), "vni": (4, 3)},
    "GRE": {"flags": (0, 2), "protocol": (2, 2)},
    "GRE_KEY": {"key": (0, 4)},
    "NVGRE": {"tni": (4, 3), "flow_id": (7, 1)},
    "MPLS": {"entry": (0, 4)},
}
COUNT = {"type": "COUNT", "conf": bytes(4)}
DROP = {"type": "DROP"}
FLAG = {"type": "FLAG"}
VOID = {"type": "VOID"}


class FlowRefused(Exception):
    """`item` or `action` is the index of the one that the error points at."""

    def __init__(self, errno, message, item=None, action=None):
        super().__init__(f"errno {errno}: {message} (item {item}, action {action})")
        self.errno = errno
        self.message = message
        self.item = item
        self.action = action


def encode(value, size):
    if isinstance(value, int):
        return value.to_bytes(size, "big")
    if size == 6:
        return bytes.fromhex(value.replace(":", ""))
    return ipaddress.ip_address(value).packed


def item(kind, **fields):
    """A field is its value, or a pair of a value and a mask."""
    if not fields:
        return {"type": kind}
    spec, mask = bytearray(44), bytearray(44)
    for name, given in fields.items():
        offset, size = FIELDS[kind][name]
        value, bits = given if isinstance(given, tuple) else (given, (1 << 8 * size) - 1)
        spec[offset:offset + size] = encode(value, size)
        mask[offset:offset + size] = encode(bits, size)
    return {"type": kind, "spec": bytes(spec), "mask": bytes(mask)}


def queue(index):
    return {"type": "QUEUE", "conf": struct.pack("H", index)}


def mark(value):
    return {"type": "MARK", "conf": struct.pack("I", value)}


def rss(queues, **settings):
    return {"type": "RSS", "queues": list(queues), **settings}


def rule(pattern, *actions, **attributes):
    return {"pattern": pattern, "actions": actions, **attributes}
