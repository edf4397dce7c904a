"""Run the benchmarks beside their peers, and write the table and chart in docs/."""

import argparse
import compileall
import json
import os
import platform
import re
import tempfile
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

import psutil

from benchmarks.harness import AIM, Measure, Result
from tests.offline import OFFLINE

HERE = Path(__file__).parent
DOCS, KEPT = HERE.parent / "docs", HERE / "results.json"
KEPT_SCALES = (1, 5)  # the page has a ratio for each
TOPICS = sorted(file.stem.removeprefix("bench_") for file in HERE.glob("bench_*.py"))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("topics", nargs="*", help=f"default: {', '.join(TOPICS)}")
    parser.add_argument("--scale", type=float, default=1, help="times the usual size; 1 and 5 write docs/")
    parser.add_argument("--rounds", type=int, default=1, help="keep the round with the median ratio")
    arguments = parser.parse_args()
    os.environ.update(OFFLINE)
    compileall.compile_dir(HERE.parent / "kit", quiet=1)  # as an install does, and as the peers are
    for topic in arguments.topics or TOPICS:
        rounds = [play(topic, arguments.scale) for _ in range(arguments.rounds)]
        if arguments.scale in KEPT_SCALES:
            keep(f"{arguments.scale:g}x", topic, [asdict(middle(row)) for row in zip(*rounds, strict=True)])


def play(topic, scale):
    results = []
    with tempfile.TemporaryDirectory() as work:
        for result in import_module(f"benchmarks.bench_{topic}").run(Path(work), scale):
            print(table_row(result), flush=True)
            results.append(result)
    return results


def middle(results):
    """The round with the median ratio; of two, the worse."""
    return sorted(results, key=ratio)[(len(results) - 1) // 2]


def keep(size, topic, results):
    """Replace one topic's figures at one size, and write the table and the chart again."""
    for result in results:
        for side in ("kit", "peer"):
            result[side] = {
                name: round(result[side][name], 4) for name in ("seconds", "megabytes") if result[side][name]
            }
    kept = json.loads(KEPT.read_text())
    kept.setdefault(size, {})[topic] = results
    KEPT.write_text(json.dumps(kept, indent=1, sort_keys=True) + "\n")
    everything, rows = [], []
    for name in sorted(kept["1x"]):
        usual, larger = (list(map(restored, kept.get(scale, {}).get(name, ()))) for scale in ("1x", "5x"))
        everything += usual
        rows += (table_row(result, take_larger(result, larger)) for result in usual)
    machine = (
        f"{os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GB, "
        f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    )
    header = ["| Work | kit | Compared with | Target | Ratio | At five times the size |", "|---" * 6 + "|"]
    figures = "\n".join([f"Measured on {machine}.", "", *header, *rows])
    page = DOCS / "benchmarks.md"
    page.write_text(
        re.sub(
            r"(?s)(<!-- figures -->).*?(<!-- end -->)",
            lambda m: f"{m[1]}\n{figures}\n{m[2]}",
            page.read_text(),
        )
    )
    draw(everything)


def restored(found):
    return Result(**found | {"kit": Measure(**found["kit"]), "peer": Measure(**found["peer"])})


def take_larger(result, larger):
    """The same work at the larger size, if it has one: its title differs only in its numbers."""

    def words(one):
        return re.sub(r"[\d,.]", "", one.work + one.peer_name)

    if not (found := next((one for one in larger if words(one) == words(result)), None)):
        return None
    larger.remove(found)
    return found if found.work != result.work else None


def ratio(result):
    return result.peer.seconds / result.kit.seconds


def met(result):
    return ratio(result) >= result.speedup and (result.kit.megabytes or 0) <= (
        result.max_megabytes or float("inf")
    )


def table_row(result, larger=None):
    def cost(measure):
        return f"{measure.seconds:.3g} s" + (f", {measure.megabytes:,.0f} MB" if measure.megabytes else "")

    def found(one):
        slower = one.speedup < 1 or ratio(one) < 1
        text = f"{1 / ratio(one):.1f}x the time" if slower else f"{ratio(one):.1f}x faster"
        return text if met(one) else f"{text}, **missed**"

    target = f"at most {1 / result.speedup:.3g}x" if result.speedup < 1 else f"{result.speedup:g}x"
    target += f", {result.max_megabytes:,.0f} MB" if result.max_megabytes else ""
    cells = result.work, cost(result.kit), f"{result.peer_name}: {cost(result.peer)}", target, found(result)
    return f"| {' | '.join(cells)} | {found(larger) if larger else ''} |"


def draw(results):
    import matplotlib

    matplotlib.use("agg")
    from matplotlib import pyplot, ticker

    shown = [result for result in reversed(results) if result.speedup >= 1 and result.peer_name != AIM]
    figure, axes = pyplot.subplots(figsize=(10, 1 + 0.3 * len(shown)), layout="constrained")
    places = range(len(shown))
    axes.barh(places, [ratio(r) for r in shown], color=["#2b7a78" if met(r) else "#d98e32" for r in shown])
    for place, result in enumerate(shown):
        axes.text(
            max(ratio(result), result.speedup) * 1.1, place, f"{ratio(result):.1f}x", va="center", fontsize=8
        )
    axes.scatter([r.speedup for r in shown], places, marker="|", s=150, color="black", zorder=3)
    axes.set_yticks(places, [f"{r.work} ({r.peer_name})" for r in shown], fontsize=8)
    axes.set(xscale="log", xlim=(0.8, None), xlabel="times as fast as the peer; the mark is the target")
    axes.xaxis.set_major_formatter(ticker.ScalarFormatter())
    axes.margins(y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "benchmarks.png", dpi=100)


if __name__ == "__main__":
    main()
