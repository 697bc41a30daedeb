"""Draw a run's learning curve: each published model on that round's fresh accept episodes.

python benchmarks/learning_curve.py RUN docs/learning.svg
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

from fleetgate.store.embedded import EmbeddedStore

RATES = {"sr": ("SR", "#0072B2"), "c_ind": ("C_ind", "#D55E00"), "cr": ("CR", "#009E73")}
MARKERS = {"ACCEPT": "o", "FALLBACK": "s", "REVERT": "X"}


def main(run: Path, out: Path) -> None:
    rows = [record.summary for record in EmbeddedStore(run).rounds()]
    plt.rcParams |= {"svg.hashsalt": "", "svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False}
    figure, axes = plt.subplots(figsize=(7.5, 3.8), layout="constrained")
    for rate, (name, colour) in RATES.items():
        values = [rows[0][f"prev_{rate}"], *(row[rate] for row in rows)]
        axes.plot(values, color=colour)
        axes.annotate(name, (len(rows), values[-1]), (8, 0), textcoords="offset points", color=colour, va="center")
    for label, marker in MARKERS.items():
        done = [row["round"] + 1 for row in rows if row["label"] == label]
        axes.scatter(done, [0.97] * len(done), 16, "0.25", marker=marker, label=f"{label} ({len(done)})")
    axes.set(xlabel="Rounds done", ylabel="Share of accept episodes", ylim=(0, 1))
    axes.set_title(f"{rows[0]['run_id']}, engine {rows[0]['accept_engine']}", loc="left", fontsize=10)
    axes.grid(axis="y", color="0.9")
    figure.legend(loc="outside lower center", ncols=len(MARKERS), frameon=False)
    figure.savefig(out, metadata={"Date": None})


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
