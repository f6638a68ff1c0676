"""Asks a DPDK program's telemetry socket."""

import json
import socket
from pathlib import Path

from .build import TIMEOUT


def ask(runtime_directory, command):
    """`runtime_directory` is the program's RUNTIME_DIRECTORY."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.settimeout(TIMEOUT)
        connection.connect(str(Path(runtime_directory, "dpdk/rte/dpdk_telemetry.v2")))
        size = json.loads(connection.recv(1024))["max_output_len"]
        connection.send(command.encode())
        return json.loads(connection.recv(size))[command.partition(",")[0]]
