"""The report's sections, in order."""

from fleetgate.analysis.report.blocks import Report
from fleetgate.study.evidence import Evidence
from fleetgate.study.reporting import diagnostics
from fleetgate.study.reporting.ablation import ablation
from fleetgate.study.reporting.card import card
from fleetgate.study.reporting.contrasts import contrasts
from fleetgate.study.reporting.costs import costs
from fleetgate.study.reporting.cross_check import cross_check
from fleetgate.study.reporting.measures import Outcomes
from fleetgate.study.reporting.opening import opening
from fleetgate.study.reporting.outcomes import outcome_tables, validation
from fleetgate.study.reporting.pilots import pilots
from fleetgate.study.reporting.provenance import Maker
from fleetgate.study.reporting.runs import final_runs
from fleetgate.study.reporting.sds import sds
from fleetgate.study.reporting.tradeoffs import tradeoffs
from fleetgate.study.reporting.trends import against_difficulty, against_shift
from fleetgate.study.reporting.verdicts import post_hoc, verdicts


def contents(evidence: Evidence, outcomes: Outcomes, made_by: Maker) -> Report:
    runs = final_runs(evidence)
    on_id = [*tradeoffs(evidence, outcomes), *against_difficulty(evidence, outcomes)]
    blocks = [
        *opening(evidence, runs, outcomes),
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
