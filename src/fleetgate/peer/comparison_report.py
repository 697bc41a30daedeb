"""The report of a comparison of links and mixing: its tables and figures."""

from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING, Any

from fleetgate.peer.comparison import AGGREGATIONS, LINKS, METHOD, Arm
from fleetgate.report import plotting
from fleetgate.report.blocks import Column, Figure, Paragraph, Report, Section, Table, table_of
from fleetgate.report.wording import counted, listed, number, with_interval
from fleetgate.stats.sign_flip import least_p
from fleetgate.store.records import Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas

_LEVEL = 0.05
_MARKERS = dict(zip(AGGREGATIONS, "so^", strict=True))
_COLOURS = dict(zip(LINKS, (plotting.MUTED, *plotting.COLOURS[2:5], plotting.COLOURS[0]), strict=True))


def report(result: Row) -> Report:
    config, seeds = result["config"], result["seeds"]
    measure = "SR" if config["task"] == "driving" else "accuracy"
    split = f", {config['classification']['split']} split" if "classification" in config else f", {config['engine']}"
    names = [name for name in result["heterogeneity"][0] if name != "seed"]
    uneven = listed([f"{name} {fmean(row[name] for row in result['heterogeneity']):.2f}" for name in names])
    subtitle = (
        f"Task {config['task']}{split} ({uneven}); {counted(config['servers'], 'server')}, "
        f"{counted(config['rounds'], 'round')}, {len(seeds)} paired seeds. Ring, random and utc have "
        f"{result['budget']:g} links a round; none and all are the two bounds."
    )
    rows = [{name: value for name, value in row.items() if name != "flags"} for row in result["rows"]]
    energy = Figure("energy", f"Held-out {measure} against energy", partial(_against_energy, result, measure), 5.6)
    curves = Figure("curves", f"The {measure} that UTC sees, as energy is spent", partial(_curves, result, measure))
    every_run = table_of("runs", "Every run", rows, shown=False)
    blocks = [
        Section("arms", "Arms", [_arms(result, measure), _baseline(result["initial"]), energy, curves, every_run]),
        Section("contrasts", "UTC + DCMU against each other arm", [_contrasts(result), *_findings(result, measure)]),
    ]
    return Report("UTC + DCMU against its baselines", subtitle, blocks)


def _baseline(initial: Row) -> Paragraph:
    level, gain = number(initial["performance"]["mean"], 3), _shown(initial["gain"])
    if "c_ind" not in initial:
        return Paragraph(f"Before any training the accuracy on those cases is {level}. {METHOD} adds {gain} points.")
    return Paragraph(
        f"On those cases theta_0 has SR {level} and C_ind {number(initial['c_ind']['mean'], 3)}. {METHOD} differs from "
        f"it by {gain} points of SR, and {_shown(initial['c_ind_change'])} of C_ind."
    )


def _arms(result: Row, measure: str) -> Table:
    safety = _safety(result)
    columns = [
        *(Column("Links", "text"), Column("Mixing", "text")),
        *(Column(f"Mean {measure}", "level"), Column("Worst server", "level")),
        *(Column(title, "level") for title in safety.values()),
        *(Column("Energy", "level", 0), Column("Of links", "number", 0), Column("Connected", "number", 2)),
    ]
    rows = [
        (
            *(row["links"], row["aggregation"]),
            *(with_interval(row[name]) for name in ("performance", "worst_performance", *safety, "energy")),
            *(row["energy_links"]["mean"], row["connected_share"]),
        )
        for row in result["summaries"]
    ]
    note = (
        "Means over seeds, with 95% bootstrap intervals, on held-out cases. dcmu favours a high loss, and dcmu-low a "
        f"low one. Connected is the share of windows of {result['config']['connectivity']['window']} rounds in which "
        "every server reaches every other."
    )
    if safety:
        note += " C_ind is the share of unsafe episodes, so less is better. Without links a driver has no momentum."
    return Table("arms", "Performance and energy", columns, rows, note, keys=1)


def _safety(result: Row) -> dict[str, str]:
    """The measure that only driving has, with its title."""
    return {"c_ind": "C_ind"} if "c_ind" in result["initial"] else {}


def _contrasts(result: Row) -> Table:
    safety = _safety(result)
    columns = [
        *(Column("Against", "text"), Column("Mean, points", "effect", 1), Column("Holm p", "p")),
        *(Column(f"{title}, points", "effect", 1) for title in ("Worst", *safety.values())),
        *(Column("Energy, %", "effect", 2), Column("Of links, %", "effect", 1)),
    ]
    rows = [
        (
            *(str(Arm(row["links"], row["aggregation"])), with_interval(row["performance"], 100), row["p_holm"]),
            *(with_interval(row[name], 100) for name in ("worst_performance", *safety)),
            *(with_interval(row[name], 100) for name in ("energy_change", "energy_links_change")),
        )
        for row in result["contrasts"]
    ]
    note = (
        "Paired by seed. p is a two-sided sign-flip test of the mean, corrected over all rows. The intervals are not."
    )
    note += " In C_ind, a negative difference favours the method." if safety else ""
    return Table("contrasts", f"{METHOD} less the other arm", columns, rows, note)


