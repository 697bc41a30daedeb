"""The audit's report in words."""

import textwrap
from collections.abc import Iterable

from fleetgate.cli.text import WIDTH, Data, counted, finding_line, table

_SHOWN = 10
_MOVED = 5


def wrapped(lines: Iterable[str], indent: str = "") -> str:
    wrapper = textwrap.TextWrapper(WIDTH, indent, indent + "  ", break_long_words=False, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, lines))


def _indented(text: str) -> str:
    return textwrap.indent(text, "  ")


def _verdict(report: Data) -> str:
    rounds, found = counted(report["rounds_audited"], "round"), len(report["findings"]) + report["findings_omitted"]
    if report["verdict"] == "passed":
        lines = [f"PASSED: in {rounds}, every weight, label and published model follows from the raw records."]
    elif report["verdict"] == "incomplete":
        lines = [f"INCOMPLETE: all but the weights follows from the raw records, in {rounds}."]
    else:
        lines = [f"FAILED: {counted(found, 'finding')} in {rounds}" + (", the earliest first." if found > 1 else ".")]
    findings = [finding_line(finding) for finding in report["findings"][:_SHOWN]]
    findings += [f"and {found - _SHOWN:,} more; --json lists the first {len(report['findings'])}"] * (found > _SHOWN)
    if not report["independent"] and report["e_inf"] is not None:
        lines.append("NOT INDEPENDENT: the weights were replayed by your own rule, the code that made them.")
    return "\n".join(filter(None, (wrapped(lines), wrapped(findings, "  "))))


def _replay(report: Data) -> str:
    errors = (("E_inf", "e_inf", "1e-08"), ("E_1", "e_1", ""), ("|sum - 1|", "sum_error", "1e-10"))
    rows = [[title, "-" if report[name] is None else f"{report[name]:.1e}", limit] for title, name, limit in errors]
    return "Replay of the weights\n" + _indented(table(["error", "worst round", "limit"], rows))


def _what_ifs(what_ifs: Data) -> str:
    rows = [
        ["every gate open", f"{what_ifs['tv_gate']:.3f}"],
        ["difficulty ignored", f"{what_ifs['tv_difficulty']:.3f}"],
    ]
    return "Counterfactuals, each on its own: they do not add up\n" + _indented(
        table(["what if", "mean total variation"], rows)
    )


def _stability(stability: Data) -> str:
    sizes = ("tv_median", "tv_p95", "largest_change")
    rows = [
        [f"{row['step']:g}", *(f"{row[name]:.1e}" for name in sizes), f"{row['least_spearman']:.4f}"]
        for row in stability["steps"]
    ]
    notes = ["Every weight moves in the right direction, and none jumps."]
    if rounds := stability["near_tie_rounds"]:
        notes.append(
            f"NEAR_TIE in {counted(rounds, 'round')}: such a step can reorder some clients, which is no fault."
        )
    titles = ["step", "TV median", "TV 95%", "largest change", "least Spearman"]
    heading = "Stability, when one input of one client is moved"
    return "\n".join((heading, _indented(table(titles, rows)), wrapped(notes, "  ")))


def _scenario_type(check: Data) -> str:
    if check["spearman"] is None:
        return wrapped([f"No scenario-type check: {check['reason']}."])
    lines = [
        f"Spearman {check['spearman']:.3f} between the weights and those from a ridge fit on the four components "
        f"(the median of {counted(check['rounds'], 'round')}; the least is {check['least_spearman']:.3f}).",
        "That supports the scalar D."
        if check["supports_scalar_d"]
        else "That is below 0.9, so report the phi form as a secondary analysis. It differs most for:",
    ]
    lines[1:1] = [f"Some rounds are left out: {check['reason']}."] * bool(check["reason"])
    moved = sorted(check["phi_form"] or [], key=lambda row: -abs(row["mean_weight"] - row["mean_weight_phi"]))
    rows = [
        [str(row["client"]), f"{row['mean_weight']:.4f}", f"{row['mean_weight_phi']:.4f}"] for row in moved[:_MOVED]
    ]
    secondary = "\n" + _indented(table(["client", "mean weight", "phi form"], rows)) if rows else ""
    return "Scenario-type check\n" + wrapped(lines, "  ") + secondary


def audit_report(report: Data) -> str:
    heading = f"Audit of {report['run_id']}"
    if report["ok"] and not report["rounds_audited"]:
        return f"{heading}\nThe run has no finished round to audit yet."
    parts = [f"{heading}\n{_verdict(report)}", _replay(report)]
    # An analysis of records that are known to be wrong would only mislead.
    if reason := report["stability"]["reason"]:
        parts += [wrapped([f"No counterfactuals, stability or scenario-type check: {reason}."])] * report["ok"]
    elif report["ok"]:
        parts += [_what_ifs(report["counterfactuals"]), _stability(report["stability"])]
        parts.append(_scenario_type(report["scenario_type"]))
    return "\n\n".join(parts)
