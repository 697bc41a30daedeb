"""The report's sections in order, under what a reader must know first."""

from fleetgate.analysis.report.blocks import Block, Bullets, Paragraph, Report
from fleetgate.analysis.report.wording import counted, listed
from fleetgate.study.departures import departures_of_scale
from fleetgate.study.evidence import Evidence
from fleetgate.study.reporting import diagnostics
from fleetgate.study.reporting.ablation import ablation
from fleetgate.study.reporting.card import card
from fleetgate.study.reporting.contrasts import contrasts
from fleetgate.study.reporting.costs import costs
from fleetgate.study.reporting.cross_check import cross_check
from fleetgate.study.reporting.measures import Outcomes
from fleetgate.study.reporting.outcomes import outcome_tables, validation
from fleetgate.study.reporting.pilots import pilots
from fleetgate.study.reporting.runs import Runs, final_runs
from fleetgate.study.reporting.sds import sds
from fleetgate.study.reporting.tradeoffs import tradeoffs
from fleetgate.study.reporting.training import troubles
from fleetgate.study.reporting.trends import against_difficulty, against_shift
from fleetgate.study.reporting.verdicts import headline, post_hoc, verdicts


def _opening(evidence: Evidence, runs: Runs) -> list[Block]:
    design, blocks = evidence.design, list[Block]()
    if departures := departures_of_scale(design):
        words = "; ".join(departures)
        words = f"{words[:1].upper()}{words[1:]}. The verdicts hold for this setting, not for the method's own."
        blocks.append(Paragraph(words, "warning", "Not the protocol's engine or scale."))
    cautions = troubles(runs) + [f"The pilots flagged {listed(design.flags)}."] * bool(design.flags)
    if amended := len([amendment for amendment in evidence.amendments if amendment.design]):
        cautions.append(f"The deviation log has {counted(amended, 'amendment')} after the lock.")
    if cautions:
        blocks.append(Paragraph(" ".join(cautions), "note"))
    size = f"{counted(len(design.arms), 'arm')}, N = {len(design.seeds)}, {counted(len(design.slots), 'final run')}."
    return [*blocks, Paragraph(size), Bullets(headline(evidence.analysis))]


def contents(evidence: Evidence, outcomes: Outcomes, made_by: str) -> Report:
    """`made_by` is the hash of the analysis code that writes the report."""
    runs = final_runs(evidence)
    on_id = [*tradeoffs(evidence, outcomes), *against_difficulty(evidence, outcomes)]
    blocks = [
        *_opening(evidence, runs),
        verdicts(evidence),
        *sds(evidence),
        card(evidence, runs, made_by),
        pilots(evidence),
        outcome_tables(evidence, outcomes, on_id, against_shift(evidence, outcomes)),
        *contrasts(evidence),
        *ablation(evidence),
        *cross_check(evidence),
        *diagnostics.sections(evidence),
        costs(evidence, runs, outcomes),
        *validation(evidence, outcomes),
        *post_hoc(evidence),
    ]
    return Report(evidence.plan.title, evidence.plan.question, blocks)
