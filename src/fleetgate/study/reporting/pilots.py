"""What each stage before the lock measured and decided."""

from fleetgate.analysis.report.blocks import Block, Bullets, Paragraph, Section, slug, table_of
from fleetgate.analysis.report.wording import listed
from fleetgate.study.evidence import Evidence
from fleetgate.study.pilots.stages import STAGES
from fleetgate.study.reporting.power import power
from fleetgate.study.reporting.words import stage_name

_LONG = 14  # rows


def pilots(evidence: Evidence) -> Section:
    blocks: list[Block] = []
    if evidence.pilots:
        blocks.append(Paragraph("These ran before the lock, on seeds of their own, which enter no final table."))
    if skipped := [name for name in STAGES if name not in evidence.pilots]:
        words = f"The plan skipped {listed([stage_name(name) for name in skipped])}, and states the values itself. "
        words += "That departs from the protocol" + ", and N rests on no power analysis" * ("p2" in skipped)
        blocks.append(Paragraph(f"{words}.", "warning"))
    for name, outcome in evidence.pilots.items():
        found: list[Block] = [Paragraph(listed(outcome.flags), "warning", "Flagged:")] if outcome.flags else []
        found.append(Bullets(outcome.summary))
        found += [
            table_of(f"pilot-{name}-{place}-{slug(title)}", title, rows, folded=len(rows) > _LONG)
            for place, (title, rows) in enumerate(outcome.tables.items(), 1)
            if rows
        ]
        found += power(outcome.power, evidence.lock.design.analysis) if outcome.power else []
        blocks.append(Section(f"pilot-{name}", STAGES[name].title, found))
    return Section("pilots", "Pilots and power", blocks)
