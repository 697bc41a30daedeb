"""A peer run in words."""

from fleetgate.cli.text import Data, counted

_MEASURES = {"classification": "accuracy", "driving": "SR"}


def about(summary: Data) -> str:
    mixing = "plain averaging" if summary["aggregation"] == "average" else f"DCMU ({summary['importance']} loss)"
    budget = f" ({summary['budget']:g} a round)" * (summary["links"] not in ("none", "all"))
    links = f"links {summary['links']}{budget}" + " with the guard" * summary["guard"]
    return f"Task {summary['task']}, {counted(summary['servers'], 'server')}, {links}, {mixing}"


def round_line(row: Data) -> str:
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
    return "  ".join(filter(None, parts))


def outcome(summary: Data) -> str:
    lines = [f"Status: {summary['status']}, {summary['rounds_done']} of {counted(summary['rounds'], 'round')}"]
    if summary["reason"]:
        lines.append(f"Reason: {summary['reason']}")
    if summary["test"] is not None:
        measure = _MEASURES[summary["task"]]
        lines.append(
            f"Held-out {measure}: {summary['test']:.3f} on average, {summary['worst_test']:.3f} at the worst server"
        )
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
        lines.append(f"Models: one for each server; the hash of their list is\n  {summary['model_sha256']}")
    return "\n".join(lines)


def run_report(summary: Data) -> str:
    heading = f"Run {summary['run_id']}, created {summary['created']}\n{about(summary)}"
    return "\n\n".join(filter(None, [heading, "\n".join(map(round_line, summary["history"])), outcome(summary)]))
