"""Random legal packets, each with the frames that it must become on the wire."""

import struct

from scapy.utils import checksum

from support.ethdev.constants import DATA_ROOM, Tx
from support.ethdev.frames import OWN, PEER, padded, tagged
from support.ethdev.port import packet, split

ADDRESSES = bytes.fromhex((PEER + OWN).replace(":", ""))
FIN, PSH, ACK, CWR = 0x01, 0x08, 0x10, 0x80
TCP = 6


def tcp_frame(version, payload, options, number=0, offset=0, flags=ACK, summed=True):
    """Scapy would take most of the machine's time, so it only sums these."""
    ends = bytes(range(8 if version == 4 else 32))
    tcp = struct.pack("!HHIIBBHHH", 1, 2, (0xffffff00 + offset) % 2**32, 0,
                      (20 + len(options)) << 2, flags, 512, 0, 0) + options + payload
    if summed:
        total = checksum(ends + struct.pack("!HH", TCP, len(tcp)) + tcp)
        tcp = tcp[:16] + struct.pack("!H", total) + tcp[18:]
    if version == 6:
        return ADDRESSES + struct.pack("!HIHBB", 0x86dd, 6 << 28, len(tcp), TCP, 64) + ends + tcp
    ip = struct.pack("!BBHHHBB", 0x45, 0, 20 + len(tcp), (0xfffe + number) % 2**16, 0, 64, TCP)
    total = checksum(ip + b"\0\0" + ends) if summed else 0
    return ADDRESSES + b"\x08\0" + ip + struct.pack("!H", total) + ends + tcp


class RandomPackets:
    """`place(data)` says where a segment lies, as `packet` takes it."""

    def __init__(self, chance, port, place):
        self.chance = chance
        self.place = place
        self.longest_chain = port.info().tx_desc_lim["nb_seg_max"]
        # net/mlx5 sends the largest IP packet from ordinary mbufs. No ConnectX-3 has room for that.
        is_cx3 = port.rig.target.card == "cx3"
        self.largest = DATA_ROOM * (self.longest_chain - 1) if is_cx3 else 65400

    def make(self, with_tso):
        maker = self.chance.choice([self.plain, self.plain, self.summed,
                                    *[self.tso] * with_tso * 2])
        data, frames, metadata = maker()
        if self.chance.random() < 0.15:
            tci = self.chance.randrange(1, 4095)
            metadata = {**metadata, "flags": metadata.get("flags", 0) | Tx.VLAN, "vlan_tci": tci}
            frames = [tagged(each, tci) for each in frames]
        return packet(*map(self.place, self.cut(data)), **metadata), list(map(padded, frames))

    def cut(self, data):
        segments = split(data, *[DATA_ROOM] * (len(data) // DATA_ROOM))
        for _ in range(self.chance.choice([0, 0, 0, 1, 2, 40])):
            if len(segments) < self.longest_chain:
                index = self.chance.choice([0, self.chance.randrange(len(segments))])
                whole = segments[index]
                at = self.chance.choice([0, 14, 18, self.chance.randint(0, len(whole))])
                segments[index:index + 1] = whole[:at], whole[at:]
        return segments

    def plain(self):
        size = self.chance.choice([14, 18, 60, 64, self.chance.randint(14, 400), 1400])
        data = ADDRESSES + b"\x88\xb5" + self.chance.randbytes(size - 14)
        return data, [data], {}

    def tcp_request(self, flags):
        version, options = self.chance.choice([4, 6]), b"\1" * self.chance.choice([0, 0, 12, 40])
        return version, options, {
            "flags": flags | Tx.TCP_CKSUM | (Tx.IPV4 | Tx.IP_CKSUM if version == 4 else Tx.IPV6),
            "l2_len": 14, "l3_len": 20 if version == 4 else 40, "l4_len": 20 + len(options)}

    def summed(self):
        version, options, metadata = self.tcp_request(0)
        payload = self.chance.randbytes(self.chance.randint(0, 1300))
        return (tcp_frame(version, payload, options, summed=False),
                [tcp_frame(version, payload, options)], metadata)

    def tso(self):
        version, options, metadata = self.tcp_request(Tx.TCP_SEG)
        most = self.chance.choice([100, 2000, 2000, 6000] * 5 + [self.largest])
        size = self.chance.randint(most // 2, most)
        mss = self.chance.randint(size // 50 + 1, 1400)
        payload = self.chance.randbytes(size)
        flags = self.chance.choice([ACK, ACK | PSH | FIN | CWR])
        frames = [tcp_frame(version, payload[at:at + mss], options, number, at,
                            flags & ~(CWR * (at != 0) | (PSH | FIN) * (at + mss < size)))
                  for number, at in enumerate(range(0, size, mss))]
        return (tcp_frame(version, payload, options, flags=flags, summed=False), frames,
                {**metadata, "tso_segsz": mss})
