"""What `fleetgate study analyze` does with a user's table, and how it prints an analysis."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fleetgate.errors import InputError

if TYPE_CHECKING:
    from fleetgate.analysis.plan import AnalysisPlan


def print_analysis(result: dict[str, Any], as_json: bool) -> None:
    from fleetgate.cli.analyzing_text import analysis_report

    print(json.dumps(result, indent=2, allow_nan=False) if as_json else analysis_report(result))


def analyze_table(table: Path, plan: "AnalysisPlan", as_json: bool) -> None:
    from fleetgate.analysis.table_coverage import left_out, no_claim, plan_arms
    from fleetgate.analysis.table_reader import read_seed_table
    from fleetgate.analysis.verdicts import analyze

    def note(words: str) -> None:
        print(f"note: {words}", file=sys.stderr)

    suites = [suite for claim in plan.claims.values() for suite in claim.suites]
    rows = read_seed_table(table, plan_arms(plan), suites=suites, note=note)
    try:
        result = analyze(rows, plan)
    except InputError as error:
        raise InputError(f"table {table}: {error}") from None
    if not result["claims"] and not result["contrasts"]:
        raise InputError(f"table {table}: {no_claim(rows, result)}")
    print_analysis(result, as_json)
    for words in left_out(rows, result, plan):
        note(words)
    if not result["claims"]:
        note(no_claim(rows, result))
