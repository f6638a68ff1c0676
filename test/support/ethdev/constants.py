"""Ethdev's and rte_mbuf's flags, under DPDK's names without their prefixes."""

from enum import IntEnum, IntFlag


class RxOffload(IntFlag):
    VLAN_STRIP = 1 << 0
    IPV4_CKSUM = 1 << 1
    UDP_CKSUM = 1 << 2
    TCP_CKSUM = 1 << 3
    TCP_LRO = 1 << 4
    QINQ_STRIP = 1 << 5
    OUTER_IPV4_CKSUM = 1 << 6
    VLAN_FILTER = 1 << 9
    VLAN_EXTEND = 1 << 10
    SCATTER = 1 << 13
    TIMESTAMP = 1 << 14
    KEEP_CRC = 1 << 16
    OUTER_UDP_CKSUM = 1 << 18
    RSS_HASH = 1 << 19
    BUFFER_SPLIT = 1 << 20
    CHECKSUM = IPV4_CKSUM | UDP_CKSUM | TCP_CKSUM


class TxOffload(IntFlag):
    VLAN_INSERT = 1 << 0
    IPV4_CKSUM = 1 << 1
    UDP_CKSUM = 1 << 2
    TCP_CKSUM = 1 << 3
    TCP_TSO = 1 << 5
    OUTER_IPV4_CKSUM = 1 << 7
    VXLAN_TNL_TSO = 1 << 9
    GRE_TNL_TSO = 1 << 10
    IPIP_TNL_TSO = 1 << 11
    GENEVE_TNL_TSO = 1 << 12
    MULTI_SEGS = 1 << 15
    MBUF_FAST_FREE = 1 << 16
    UDP_TNL_TSO = 1 << 18
    IP_TNL_TSO = 1 << 19
    CHECKSUM = IPV4_CKSUM | UDP_CKSUM | TCP_CKSUM


class Rx(IntFlag):
    VLAN = 1 << 0
    RSS_HASH = 1 << 1
    FDIR = 1 << 2
    L4_CKSUM_BAD = 1 << 3
    IP_CKSUM_BAD = 1 << 4
    OUTER_IP_CKSUM_BAD = 1 << 5
    VLAN_STRIPPED = 1 << 6
    IP_CKSUM_GOOD = 1 << 7
    L4_CKSUM_GOOD = 1 << 8
    FDIR_ID = 1 << 13
    EXTERNAL = 1 << 61
    GOOD = IP_CKSUM_GOOD | L4_CKSUM_GOOD
    BAD = IP_CKSUM_BAD | L4_CKSUM_BAD | OUTER_IP_CKSUM_BAD


class Tx(IntFlag):
    TUNNEL_VXLAN = 1 << 45
    TUNNEL_GRE = 2 << 45
    TUNNEL_IPIP = 3 << 45
    TUNNEL_GENEVE = 4 << 45
    TUNNEL_MPLSINUDP = 5 << 45
    TUNNEL_VXLAN_GPE = 6 << 45
    TUNNEL_GTP = 7 << 45
    TUNNEL_ESP = 8 << 45
    TUNNEL_IP = 13 << 45
    TUNNEL_UDP = 14 << 45
    TCP_SEG = 1 << 50
    TCP_CKSUM = 1 << 52
    UDP_CKSUM = 3 << 52
    IP_CKSUM = 1 << 54
    IPV4 = 1 << 55
    IPV6 = 1 << 56
    VLAN = 1 << 57
    OUTER_IP_CKSUM = 1 << 58
    OUTER_IPV4 = 1 << 59
    OUTER_IPV6 = 1 << 60


class Rss(IntFlag):
    IPV4 = 1 << 2
    FRAG_IPV4 = 1 << 3
    IPV4_TCP = 1 << 4
    IPV4_UDP = 1 << 5
    IPV4_SCTP = 1 << 6
    IPV4_OTHER = 1 << 7
    IPV6 = 1 << 8
    FRAG_IPV6 = 1 << 9
    IPV6_TCP = 1 << 10
    IPV6_UDP = 1 << 11
    IPV6_OTHER = 1 << 13
    IPV6_EX = 1 << 15
    IPV6_TCP_EX = 1 << 16
    IPV6_UDP_EX = 1 << 17
    ESP = 1 << 27
    L4_DST_ONLY = 1 << 60
    L4_SRC_ONLY = 1 << 61
    L3_DST_ONLY = 1 << 62
    L3_SRC_ONLY = 1 << 63
    ANY_IPV4 = IPV4 | FRAG_IPV4 | IPV4_OTHER
    ANY_IPV6 = IPV6 | FRAG_IPV6 | IPV6_OTHER | IPV6_EX
    IP = ANY_IPV4 | ANY_IPV6
    TCP = IPV4_TCP | IPV6_TCP | IPV6_TCP_EX
    UDP = IPV4_UDP | IPV6_UDP | IPV6_UDP_EX
    ALL = IP | TCP | UDP
    ONE_END = L4_DST_ONLY | L4_SRC_ONLY | L3_DST_ONLY | L3_SRC_ONLY


class Ptype(IntEnum):
    L2_ETHER = 0x1
    L2_ETHER_VLAN = 0x6
    L3_IPV4_EXT_UNKNOWN = 0x90
    L3_IPV6_EXT_UNKNOWN = 0xe0
    L4_TCP = 0x100
    L4_UDP = 0x200
    L4_FRAG = 0x300
    L4_NONFRAG = 0x600
    TUNNEL_VXLAN = 0x3000
    TUNNEL_GRENAT = 0x6000
    INNER_L2_ETHER = 0x10000
    INNER_L3_IPV4_EXT_UNKNOWN = 0x400000
    INNER_L3_IPV6_EXT_UNKNOWN = 0x600000
    INNER_L4_TCP = 0x1000000
    INNER_L4_UDP = 0x2000000
    INNER_L4_FRAG = 0x3000000
    INNER_L4_NONFRAG = 0x6000000


class RxDescriptor(IntEnum):
    AVAIL = 0
    DONE = 1
    UNAVAIL = 2


class TxDescriptor(IntEnum):
    FULL = 0
    DONE = 1
    UNAVAIL = 2


class QueueState(IntEnum):
    STOPPED = 0
    STARTED = 1


class Pause(IntEnum):
    NONE = 0
    RX = 1
    TX = 2
    FULL = 3


HEADROOM = 128
DATA_ROOM = 2048
