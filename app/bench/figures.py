"""Draws the chart and refreshes the tables of performance.md: figures.py RESULTS DOC_DIRECTORY.

RESULTS is the output of `mlxq bench --json`.
"""

import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

Record = dict[str, Any]

CHARTED = {
    "cx5/direct/base": "ConnectX-5",
    "cx5/direct/groups-8": "ConnectX-5, compressed by 8",
    "cx5/direct/groups-32": "ConnectX-5, compressed by 32",
    "cx5/direct/no-fast-free": "ConnectX-5, no fast free",
    "cx5/direct/portable": "ConnectX-5, portable variant",
    "cx4/direct/base": "ConnectX-4",
    "cx3/direct/base": "ConnectX-3",
}
# The rows that the page shows.
COST_ROWS = (
    *(f"cx3/direct/{variation}" for variation in ("base", "burst-1", "scatter", "tso")),
    "cx4/direct/base",
    *(f"cx5/direct/{variation}" for variation in (
        "base", "groups-32", "portable", "burst-1", "inline", "scatter", "tso", "tunnel-tso",
        "vlan-insert", "vlan-strip", "vlan-filter", "timestamp", "mark", "strides-64",
        "strides-1500", "io", "io-rss", "macswap", "macswap-256")),
    "cx3/verbs/base", "cx5/verbs/base")
BUS_ROWS = ("cx3/direct/base", "cx5/direct/base", "cx5/direct/groups-32", "cx5/verbs/base")
COLOURS = {"stock": "#aab2bd", "mlxq": "#1f6fb5"}


def pick(cells: list[Record], names: Iterable[str]) -> list[Record]:
    by_name = {cell["name"]: cell for cell in cells}
    return [by_name[name] for name in names if name in by_name]


def draw_chart(cells: list[Record], path: Path) -> None:
    rows = pick(cells, CHARTED)
    figure = Figure(figsize=(8, 1.3 + 0.5 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for side, label, offset in (("stock", "DPDK's own driver", -0.2), ("mlxq", "mlxq", 0.2)):
        totals = [row[side]["instructions"]["total"] for row in rows]
        bars = axes.barh([place + offset for place in range(len(rows))], totals, height=0.38,
                         color=COLOURS[side], label=label)
        ratios = [f"  ({row['instruction_ratio']:.2f}×)" if side == "mlxq" else "" for row in rows]
        axes.bar_label(bars, [f"{total:.0f}{ratio}" for total, ratio in zip(totals, ratios)],
                       padding=3, fontsize=9)
    axes.set_yticks(range(len(rows)), [CHARTED[row["name"]] for row in rows])
    axes.invert_yaxis()
    axes.margins(x=0.08)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Rx + Tx instructions per packet (fewer is better)")
    axes.set_title("64-byte frames in bursts of 32, on the software card", loc="left")
    axes.legend(frameon=False, loc="upper right")
    # The same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "mlxq", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def markdown(head: list[str], rows: Iterable[list[str]]) -> str:
    first, *rest = (f"| {' | '.join(row)} |\n" for row in (head, *rows))
    return first + "|---" * len(head) + "|\n" + "".join(rest)


def rx_plus_tx(cost: Record) -> str:
    return f"{cost['rx']:.1f} + {cost['tx']:.1f}"


def cycles(timing: Record | None) -> str:
    if timing is None:
        return ""
    return (f"{timing['mlxq']['total']:.0f} / {timing['stock']['total']:.0f}: "
            f"{timing['ratio']:.2f} ± {timing['noise']:.2f}")


def cost_table(cells: Iterable[Record]) -> str:
    return markdown(
        ["Cell", "mlxq instructions", "Stock instructions", "Ratio", "Warm cycles", "Cold cycles"],
        ([cell["name"], rx_plus_tx(cell["mlxq"]["instructions"]),
          rx_plus_tx(cell["stock"]["instructions"]), f"{cell['instruction_ratio']:.2f}",
          cycles(cell["warm_cycles"]), cycles(cell["cold_cycles"])] for cell in cells))


def bus_table(cells: Iterable[Record]) -> str:
    columns = {"doorbells": ".3f", "descriptor_bytes": ".1f", "completion_bytes": ".1f"}
    return markdown(
        ["Cell", "Doorbells", "WQE bytes", "CQE bytes"],
        ([cell["name"], *(f"{cell['mlxq'][key]:{form}} / {cell['stock'][key]:{form}}"
                          for key, form in columns.items())] for cell in cells))


def limits_text(limits: list[Record]) -> str:
    missed = [limit for limit in limits if not limit["met"]]
    text = f"{len(limits) - len(missed)} of {len(limits)} limits are met."
    if not missed:
        return text + "\n"
    return text + " These are missed:\n\n" + markdown(
        ["Cell", "Quantity", "Measured", "Limit"],
        ([limit["cell"], limit["quantity"], f"{limit['value']:.3g}", f"{limit['limit']:.3g}"]
         for limit in missed))


def sections(report: Record) -> dict[str, str]:
    cells = report["cells"]
    inside = "".join(f"\nOf {cell['name']}, {cell['mlxq']['instructions_in_rdma_core']:.1f} "
                     "instructions are inside rdma-core.\n"
                     for cell in pick(cells, ["cx5/verbs/base"]))
    pages = "hugepages" if all(cell["timed_on_hugepages"] for cell in cells) else "small pages"
    return {
        "machine": f"Measured on {report['cpu']}, with {report['dpdk']}, and timed on {pages}.\n",
        "costs": cost_table(pick(cells, COST_ROWS)) + inside,
        "limits": limits_text(report["limits"]),
        "bus": bus_table(pick(cells, BUS_ROWS)),
    }


def refresh_page(page: Path, report: Record) -> None:
    text = page.read_text()
    for name, body in sections(report).items():
        opening = f"<!-- figures: {name} -->\n"
        text, found = re.subn(f"{opening}.*?(?=<!-- end -->)", lambda _: f"{opening}\n{body}\n",
                              text, flags=re.S)
        if not found:
            sys.exit(f"figures: {page} lacks the line {opening.strip()}")
    page.write_text(text)


def main(results: Path, doc: Path) -> None:
    try:
        report = json.loads(results.read_bytes())
        failed = [cell["name"] for cell in report["cells"] if cell["errors"]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"figures: {results} is not the output of mlxq bench --json: {error}")
    if failed:
        sys.exit(f"figures: nothing was written, because these cells failed: {' '.join(failed)}")
    refresh_page(doc / "performance.md", report)
    draw_chart(report["cells"], doc / "performance.svg")
    print(f"Wrote {doc / 'performance.md'} and {doc / 'performance.svg'}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
