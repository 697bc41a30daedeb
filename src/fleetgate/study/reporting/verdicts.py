"""The verdict on each claim, with all that it rests on."""

from collections.abc import Iterator, Mapping
from typing import Any

from fleetgate.analysis.conditions import CORRECTION_NAMES
from fleetgate.analysis.estimates import Json
from fleetgate.analysis.plan import AnalysisPlan
from fleetgate.analysis.protocol import SDS_FAMILY
from fleetgate.analysis.report.blocks import Block, Bullets, Column, Paragraph, Section, Table, Tone, slug
from fleetgate.analysis.report.wording import counted, listed
from fleetgate.study.evidence import Evidence
from fleetgate.study.reporting.paired import paired_differences
from fleetgate.study.reporting.words import ends

CLAIM, PART = Column("Claim", "text"), Column("Part", "text")
_TONES: dict[str, Tone] = {"Supported": "good", "Not supported": "bad", "Descriptive only": "note"}


def standing(claim: Json) -> str:
    if claim["standing"] == "descriptive":
        return "Descriptive only"
    if not claim["supported"]:
        return "Not supported" + ", too few seeds" * ("TOO_FEW_SEEDS" in claim["flags"])
    limits = {"DEMOTED": ", as demoted", "LOW_ACCEPT_SHARE": ", not credited to SGDA"}
    return "Supported" + "".join(words for flag, words in limits.items() if flag in claim["flags"])


def family_name(family: str) -> str:
    return "SDS" if family == SDS_FAMILY else family


def correction(analysis: Json, family: str) -> str:
    rule = analysis["families"][family]
    held = f" {listed(rule['held'])}, now descriptive, still count with p = 1." * bool(rule["held"])
    held = held.replace("still count ", "still counts ") if len(rule["held"]) == 1 else held
    method = f"{CORRECTION_NAMES[rule['correction']]} at {rule['level']:g}"
    return f"The {family_name(family)} family has {counted(rule['size'], 'claim')}, corrected by {method}.{held}"


def headline(analysis: Json) -> list[str]:
    """One sentence for each family."""
    sentences = []
    for family, rule in analysis["families"].items():
        supported = [name for name in rule["tested"] if analysis["claims"][name]["supported"]]
        uncredited = [name for name in supported if "LOW_ACCEPT_SHARE" in analysis["claims"][name]["flags"]]
        words = (
            f"{len(supported)} of {len(rule['tested'])} tested claims supported" if rule["tested"] else "none tested"
        )
        words += f" ({listed(supported)})" * bool(supported)
        words += f"; not credited to SGDA: {listed(uncredited)}" * bool(uncredited)
        words += f"; {len(rule['held'])} descriptive only" * bool(rule["held"])
        name = family_name(family)
        sentences.append(f"{name[:1].upper()}{name[1:]} family: {words}.")
    return sentences


def overview(name: str, title: str, claims: Mapping[str, Json], note: str) -> Table:
    columns = [Column("Family", "text"), CLAIM, Column("In words", "text"), Column("Seeds", "int")]
    columns += [Column("p", "p"), Column("Corrected p", "p"), Column("Verdict", "text")]
    rows = [
        (family_name(c["family"]), claim, c["statement"], c["n"], c["p"], c["p_adjusted"], standing(c))
        for family in dict.fromkeys(c["family"] for c in claims.values())
        for claim, c in claims.items()
        if c["family"] == family
    ]
    return Table(name, title, columns, rows, note, keys=1)


def parts_table(name: str, title: str, claims: Mapping[str, Json], quantity: str) -> Table:
    columns = [CLAIM, PART, Column(quantity, "spread"), Column("Interval", "interval"), Column("Level", "text")]
    columns += [Column("Margin", "signed"), Column("d_z", "signed", 2), Column("p", "p"), Column("Holds", "bool")]
    rows = [
        (
            claim,
            test["label"] + " (dropped)" * (part not in result["tests"]),
            (test["mean"], test["sd"]),
            ends(test),
            f"{test['confidence'] * 100:g}%",
            margin_line(test),
            test["d_z"],
            test["p"],
            test["holds"],
        )
        for claim, result in claims.items()
        for part, test in (result["tests"] | result.get("dropped", {})).items()
    ]
    if len(claims) == 1:
        return Table(name, title, columns[1:], [row[1:] for row in rows])
    return Table(name, title, columns, rows, keys=1)


def margin_line(test: Json) -> float | None:
    """The difference at which non-inferiority ends."""
    if "margin" not in test:
        return None
    return float(-test["margin"] if test["metric"] == "sr" and test["suite"] != "h3" else test["margin"])


def sensitivity_table(name: str, claims: Mapping[str, Json]) -> Table:
    def rows() -> Iterator[tuple[Any, ...]]:
        for claim, result in claims.items():
            for test in result["tests"].values():
                other = test["sensitivity"]
                wilcoxon, again = other["wilcoxon"], other.get("other_margin", {})
                ps = test["p"], other["t"]["p"], wilcoxon["p"], wilcoxon["rank_biserial"]
                yield claim, test["label"], *ps, other.get("tost", {}).get("p"), again.get("margin"), again.get("p")
            if len(result["tests"]) > 1:
                other = result["sensitivity"]
                ps = result["p"], other["t"], other["wilcoxon"], None
                yield claim, "All parts", *ps, None, None, other.get("other_margins")

    columns = [CLAIM, PART, *(Column(f"{test} p", "p") for test in ("Sign-flip", "Paired t", "Wilcoxon"))]
    columns += [Column("Rank-biserial", "signed", 2), Column("TOST p", "p")]
    columns += [Column("Other margin", "number", 2), Column("p at that margin", "p")]
    margins = {t["sensitivity"].get("tost", {}).get("margin") for c in claims.values() for t in c["tests"].values()}
    note = "No p here is corrected, and none decides a verdict. A positive rank-biserial speaks for the part."
    note += "".join(f" TOST asks whether the difference lies within ±{margin:g}." for margin in margins - {None})
    note += " Differences that do not vary allow no t test."
    return Table(name, "The same differences under other tests", columns, list(rows()), note, folded=True, keys=1)