def _findings(result: Row, measure: str) -> list[Paragraph]:
    contrasts = {Arm(row["links"], row["aggregation"]): row for row in result["contrasts"]}
    plainest = next(arm for arm in contrasts if arm.links == "random")
    plain, paper = contrasts[plainest], result["paper"]
    beside = (
        f"Hat-DFed ({paper['source']}) is quoted with accuracy {paper['performance']:+.1%} and energy "
        f"{paper['energy']:+.1%}, on other data and against other baselines. Here, against {plainest}, "
        f"{measure} changes by {_shown(plain['performance'])} points"
    )
    beside += f" and energy by {_shown(plain['energy_change'], 2)}%." if plain["energy_change"] else "."
    ours = next(row for row in result["summaries"] if (row["links"], row["aggregation"]) == METHOD)
    if total := ours["energy"]["mean"]:
        share = ours["energy_links"]["mean"] / total
        beside += f" Links are {share:.2%} of the energy, and the only part that an arm changes."
    if (least := least_p(len(result["seeds"]), two_sided=True) * len(contrasts)) > _LEVEL:
        tested = (
            f"With {len(result['seeds'])} seeds no corrected p can be under {min(least, 1):.2f}, so these describe."
        )
    else:
        clear = [(arm, row["performance"]["mean"]) for arm, row in contrasts.items() if row["p_holm"] <= _LEVEL]
        ahead, behind = (listed([arm for arm, mean in clear if mean * sign > 0]) or "no arm" for sign in (1, -1))
        tested = f"After correction, at {_LEVEL}, {METHOD} is ahead of {ahead}; it is behind {behind}."
    return [Paragraph(tested), Paragraph(beside, "note", "Beside the paper.")]


def _shown(estimate: Row, digits: int = 1) -> str:
    mean, low, high = (number(100 * value, digits, signed=True) for value in (estimate["mean"], *estimate["interval"]))
    return f"{mean} [{low}, {high}]"


def _mixings(result: Row) -> list[str]:
    return list(dict.fromkeys(row["aggregation"] for row in result["summaries"]))


def _legend(canvas: "Canvas", mixings: list[str]) -> None:
    marks: dict[str, dict[str, Any]] = {name: {"color": colour} for name, colour in _COLOURS.items()}
    for name in mixings:
        marks[name] = {"color": plotting.INK, "marker": _MARKERS[name], "linestyle": ""}
    plotting.legend(canvas, {}, marks)


def _errors(estimate: Row, scale: float = 1) -> list[list[float]]:
    return [[scale * abs(end - estimate["mean"])] for end in estimate["interval"]]


def _look(row: Row) -> dict[str, Any]:
    return {"color": _COLOURS[row["links"]], "marker": _MARKERS[row["aggregation"]], "elinewidth": 0.7}


def _against_energy(result: Row, measure: str, canvas: "Canvas") -> None:
    """The arms at the budget lie on top of each other, so the paired differences stand beside them."""
    linked = [row for row in result["contrasts"] if row["links"] != "none"]
    whose = {"performance": "Mean", "worst_performance": "Worst server's"}
    for (levels, gaps), name in zip(canvas.subplots(2, 2, sharex="col"), whose, strict=True):
        for row in result["summaries"]:
            x, y = row["energy_links"], row[name]
            levels.errorbar(x["mean"], y["mean"], _errors(y), _errors(x), **_look(row))
        levels.set_ylabel(f"{whose[name]} {measure}")
        for place, row in enumerate(linked):
            gaps.errorbar(100 * row[name]["mean"], place, xerr=_errors(row[name], 100), **_look(row))
        gaps.set_yticks(range(len(linked)), [str(Arm(row["links"], row["aggregation"])) for row in linked])
        gaps.axvline(0, color=plotting.INK, linewidth=0.7)
        gaps.invert_yaxis()
    levels.set_xlabel("Energy of the links; the rest is equal in all arms")
    gaps.set_xlabel(f"Points by which {METHOD} is ahead")
    _legend(canvas, _mixings(result))


def _curves(result: Row, measure: str, canvas: "Canvas") -> None:
    played = _mixings(result)
    panels = dict(zip(played, plotting.panels(canvas, len(played), sharey=True), strict=True))
    for row in result["summaries"]:
        axes = panels[row["aggregation"]]
        axes.plot(row["curves"]["energy_so_far"], row["curves"]["seen"], color=_COLOURS[row["links"]])
        axes.set(title=row["aggregation"], xlabel="Energy so far")
        axes.locator_params("x", nbins=4)
    panels[played[0]].set_ylabel(f"Mean {measure}")
    _legend(canvas, [])
