"""Draws the picture in docs/memory.md from a trace. Needs matplotlib.

skainet decode MODEL --tokens 200 --trace trace.json
python benchmarks/trace_picture.py trace.json docs/images/trace.png
"""

import json
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt

from support.command_line import parser_for

BLUE, ORANGE, GREEN, GREY = "#3b6fb6", "#e08a2e", "#3f9c6b", "#8a8f98"
PHASE_COLOURS = {"prefill": ORANGE, "decode": BLUE, "generate": "#d9dce1"}


def draw_bars(axes, row, events, colour_of, origin, unit, edge):
    spans = [((event["ts"] - origin) / unit, event["dur"] / unit) for event in events]
    colours = [colour_of(event) for event in events]
    axes.broken_barh(spans, (row - 0.25, 0.5), facecolors=colours, edgecolors=edge, linewidth=0.4)


def draw_scopes(axes, events):
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    phases = [event for event in events if event.get("cat") == "phase"]
    for track in tracks:
        own = [phase for phase in phases if phase["tid"] == track]
        draw_bars(axes, track, own, lambda e: PHASE_COLOURS.get(e["name"], GREEN), 0, 1e6, "white")
        by_name = defaultdict(list)
        for phase in own:
            by_name[phase["name"] if phase["name"] in PHASE_COLOURS else "load"].append(phase)
        for name, group in by_name.items():
            middle = (group[0]["ts"] + max(phase["ts"] + phase["dur"] for phase in group)) / 2e6
            label = f"{len(group)} decode steps" if name == "decode" else name
            axes.text(middle, track - 0.27, label, ha="center", va="bottom")
    axes.set_yticks(list(tracks), list(tracks.values()))
    axes.set_ylim(len(tracks) + 0.5, 0.2)
    axes.set_title("The whole run", loc="left", weight="bold")


def draw_counters(axes, events):
    for name, colour in (("resident bytes", GREY), ("live bytes", BLUE)):
        samples = sorted((e["ts"], e["args"]["bytes"]) for e in events if e["name"] == name)
        seconds, megabytes = zip(*((ts / 1e6, n / 1e6) for ts, n in samples), strict=True)
        label = f"{name}: {megabytes[len(megabytes) // 2]:.0f} MB"
        axes.step(seconds, megabytes, where="post", color=colour, label=label)
    axes.set(xlabel="seconds", ylabel="MB", ylim=0)
    axes.legend(loc="lower center", frameon=False, ncols=2)


def draw_last_step(axes, events):
    kernels = [event for event in events if event.get("cat") == "kernel" and "dur" in event]
    last = [kernel for kernel in kernels if kernel["args"]["step"] == kernels[-1]["args"]["step"]]
    rows = defaultdict(list)
    for kernel in last:
        is_matmul = "matmul" in kernel["name"]
        rows[kernel["name"] + f" {kernel['args'].get('encoding')}" * is_matmul].append(kernel)
    for row, group in enumerate(rows.values()):
        draw_bars(axes, row, group, lambda _: BLUE, last[0]["ts"], 1e3, BLUE)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.invert_yaxis()
    axes.set_xlabel("milliseconds")
    axes.set_title("The kernels of the last step", loc="left", weight="bold")


def main():
    parser = parser_for(__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    events = json.loads(options.trace.read_text(encoding="utf-8"))["traceEvents"]
    plt.rcParams.update({"font.size": 9, "axes.spines.top": False, "axes.spines.right": False})
    figure, (scopes, counters, step) = plt.subplots(
        3, figsize=(10, 6), height_ratios=[2, 2.5, 3], layout="constrained"
    )
    counters.sharex(scopes)
    draw_scopes(scopes, events)
    draw_counters(counters, events)
    draw_last_step(step, events)
    figure.savefig(options.picture, dpi=110)


if __name__ == "__main__":
    main()
