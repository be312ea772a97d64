"""Plot tfparser's speed relative to each model's fastest peer, from the JSON of one or more benchmark runs."""

import argparse
import json
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from scripts.harness.runtimes import DISPLAY_NAMES
from scripts.harness.tables import format_duration, format_ratio

FASTER_COLOR, SLOWER_COLOR, TEXT_COLOR = "#2166ac", "#d6604d", "#333333"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", nargs="+", type=Path, help="files written by the benchmark's --json option")
    parser.add_argument("-o", "--output", type=Path, default=Path("docs/speed.svg"))
    options = parser.parse_args()
    reports = [json.loads(path.read_text()) for path in options.reports]
    rows = sorted((row for report in reports for row in report["rows"] if row["speed"]), key=lambda row: row["speed"])
    if not rows:
        parser.error("no model was timed for both tfparser and a peer")
    speedups = [row["speed"] for row in rows]
    thread_counts = " and ".join(sorted({str(report["threads"]) for report in reports}))

    matplotlib.rcParams.update({"svg.hashsalt": "speed", "svg.fonttype": "none", "text.parse_math": False})
    figure = Figure(figsize=(9, 1.2 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colors = [FASTER_COLOR if speedup >= 1 else SLOWER_COLOR for speedup in speedups]
    bars = axes.barh(range(len(rows)), speedups, 0.7, color=colors, tick_label=[row["name"] for row in rows])
    labels = [
        f"{format_ratio(row['speed'])}   {format_duration(row['seconds']['native'])} against "
        f"{format_duration(row['seconds'][row['peer']])} ({DISPLAY_NAMES[row['peer']]})"
        for row in rows
    ]
    axes.bar_label(bars, labels, padding=4, fontsize=8, color=TEXT_COLOR, bbox={"color": "white", "pad": 1})
    axes.axvline(1, color=TEXT_COLOR, linewidth=0.8, linestyle="--")
    axes.set(xlim=(0, 1.6 * max(1, *speedups)), ylim=(-0.6, len(rows) - 0.4), xlabel="Speed (the fastest peer is 1)")
    axes.set_title(f"tfparser against the fastest peer on each model (float32, threads: {thread_counts})", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(options.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
