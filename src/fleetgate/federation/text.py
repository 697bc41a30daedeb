"""A federation's run in words, for people. Programs should read --json."""

import json

from fleetgate.core.terminal import one_line
from fleetgate.federation.release_text import (
    first_and_last_words,
    model_name,
    parent_words,
    personal_summary,
    release_words,
)
from fleetgate.report.blocks import Block, Lines
from fleetgate.report.trust import client_words, clients_words, privacy_words
from fleetgate.report.wording import MARKS, Data, arm_words, counted, duration, mark_words, plain_rates
from fleetgate.store.columns import CANDIDATES

_CANDIDATES = {"agg": "the weighted model", "avg": "the plain average", "ft": "the fine-tuned model"}
_CONDITIONS = {"reward": "reward", "cost": "safety", "hard_cost": "safety when hard"}


def legend(server_ops: bool, generic_cost: bool) -> Lines:
    """What the lines of the rounds say."""
    whose = "the server's acceptance test" if server_ops else "the clients' own scoring"
    unsafe = "Unsafe (C_ind) counts collisions (CR) and every other unsafe event, such as a near miss."
    words = (
        f"Rates are shares of the episodes in {whose}. Success (SR) is reaching the goal. "
        f"{'With a cost (CR) counts episodes that had any.' if generic_cost else unsafe} "
        "Effective clients, or exp(H), falls as fewer clients hold the weight."
    )
    return Lines([words], wrap=True)


def engines(training: str, acceptance: str) -> str:
    return f"engine {training}" if acceptance == training else f"engine {training} (acceptance in {acceptance})"


def _tested(row: Data) -> str:
    if not (outcome := row.get("release_outcome")):
        return ""
    release = model_name({"round": row["release_round"]})
    return {
        "RELEASE": "released: this model passed the release test",
        "ROLLBACK": f"rolled back: the round's model was worse than {release}, so this is that one again",
        "WORSE": "not released: it is worse than the start or a release in some rate",
        "NO_GAIN": f"not released: it is no better than {release}",
        "UNDECIDED": "not released: the test's episodes could not tell",
    }[outcome]


def _rates(row: Data, generic_cost: bool) -> str:
    if row["label"]:
        rates = row
    elif row.get("clients_sr") is None:
        return "with noise"
    else:
        rates = {
            "sr": row["clients_sr"],
            "cr": row["clients_cr"],
            "c_ind": row["clients_cr"] + (row.get("clients_v") or 0),
        }
    names = plain_rates(generic_cost)
    return "  ".join(f"{names[rate]} {rates[rate]:.2f}" for rate in ("sr", "cr", "c_ind") if rate in names)


def round_lines(row: Data, generic_cost: bool = False) -> Lines:
    """A round's decision and rates; then, indented, what failed, its flags and who was missing."""
    decided = f"{mark_words(row['label']):<20}" if row["label"] else "merged"
    first = f"Round {row['round']:<3} {decided}  {_rates(row, generic_cost)}  effective clients {row['k_eff']:.1f}"
    failures = [
        f"{_CANDIDATES[name]} failed on {', '.join(_CONDITIONS[test] for test in row[f'{name}_failed'])}"
        for name in CANDIDATES
        if row.get(f"{name}_failed")
    ]
    missed = sorted(set(row.get("absent") or ()) - set(row.get("unscheduled") or ()))
    absent = f"without client {', '.join(map(str, missed))}" if missed else ""
    dropped = f"dropped out of the sum: {clients_words(row['dropped_out'])}" if row.get("dropped_out") else ""
    named = f"SUSPECT: {clients_words(row['new_suspects'])}" if row.get("new_suspects") else ""
    tuned = row["label"] == "REVERT" and "FT_APPLIED" in row["flags"]
    changed = "the clients' models were refused, and the previous model was fine-tuned" if tuned else ""
    flags = "; ".join(map(mark_words, row["flags"]))
    details = filter(None, ["; ".join(failures), changed, flags, absent, dropped, named, _tested(row)])
    return Lines([first, *(" " * 10 + detail for detail in details)], wrap=True)


def _pace(progress: Data) -> str:
    return f"{progress['steps_per_second']:,.0f} steps/s, {duration(progress['seconds_left'])} left"


def _health(health: Data) -> str:
    shares = ", ".join(f"{MARKS[mark]} {share:.2f}" for mark, share in health["shares"].items())
    breached = ", ".join(map(mark_words, health["breached"]))
    verdict = f"outside the limits on {breached}" if breached else "within the limits"
    line = f"Health over the last {counted(health['rounds'], 'round')}: {shares}; {verdict}."
    if "ACCEPT" in health["breached"]:
        at = ", ".join(f"{'met' if met else 'not met'} at {share}" for share, met in health["creditable"].items())
        line += f" With so few rounds accepted, a result may not be credited to the weighting rule ({at})."
    return line


