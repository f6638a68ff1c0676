"""What `buildtools/demo mpi` runs once it has built: mpi_demo.py BUILD_DIRECTORY."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

RUNS = {
    "Four hosts on a switch, each with a software ConnectX-5": "",
    "Two hosts with two ranks each, on a switch that loses and reorders 1% of frames":
        "--per-host 2 --loss 1 --reorder 1 --seed 1",
}
MPIRUN = "mpirun -n 4 --mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include mlxq"


def run(build: Path, sim_options: str, report: Path) -> bool:
    """Runs in the build directory, as FI_PROVIDER_PATH cannot hold every name of a folder."""
    sim = ["./mlxq", "sim", "--wire", "switch", *sim_options.split()]
    mpirun = [*MPIRUN.split(), "--oversubscribe",
              *(["--allow-run-as-root"] if os.geteuid() == 0 else []), "app/demo/heat"]
    print(f"  $ FI_PROVIDER_PATH=lib/fabric {shlex.join(sim)} -- \\\n      {shlex.join(mpirun)}",
          flush=True)
    settings = {"FI_PROVIDER_PATH": "lib/fabric", "MPIEXEC_TIMEOUT": "120",
                "OMPI_MCA_oob_tcp_if_include": "lo"}
    result = subprocess.run([*sim, "--report", report, "--", *mpirun], cwd=build,
                            env={**os.environ, **settings}, stdin=subprocess.DEVNULL)
    if result.returncode != 0:
        print(f"demo: the run ended with status {result.returncode}", file=sys.stderr)
        return False
    counts = json.loads(report.read_text())["switch"]
    print(f"The switch carried {counts['forwarded']:,} frames between {counts['hosts']} hosts; "
          f"it lost {counts['lost']:,} and reordered {counts['reordered']:,}.\n")
    return True


def main(build: Path) -> int:
    print(f"Stock Open MPI on mlxq's libfabric provider, in {build}\n")
    with tempfile.TemporaryDirectory(prefix="mlxq-demo-") as scratch:
        for title, sim_options in RUNS.items():
            print(title)
            if not run(build, sim_options, Path(scratch, "report.json")):
                return 1
    print("doc/mpi.md says how to run on real cards; build/mlxq bench mpi measures the cost.")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main(Path(sys.argv[1])))
    except KeyboardInterrupt:
        sys.exit(130)
