"""What buildtools/demo runs once it has built: demo.py MLXQ [CAPTURE]."""

import subprocess
import sys
import tempfile
from pathlib import Path

import mixed_traffic
from capture import read_frames
from replay import Outcome, Replay
from verify import DemoError, Tally, compare


def describe(tally: Tally, outcome: Outcome) -> str:
    lines = [f"{tally.frames:,} of {tally.frames + tally.undelivered:,} frames "
             f"({tally.bytes:,} bytes) came out byte for byte and in order, "
             f"through mlxq's '{outcome.burst_mode}' bursts."]
    if tally.padded:
        lines.append(f"{tally.padded:,} under 60 bytes, padded as on a wire")
    if tally.jumbo:
        lines.append(f"{tally.jumbo:,} jumbo")
    lines += [f"{count:,} not delivered at MTU {outcome.mtu}: {cause.replace('_', ' ')}"
              for cause, count in outcome.drops.items()]
    return "\n  ".join(lines)


def forward(mlxq: Path, capture: Path | None, scratch: Path) -> None:
    title = capture or "mixed traffic"
    if capture is None:
        capture = scratch / "mixed.pcap"
        mixed_traffic.write(capture)
    replay = Replay(mlxq, capture, scratch)
    replay.check_capture()
    if next(read_frames(capture), None) is None:
        raise DemoError(f"{capture} holds no frames; give a capture of some Ethernet traffic")

    print(f"Sending {title} through dpdk-testpmd on a software ConnectX-5", flush=True)
    outcome = replay.run()
    tally = compare(read_frames(capture), read_frames(outcome.output), outcome.mtu,
                    sum(outcome.drops.values()))
    print(describe(tally, outcome))


def main(mlxq: Path, capture: Path | None = None) -> int:
    try:
        with tempfile.TemporaryDirectory(prefix="mlxq-demo-") as scratch:
            forward(mlxq.absolute(), capture, Path(scratch))
        print("\nMeasuring 64-byte frames in bursts of 32, beside DPDK's net/mlx5 "
              "(mlxq bench adds cycles)", flush=True)
        return subprocess.run([mlxq, "bench", "cx5/direct/base", "--no-cycles"]).returncode
    except DemoError as error:
        print(f"demo: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
