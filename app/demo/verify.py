"""Compares what came out of the port with what went in."""

from collections.abc import Iterable
from dataclasses import dataclass

ETHERNET_HEADER = 14
SHORTEST_ON_WIRE = 60


class DemoError(Exception):
    """Ends the demo with one line."""


@dataclass
class Tally:
    frames: int = 0
    bytes: int = 0
    padded: int = 0
    jumbo: int = 0
    undelivered: int = 0


def compare(offered: Iterable[bytes], sent: Iterable[bytes], mtu: int, dropped: int) -> Tally:
    """Only a frame that the port cannot carry may be missing, and the card must have counted it."""
    tally = Tally()
    output = iter(sent)
    following = next(output, None)
    for number, frame in enumerate(offered, start=1):
        if following == frame.ljust(SHORTEST_ON_WIRE, b"\0"):
            tally.frames += 1
            tally.bytes += len(frame)
            tally.padded += len(frame) < SHORTEST_ON_WIRE
            tally.jumbo += len(frame) > 1518
            following = next(output, None)
        elif len(frame) - ETHERNET_HEADER <= mtu:
            raise DemoError(f"frame {number} was lost, altered or out of order")
        else:
            tally.undelivered += 1
    if following is not None:
        raise DemoError("the port sent a frame that is not in the capture")
    if tally.undelivered != dropped:
        raise DemoError(f"{tally.undelivered} frames are missing, but the card counted {dropped}")
    return tally
