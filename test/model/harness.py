"""`mlxq sim` with any options, and the stock testpmd on it."""

import contextlib
import os

from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import RawPcapReader, RawPcapWriter

from support.console import Console, wait_until
from support.sim import Sim, mac_address
from support.target import Target
from support.testpmd import Testpmd

# Under ASan, for programs that are not ours and exit without freeing.
MAY_LEAK = {"LSAN_OPTIONS": "detect_leaks=0"}


class Model:
    """Stands in for support's Sim. `launcher` is the words that run the mlxq command."""

    run = Sim.run

    def __init__(self, launcher, *options, card="cx5"):
        self._launcher = launcher
        self._options = options
        self.card = card

    def command(self, program, report):
        report.parent.chmod(0o777)  # The run may be another user's.
        card = [] if "--attach" in self._options else ["--card", self.card]
        return [str(word) for word in (*self._launcher, "sim", *card, *self._options,
                                       "--report", report, "--", *program)]

    def testpmd(self, *options, devargs="", ports=1):
        """What it prints by itself would break into its prompt, so that goes to our stderr."""
        quiet = Model(["sh", "-c", f'exec "$@" 2>>/proc/{os.getpid()}/fd/2', "sh", *self._launcher],
                      *self._options, card=self.card)
        return Testpmd(quiet, Target(self.card, "stock").eal_args(devargs, ports),
                       ["--mask-event=all", *options])

    def unattended(self):
        """testpmd without a prompt: it forwards until it is sent a line."""
        return Console(self, ["dpdk-testpmd", *Target(self.card, "stock").eal_args(), "--",
                              "--no-flush-rx", "--total-num-mbufs=8192", "--no-mlockall"])

    def drain(self, *options, ports=1, wrap=list):
        """Runs testpmd until the card ends it."""
        model = Model(self._launcher, "--until-drained", *self._options, card=self.card)
        return model.run(wrap(endless_testpmd(self.card, *options, ports=ports)))

    @contextlib.contextmanager
    def forwarding(self, *options, **named):
        with self.testpmd(*options, **named) as testpmd:
            testpmd.command("start")
            yield testpmd

    def replay(self, out, frames):
        """Forwards until the file `out` can hold `frames`. Returns the report and the output."""
        with self.unattended() as testpmd:
            testpmd.expect("replay finished")
            size = 24 + sum(16 + len(data) for data in frames)
            wait_until(lambda: out.stat().st_size >= size, f"{size} bytes in {out}")
            testpmd.send("")
            return testpmd.finish(), testpmd.output


def endless_testpmd(card, *options, ports=1):
    """It forwards until it is signalled, whatever its standard input is."""
    return ["dpdk-testpmd", *Target(card, "stock").eal_args(ports=ports), "--", "--no-flush-rx",
            "--total-num-mbufs=8192", "--no-mlockall", "--stats-period=100", *options]


def frame(size, number=0):
    """A frame of `size` bytes for port 0, which no other number gives."""
    head = bytes(Ether(dst=mac_address(), src="02:00:00:00:01:00")
                 / IP(src="198.18.0.1", dst="198.19.0.1", id=number, len=size - 14) / UDP())
    return (head + bytes((number + at) % 251 for at in range(size)))[:size]


def write_capture(path, frames, linktype=1, gap=0):
    """The frames are `gap` microseconds apart."""
    with RawPcapWriter(str(path), linktype=linktype, snaplen=262144) as writer:
        writer.write_header(None)
        for index, data in enumerate(frames):
            seconds, microseconds = divmod(index * gap, 1_000_000)
            writer.write_packet(data, sec=1_700_000_000 + seconds, usec=microseconds)
    return path


def read_capture(path):
    with contextlib.closing(RawPcapReader(str(path))) as reader:
        return [data for data, _ in reader]


def seconds_spanned(path):
    with contextlib.closing(RawPcapReader(str(path))) as reader:
        times = [about.sec + about.usec / 1e6 for _, about in reader]
    return times[-1] - times[0]


def nonzero(counters):
    return {name: count for name, count in counters.items() if count}
