"""A peer run in words, from its summary."""

from fleetgate.report.blocks import Block, Lines
from fleetgate.report.wording import Data, counted

_MEASURES = {"classification": "accuracy", "driving": "success"}


def about(summary: Data) -> str:
    mixing = "plain averaging" if summary["aggregation"] == "average" else f"DCMU ({summary['importance']} loss)"
    links = f"links {summary['links']}"
    if summary["links"] not in ("none", "all"):
        links += f" ({summary['budget']:g} a round)"
    if summary["guard"]:
        links += " with the guard"
    task = f"{summary['task']} ({summary['learner']})" if summary["learner"] else summary["task"]
    return f"Task {task}, {counted(summary['servers'], 'server')}, {links}, {mixing}"


def round_lines(row: Data) -> Lines:
    scores = "no reports"
    if row["performance"] is not None:
        scores = f"performance {row['performance']:.3f} (worst {row['worst_performance']:.3f})"
    absent = f"without server {', '.join(map(str, row['absent']))}" if row["absent"] else ""
    parts = [
        f"Round {row['round']:<3} {scores}  energy {row['energy']:,.1f}  {counted(row['links_mixed'], 'link')}",
        {True: "connected", False: "not connected", None: ""}[row["window_connected"]],
        " ".join(row["flags"]),
        absent,
    ]
    return Lines(["  ".join(filter(None, parts))])


def outcome(summary: Data) -> list[Block]:
    lines = [f"Status: {summary['status']}, {summary['rounds_done']} of {counted(summary['rounds'], 'round')}"]
    if summary["reason"]:
        lines.append(f"Reason: {summary['reason']}")
    if summary["test"] is not None:
        measure = _MEASURES[summary["task"]]
        lines.append(
            f"Held-out {measure}: {summary['test']:.3f} on average, {summary['worst_test']:.3f} at the worst server"
        )
    if (c_ind := summary["test_c_ind"]) is not None:
        lines.append(f"Held-out C_ind: {c_ind:.3f} on average, {summary['worst_test_c_ind']:.3f} at the worst server")
    spent = ", ".join(f"{kind} {summary[f'energy_{kind}']:,.1f}" for kind in ("data", "compute", "links"))
    lines.append(f"Energy: {summary['energy']:,.1f} ({spent})")
    if summary["connected_share"] is not None:
        lines.append(
            f"Connected in {summary['connected_share']:.0%} of the windows of {counted(summary['window'], 'round')}"
        )
    lines.append(
        "Heterogeneity: " + ", ".join(f"{name} {value:.2f}" for name, value in summary["heterogeneity"].items())
    )
    if summary["flags"]:
        lines.append("Flags: " + ", ".join(f"{flag} in {counted(n, 'round')}" for flag, n in summary["flags"].items()))
    if summary["model_sha256"]:
        lines += ["Models: one for each server; the hash of their list is", f"  {summary['model_sha256']}"]
    return [Lines(lines)]


def run_blocks(summary: Data) -> list[Block]:
    heading = Lines([f"Run {summary['run_id']}, created {summary['created']}", about(summary)])
    rounds = Lines([line for row in summary["history"] for line in round_lines(row).items])
    return [heading, rounds, *outcome(summary)]