def _claim(anchor: str, name: str, claim: Json) -> Section:
    mark = standing(claim)
    tone = "warning" if mark.startswith("Supported,") else _TONES[mark.partition(",")[0]]
    blocks: list[Block] = [Paragraph(claim["statement"]), Paragraph(claim["verdict"], tone)]
    title = f"{name}: {claim['label']}, over {counted(claim['n'], 'paired seed')}"
    blocks += [parts_table(anchor, title, {name: claim}, "Difference"), Bullets(claim["conditions"])]
    return Section(anchor, name, blocks, mark, tone)


def _families(prefix: str, analysis: Json, claims: Mapping[str, Json]) -> Iterator[Section]:
    anchors = {name: f"{prefix}-{place}-{slug(name)}" for place, name in enumerate(claims, 1)}
    for place, family in enumerate(analysis["families"], 1):
        if members := [_claim(anchors[name], name, c) for name, c in claims.items() if c["family"] == family]:
            title = f"{family[:1].upper()}{family[1:]} claims"
            yield Section(f"{prefix}-family-{place}", title, [Paragraph(correction(analysis, family)), *members])


def _not_tested(name: str, analysis: Json, descriptive: Mapping[str, str]) -> list[Table]:
    rows = [
        (claim, "; ".join(filter(None, [descriptive.get(claim, "").rstrip("."), why])))
        for claim, why in analysis["not_tested"].items()
    ]
    return [Table(name, "Claims that were not tested", [CLAIM, Column("Why", "text")], rows)] if rows else []


def _how_to_read(plan: AnalysisPlan) -> Paragraph:
    return Paragraph(
        "A difference is the method's rate minus the control's, paired by training seed, as mean ± sd, with a "
        f"percentile interval from {plan.resamples:,} resamples of whole seeds; d_z is mean over sd. Each part has a "
        "sign-flip test, one-sided unless it says “differs”; a non-inferior part must stay on the good side of its "
        "margin. A claim needs all its parts, so its p is the largest of theirs, and is then corrected within its "
        "family. A part holds if its own p would pass that correction."
    )


def verdicts(evidence: Evidence) -> Section:
    analysis, plan = evidence.analysis, evidence.design.analysis
    claims = {name: c for name, c in analysis["claims"].items() if c["family"] != SDS_FAMILY}
    tested = {name: c for name, c in claims.items() if c["standing"] == "inferential"}
    described = {name: c for name, c in claims.items() if name not in tested}
    blocks: list[Block] = []
    if claims:
        note = "“Not supported” is a result: these seeds do not show the claim. It does not show the opposite either."
        note += " The SDS family has a section of its own." * bool(analysis["sds"])
        blocks += [overview("verdicts", "The claims fixed at the lock", claims, note), _how_to_read(plan)]
    else:
        blocks.append(Paragraph("This study's arms allow none of the plan's claims about arms.", "note"))
    blocks += _not_tested("claims-not-tested", analysis, evidence.design.descriptive)
    blocks += paired_differences("paired-differences", claims, margin_line)
    blocks += _families("claim", analysis, tested)
    if described:
        words = "These were planned as tests and are no longer. Their p values are uncorrected and decide nothing."
        members = [_claim(f"claim-descriptive-{i}-{slug(n)}", n, c) for i, (n, c) in enumerate(described.items(), 1)]
        blocks.append(Section("claims-described", "Claims only described", [Paragraph(words), *members], "descriptive"))
    if claims:
        table = sensitivity_table("claims-sensitivity", claims)
        blocks.append(Section("claims-other-tests", "Other tests", [table], "sensitivity"))
    return Section("verdicts", "Verdicts", blocks)


def post_hoc(evidence: Evidence) -> list[Section]:
    if not (analysis := evidence.post_hoc):
        return []
    words = "These claims were added or changed after results had been seen. They suggest, and confirm nothing."
    blocks: list[Block] = [Paragraph(words, "warning")]
    if claims := analysis["claims"]:
        blocks.append(overview("post-hoc", "Post hoc claims", claims, "They are corrected among themselves."))
        for place, (name, claim) in enumerate(claims.items(), 1):
            section = _claim(f"post-hoc-{place}-{slug(name)}", name, claim)
            blocks.append(Section(section.name, name, section.blocks, f"post hoc: {section.mark.lower()}", "warning"))
        blocks.append(sensitivity_table("post-hoc-sensitivity", claims))
    left = {"not_tested": {name: why for name, why in analysis["not_tested"].items() if name != "H3"}}
    blocks += _not_tested("post-hoc-not-tested", left, {})
    return [Section("post-hoc", "Post hoc analyses", blocks, "post hoc", "warning")]
