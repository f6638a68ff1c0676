"""Reads captures with libpcap, as the software card does, so that both see the same frames."""

import ctypes
import ctypes.util
from collections.abc import Iterator
from pathlib import Path

from verify import DemoError

END_OF_FILE = -2


class Header(ctypes.Structure):
    _fields_ = [("time", ctypes.c_long * 2), ("caplen", ctypes.c_uint32), ("len", ctypes.c_uint32)]


def read_frames(capture: Path) -> Iterator[bytes]:
    pcap = ctypes.CDLL(ctypes.util.find_library("pcap"))
    pcap.pcap_open_offline.restype = ctypes.c_void_p
    pcap.pcap_geterr.restype = ctypes.c_char_p
    error = ctypes.create_string_buffer(256)
    reader = ctypes.c_void_p(pcap.pcap_open_offline(bytes(capture.absolute()), error))
    if not reader:
        raise DemoError(f"{capture}: {error.value.decode(errors='replace')}")
    header, data = ctypes.POINTER(Header)(), ctypes.c_void_p()
    try:
        while (result := pcap.pcap_next_ex(reader, ctypes.byref(header), ctypes.byref(data))) == 1:
            yield ctypes.string_at(data, header.contents.caplen)
        if result != END_OF_FILE:
            raise DemoError(f"{capture}: {pcap.pcap_geterr(reader).decode(errors='replace')}")
    finally:
        pcap.pcap_close(reader)
