"""Runs in the guest of `mlxq sim --kernel linux`, and serves one JSON request for each line.

Port 1 is cabled to port 0, and Linux's own mlx5e drives it. So with --wire, a packet socket on it
is the wire of the program on port 0.
"""

import array
import fcntl
import json
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TIMEOUT = 120
WIRE = "sim1"
ETH_P_ALL, SOL_PACKET, PACKET_AUXDATA, PACKET_QDISC_BYPASS, SO_RCVBUFFORCE = 3, 263, 8, 20, 33
TP_STATUS_VLAN_VALID = 0x10
SIOCETHTOOL, ETHTOOL_GSTRINGS, ETHTOOL_GSTATS = 0x8946, 0x1b, 0x1d

programs = {}


def run(words, stdin=""):
    """Returns the status and all that was printed."""
    result = subprocess.run(words, input=stdin, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                            text=True, errors="replace", timeout=TIMEOUT)
    return result.returncode, result.stdout


def spawn(words, env):
    errors = tempfile.TemporaryFile()
    fcntl.fcntl(errors, fcntl.F_SETFL, os.O_APPEND)
    process = subprocess.Popen(words, env={**os.environ, **env}, stdin=subprocess.PIPE,
                               stdout=subprocess.PIPE, stderr=errors, start_new_session=True)
    programs[process.pid] = process, errors
    return process.pid


def talk(pid, line):
    """Returns the program's answer, which is empty if it has ended or hangs, and its new errors.

    With no line, it returns only the errors.
    """
    process, errors = programs[pid]
    answer = b""
    if line and process.poll() is None:
        process.stdin.write(line.encode() + b"\n")
        process.stdin.flush()
        if select.select([process.stdout], [], [], TIMEOUT)[0]:
            answer = process.stdout.readline()
    return answer.decode(), take(errors)


def take(errors):
    errors.seek(0)
    text = errors.read().decode(errors="replace")
    errors.truncate(0)
    return text


def end(pid, kill):
    """Returns the program's status and its new errors."""
    process, errors = programs.pop(pid)
    if kill and process.poll() is None:
        os.killpg(pid, signal.SIGKILL)
    process.communicate(timeout=TIMEOUT)
    return process.returncode, take(errors)


def await_link(up):
    """Linux hears of a change by an event, and passes it on a little later."""
    states = [Path(f"/sys/class/net/sim{port}/operstate") for port in (0, 1)]
    deadline = time.monotonic() + TIMEOUT
    while any((state.read_text() == "up\n") != bool(up) for state in states):
        assert time.monotonic() < deadline, "the link does not change"
        time.sleep(0.02)


class Wire:
    def __init__(self):
        subprocess.run(f"""
            echo 1 >/proc/sys/net/ipv6/conf/default/addr_gen_mode
            ethtool -L {WIRE} combined 1
            ethtool -K {WIRE} gro off rxvlan off
            ip link set {WIRE} mtu 9978 promisc on
            ethtool -G {WIRE} rx 4096 tx 8192""", shell=True, check=True, stdout=sys.stderr)
        self.socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        self.socket.setsockopt(SOL_PACKET, PACKET_AUXDATA, 1)
        self.socket.setsockopt(SOL_PACKET, PACKET_QDISC_BYPASS, 1)
        self.socket.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 28)
        self.socket.settimeout(TIMEOUT)
        self.socket.bind((WIRE, ETH_P_ALL))
        names = self.ethtool(struct.pack("III", ETHTOOL_GSTRINGS, 1, 0))
        self.arrivals = names[12:].index(b"rx_packets_phy\0") // 32
        self.taken = self.step()

    def ethtool(self, request):
        buffer = array.array("B", request + bytes(1 << 16))
        fcntl.ioctl(self.socket, SIOCETHTOOL,
                    struct.pack("16sP16x", WIRE.encode(), buffer.buffer_info()[0]))
        return buffer.tobytes()

    def step(self):
        """Returns how many frames have arrived.

        That takes firmware commands, and the card has done its pending work before it answers.
        """
        counters = self.ethtool(struct.pack("II", ETHTOOL_GSTATS, 0))
        return struct.unpack_from("Q", counters, 8 + 8 * self.arrivals)[0]

    def inject(self, frames):
        deadline = time.monotonic() + 2
        for frame in frames:
            # The carrier follows the link a little later, and without it a frame is lost.
            while not self.send(bytes.fromhex(frame)) and time.monotonic() < deadline:
                time.sleep(0.01)

    def send(self, frame):
        try:
            return self.socket.send(frame)
        except OSError:
            return 0

    def capture(self):
        frames = []
        for self.taken in range(self.taken + 1, self.step() + 1):
            frame, [(_, _, details)], _, _ = self.socket.recvmsg(1 << 14, 64)
            status, tci, tpid = struct.unpack("I12xHH", details)
            # Linux takes a VLAN tag out before a packet socket sees the frame.
            tag = struct.pack("!HH", tpid, tci) if status & TP_STATUS_VLAN_VALID else b""
            frames.append((frame[:12] + tag + frame[12:]).hex())
        return frames


def main():
    handlers = {each.__name__: each for each in (run, spawn, talk, end, await_link)}
    if "--wire" in sys.argv:
        wire = Wire()
        handlers |= {"step": wire.step, "inject": wire.inject, "capture": wire.capture}
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(handlers[name](*arguments)), flush=True)


main()