def _weak_power(power: Data) -> Lines:
    lines = [
        f"The acceptance test (PASS) is weak with {power['n_eval']} episodes (acceptance.n_eval), so it says little.",
        "By the measured standard errors, a candidate exactly as good as the previous model meets",
    ]
    for test, condition in power["conditions"].items():
        if condition["chance"] is None:
            lines.append(f"  {_CONDITIONS[test]:<16}  no estimate: its differences did not vary between episodes")
            continue
        needed = f"n_eval = {condition['n_eval_needed']}" if condition["n_eval_needed"] else "a wider margin"
        lines.append(f"  {_CONDITIONS[test]:<16}  with chance {condition['chance']:.2f}; 0.95 needs {needed}")
    return Lines(lines)


def _release(summary: Data) -> Lines:
    lines = [" ".join(release_words(summary["release"], summary["generic_cost"]))]
    if summary.get("personal") is not None:
        lines.append(personal_summary(summary["personal"]))
    if summary["first_and_last"]:
        lines.append(first_and_last_words(summary["first_and_last"], summary["generic_cost"]))
    if summary["release"]["how"] == "latest" and not summary["history"][-1]["label"]:
        lines.append("The server has not driven the last model: `fleetgate evaluate RUN --against initial` does.")
    return Lines(lines, wrap=True)


def outcome(summary: Data, audit: str = "") -> list[Block]:
    """Where a run has got to. `audit` is the audit's own line, since this package may not import the audit."""
    labels = ", ".join(f"{number} {MARKS.get(label, label)}" for label, number in sorted(summary["labels"].items()))
    progress = f"{summary['rounds_done']} of {counted(summary['rounds'], 'round')}"
    lines = [f"Status: {summary['status']}, {progress}" + (f" ({labels})" if labels else "")]
    if summary["reason"]:
        lines.append(f"Reason: {summary['reason']}")
    live, model = summary["progress"], summary["model_sha256"]
    if live and live["seconds_left"] is not None:
        lines.append(f"Now: {live['phase']}, {_pace(live)}")
    if learners := summary.get("learners"):
        lines.append(f"Models: {len(learners)}, one for each client and never averaged; the hash of their list is")
        lines.append(f"  {model}")
    else:
        lines.append(
            f"Working model: {model}"
            + (" (still the starting model)" if model == summary["initial_model_sha256"] else "")
        )
    if "SELECTION_TIED" in summary["flags"]:
        lines.append(
            "Selection: every client is as near the mean as every other, so drawing lots alone chose among them."
        )
    if audit:
        lines.append(audit)
    if summary["health"]:
        lines.append(_health(summary["health"]))
    blocks: list[Block] = [_release(summary), Lines(lines, wrap=True)]
    if trust := [*map(one_line, client_words(summary)), *privacy_words(summary, bool(summary["parent"]))]:
        blocks.append(Lines(trust, wrap=True))
    if summary["pass_power"] and summary["pass_power"]["weak"]:
        blocks.append(_weak_power(summary["pass_power"]))
    return blocks


def run_blocks(summary: Data, audit: str) -> list[Block]:
    """What `show` prints."""
    departures = [
        f"{name}={len(value)} of your own" if isinstance(value, list) else f"{name}={json.dumps(value)}"
        for name, value in summary["departures"].items()
    ]
    arm = arm_words(summary["arm"], summary["arm_alias"])
    about = [
        f"Run {summary['run_id']}, created {summary['created']}",
        f"Arm {arm}, {counted(summary['clients'], 'client')}, task {summary['task']}, "
        f"{engines(summary['engine'], summary['accept_engine'])}",
        f"Keys that differ from the published method: {', '.join(departures) or 'none'}",
    ]
    if summary["parent"]:
        about.append(parent_words(summary["parent"]))
    history = [line for row in summary["history"] for line in round_lines(row, summary["generic_cost"]).items]
    release, *rest = outcome(summary, audit)
    words = [legend(bool(summary["labels"]), summary["generic_cost"])] if history else []
    return [release, Lines(about, wrap=True), *words, Lines(history, wrap=True), *rest]


def status_blocks(report: Data) -> list[Block]:
    """What `status` prints."""
    lines = []
    if report["run_id"]:
        known = report["rounds"] is not None
        progress = f", {report['rounds_done']} of {counted(report['rounds'], 'round')}" if known else ""
        lines.append(f"Run {report['run_id']}: {report['status'] or 'status unknown'}{progress}")
    if report["reason"]:
        lines.append(f"Reason: {report['reason']}")
    if report["phase"]:
        pace = "" if report["seconds_left"] is None else f", {_pace(report)}"
        lines.append(f"Round {report['round']}: {report['phase']}{pace}")
    waiting = report["waiting_for"]
    if len(waiting) == 1:
        lines.append(f"Waiting for {waiting[0]}")
    elif waiting:
        lines += ["Waiting for", *(f"  {what}" for what in waiting)]
    if others := [run_id for run_id in report["queue"] if run_id != report["run_id"]]:
        lines.append(f"Also queued: {', '.join(others)}")
    return [Lines(lines)]
