"""Runs under `mlxq sim`: disturb.py VICTIM SIGNAL MTU COMMAND...

Gives both interfaces unusual settings, and runs COMMAND. Once that has set sim1 to MTU, it sends
SIGNAL to COMMAND or its worker, and ends the model's faults. Prints what came of it, as JSON.
sim2 plays a VLAN on sim1, whose MTU falls during the run.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path


def setting(interface, name):
    return Path("/sys/class/net", interface, name).read_text().strip()


def settings():
    return {interface: [setting(interface, name) for name in ("mtu", "flags", "address")]
            for interface in ("sim0", "sim1", "sim2")}


def main(victim, name, mtu, *command):
    for words in ("sim0 mtu 2222 promisc on", "sim1 mtu 1400 address 02:00:00:00:07:07 down"):
        subprocess.run(["ip", "link", "set", *words.split()], check=True)
    Path(os.environ["MLXQ_SIM_DIRECTORY"], "sys/class/net/sim1/upper_sim2").mkdir()
    before = settings()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # The test's runner may ignore it.
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while setting("sim1", "mtu") != mtu and process.poll() is None:
            time.sleep(0.005)
        worker = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
        subprocess.run("ip link set sim1 address 02:00:00:00:08:08 allmulticast on".split(),
                       check=True)
        subprocess.run("ip link set sim2 mtu 1300".split(), check=True)
        os.kill(worker if victim == "worker" else process.pid, signal.Signals[name])
        ctypes.CDLL(None).mlxq_sim_clear(None)
        report = json.load(process.stdout)
    print(json.dumps({"before": before, "after": settings(), "status": process.returncode,
                      "report": report, "worker_lives": Path(f"/proc/{worker}").exists()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
