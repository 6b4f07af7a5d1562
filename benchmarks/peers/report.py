"""Rounds of measurements as a Markdown table and as a chart."""

from dataclasses import dataclass
from pathlib import Path
from statistics import median

from peers.workloads import Target

OURS, OPENVINO = "skainet", "OpenVINO"


@dataclass(frozen=True)
class Row:
    """One metric of one workload: each contender's rate in each round."""

    name: str
    metric: str
    must: Target
    rates: dict[str, list[float]]
    limits: list[float]
    """What the machine allowed in each round, if that is known."""

    def share_of_limit(self) -> float | None:
        shares = [ours / limit for ours, limit in zip(self.rates[OURS], self.limits, strict=False)]
        return median(shares) if shares else None

    def best_peer(self) -> str | None:
        peers = [name for name in self.rates if name not in (OURS, OPENVINO)]
        return max(peers, key=lambda name: median(self.rates[name]), default=None)

    def ratio(self, peer: str) -> float:
        """The median, over rounds, of our rate divided by the peer's in the same round."""
        return median(a / b for a, b in zip(self.rates[OURS], self.rates[peer], strict=False))

    def shown(self, name: str) -> str:
        rate = median(self.rates[name])
        if self.metric == "start":
            return f"{1 / rate:.2f} s"
        return f"{rate:.{1 if rate < 100 else 0}f}"


def _line(row: Row, others: list[str]) -> list[str]:
    share = row.share_of_limit()
    cells = [row.name, row.metric, row.shown(OURS), f"{share:.0%}" if share else ""]
    if peer := row.best_peer():
        verdict = "" if row.must.is_met(row.ratio(peer), share) else " (missed)"
        cells += [
            f"{row.shown(peer)} ({peer})",
            f"**{row.ratio(peer):.2f}**",
            f"{row.must}{verdict}",
        ]
    else:
        cells += ["", "", ""]
    return cells + [f"{row.ratio(name):.2f}" if name in row.rates else "" for name in others]


def table(rows: list[Row]) -> str:
    names = dict.fromkeys(name for row in rows for name in row.rates)
    others = [name for name in names if name != OURS and not name.startswith("ik")]
    head = ["File", "Measure", "SKaiNET", "Of limit", "Best peer", "Times best", "Target"]
    head += [f"Times {name}" for name in others]
    lines = [head, ["---"] * len(head), *(_line(row, others) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def chart(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    colours = {"prefill": "#2a6fb0", "decode": "#e08a2c"}
    rated = [(row, row.ratio(peer)) for row in rows if (peer := row.best_peer())]
    rated.sort(key=lambda item: (item[0].metric not in colours, item[0].metric != "prefill"))
    figure = Figure(figsize=(8, 0.8 + 0.22 * len(rated)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [f"{row.metric}: {row.name}" for row, _ in rated],
        [ratio for _, ratio in rated],
        color=[colours.get(row.metric, "#4a9a5b") for row, _ in rated],
    )
    axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(x=0.08, y=0.01)
    axes.invert_yaxis()
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("times the speed of the best peer on the same file and threads")
    figure.savefig(path, dpi=110)
