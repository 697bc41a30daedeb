"""The audit's report in words, for people. Programs should read --json."""

from fleetgate.report.blocks import Block, Lines, Paragraph, Section, Table, section, simple_table
from fleetgate.report.wording import Data, counted

_FINDINGS_SHOWN = 10
_CLIENTS_SHOWN = 5


def _finding(finding: Data) -> str:
    where = ", ".join(f"{name} {finding[name]}" for name in ("round", "client") if finding[name] is not None)
    return f"{where}: {finding['message']}" if where else str(finding["message"])


def verdict_line(summary: Data) -> str:
    """The stored verdict in a run's summary. Empty if it has none, or the run has no round."""
    if "audit" not in summary or not summary["rounds_done"]:
        return ""
    audit, done = summary["audit"], summary["rounds_done"]
    if audit is None:
        return "Audit: none yet; `fleetgate audit` makes one"
    rounds = counted(audit["rounds_audited"], "round")
    if audit["changed"] and audit["verdict"] != "failed":
        return f"Audit: out of date ({audit['changed']} has changed since); `fleetgate audit` makes a new one"
    if audit["note"]:
        return f"Audit: in {rounds}, {audit['note']}"
    if audit["verdict"] == "outdated":
        which = f"{rounds} of {done}" if audit["rounds_audited"] < done else "rounds that the run no longer has"
        return f"Audit: out of date (it passed {which}); `fleetgate audit` makes a new one"
    if audit["ok"]:
        caveat = "" if audit["independent"] else " (your own rule: not independent)"
        return f"Audit: passed, {rounds}; the greatest error in a weight is {audit['e_inf']:.1e}{caveat}"
    when = "" if audit["current"] else f" when the run had {rounds}"
    when = f" before {audit['changed']} changed" if audit["changed"] else when
    return f"Audit: {audit['verdict'].upper()}{when}; {_finding(audit['first_finding'])}"


def _verdict(report: Data) -> list[str]:
    rounds, found = counted(report["rounds_audited"], "round"), len(report["findings"]) + report["findings_omitted"]
    if report["verdict"] == "passed":
        lines = [f"PASSED: in {rounds}, every weight, label, working model and release follows from the raw records."]
    elif report["verdict"] == "incomplete":
        lines = [f"INCOMPLETE: all but the weights follows from the raw records, in {rounds}."]
    else:
        lines = [f"FAILED: {counted(found, 'finding')} in {rounds}" + (", the earliest first." if found > 1 else ".")]
    if merges := report.get("merges_checked"):
        lines.append(f"The merge was done again from the kept uploads in {counted(merges, 'round')}.")
    if not report["independent"] and report["e_inf"] is not None:
        lines.append("NOT INDEPENDENT: the weights were replayed by your own rule, the code that made them.")
    lines += [f"  {_finding(finding)}" for finding in report["findings"][:_FINDINGS_SHOWN]]
    if found > _FINDINGS_SHOWN:
        lines.append(f"  and {found - _FINDINGS_SHOWN:,} more; --json lists the first {len(report['findings'])}")
    return lines


def _replay(report: Data) -> Table:
    errors = (
        ("in one weight (E_inf)", "e_inf", "1e-08"),
        ("over all weights (E_1)", "e_1", ""),
        ("in their sum of 1", "sum_error", "1e-10"),
    )
    rows = [[title, "-" if report[name] is None else f"{report[name]:.1e}", limit] for title, name, limit in errors]
    return simple_table(["error", "worst round", "limit"], rows, "Replay of the weights")


def _counterfactuals(found: Data) -> Table:
    rows = [["every gate open", f"{found['tv_gate']:.3f}"], ["difficulty ignored", f"{found['tv_difficulty']:.3f}"]]
    title = "Counterfactuals, each on its own: they do not add up"
    return simple_table(["what if", "mean total variation"], rows, title)


def _stability(stability: Data) -> Section:
    sizes = ("tv_median", "tv_p95", "largest_change")
    rows = [
        [f"{row['step']:g}", *(f"{row[name]:.1e}" for name in sizes), f"{row['least_spearman']:.4f}"]
        for row in stability["steps"]
    ]
    notes = ["Every weight moves in the right direction, and none jumps."]
    if stability["near_tie_rounds"]:
        rounds = counted(stability["near_tie_rounds"], "round")
        notes.append(f"NEAR_TIE in {rounds}: such a step can reorder some clients, which is no fault.")
    table = simple_table(["step", "TV median", "TV 95%", "largest change", "least Spearman"], rows)
    return section("Stability, when one input of one client is moved", table, Lines(notes, wrap=True))


def _scenario_type(check: Data) -> Block:
    if check["spearman"] is None:
        return Paragraph(f"No scenario-type check: {check['reason']}.")
    lines = [
        f"Spearman {check['spearman']:.3f} between the weights and those from a ridge fit on the four components "
        f"(the median of {counted(check['rounds'], 'round')}; the least is {check['least_spearman']:.3f})."
    ]
    if check["reason"]:
        lines.append(f"Some rounds are left out: {check['reason']}.")
    if check["supports_scalar_d"]:
        return section("Scenario-type check", Lines([*lines, "That supports the scalar D."], wrap=True))
    lines.append("That is below 0.9, so report the phi form as a secondary analysis. It differs most for:")
    moved = sorted(check["phi_form"], key=lambda row: -abs(row["mean_weight"] - row["mean_weight_phi"]))
    rows = [[row["client"], f"{row['mean_weight']:.4f}", f"{row['mean_weight_phi']:.4f}"] for row in moved]
    table = simple_table(["client", "mean weight", "phi form"], rows[:_CLIENTS_SHOWN])
    return section("Scenario-type check", Lines(lines, wrap=True), table)


def audit_blocks(report: Data) -> list[Block]:
    heading = f"Audit of {report['run_id']}"
    if report["ok"] and not report["rounds_audited"]:
        return [Lines([heading, "The run has no finished round to audit yet."])]
    blocks: list[Block] = [Lines([heading, *_verdict(report)], wrap=True), _replay(report)]
    if not report["ok"]:
        return blocks  # an analysis of records that are known to be wrong would only mislead
    if reason := report["stability"]["reason"]:
        return [*blocks, Paragraph(f"No counterfactuals, stability or scenario-type check: {reason}.")]
    blocks += [_counterfactuals(report["counterfactuals"]), _stability(report["stability"])]
    return [*blocks, _scenario_type(report["scenario_type"])]
