"""Makes the demo's default capture."""

import random
from pathlib import Path

from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import ARP, Dot1Q, Ether
from scapy.layers.vxlan import VXLAN
from scapy.utils import wrpcap

FRAMES = 3000  # More than two laps of the port's rings.
PAYLOAD_WEIGHTS = {0: 20, 18: 30, 100: 15, 512: 15, 1400: 18, 8900: 2}


def write(path: Path) -> None:
    unicast = Ether(src="02:00:00:00:01:00", dst="02:00:00:00:00:01")
    multicast = Ether(src=unicast.src, dst="01:00:5e:00:00:fb")
    broadcast = Ether(src=unicast.src, dst="ff:ff:ff:ff:ff:ff")
    ipv4 = IP(src="192.0.2.1", dst="198.51.100.1")
    ipv6 = IPv6(src="2001:db8::1", dst="2001:db8::2")
    headers = [
        unicast / ipv4 / TCP(dport=443, flags="A"),
        unicast / ipv4 / UDP(dport=443),
        unicast / ipv4 / ICMP(),
        unicast / ipv6 / TCP(dport=443, flags="A"),
        unicast / ipv6 / UDP(dport=443),
        unicast / Dot1Q(vlan=100) / ipv4 / UDP(dport=5004),
        unicast / ipv4 / UDP() / VXLAN(vni=7) / unicast / ipv4 / TCP(),
        multicast / IP(src=ipv4.src, dst="224.0.0.251") / UDP(dport=5353),
        broadcast / ARP(hwsrc=unicast.src, psrc=ipv4.src, pdst="192.0.2.2"),
    ]
    dice = random.Random(0)
    sizes = dice.choices(list(PAYLOAD_WEIGHTS), list(PAYLOAD_WEIGHTS.values()), k=FRAMES)
    wrpcap(str(path), (dice.choice(headers) / dice.randbytes(size) for size in sizes))
