"""`audit` and `explain`."""

from typing import Annotated

import typer

from fleetgate.audit.text import audit_blocks
from fleetgate.cli.options import Json, Run, TrustCode
from fleetgate.core import terminal
from fleetgate.core.errors import StorageError
from fleetgate.report.blocks import Lines
from fleetgate.report.terminal import print_result


def audit(run: Run, trust_code: TrustCode = False, as_json: Json = False) -> None:
    """Rebuild every weight and decision of a run from its raw records. Exits 1 unless they agree."""
    from fleetgate.audit.auditor import audit as audit_run
    from fleetgate.audit.report import store_report
    from fleetgate.workflow.runs import open_run

    store = open_run(run, trust_code=trust_code)
    report = audit_run(store)
    try:
        if (report["rounds_audited"] or not report["ok"]) and not store_report(store, report):
            terminal.err("note: the run keeps its earlier audit, which replayed the rule; see `show`")
    except StorageError as error:
        terminal.err(f"warning: the audit's record was not stored: {error}")
    print_result(report, as_json, audit_blocks)
    if not report["ok"]:
        raise typer.Exit(1)


def explain(
    run: Run,
    round_: Annotated[int, typer.Option("--round", help="The round, counted from 0.")],
    client: Annotated[int, typer.Option(help="The client's id, counted from 0.")],
    as_json: Json = False,
) -> None:
    """Say why a client got its weight in a round."""
    from fleetgate.audit.explain import explain as explain_weight
    from fleetgate.workflow.runs import open_run

    explanation = explain_weight(open_run(run), round_, client)
    print_result(explanation._asdict(), as_json, lambda _: [Lines(explanation.sentences, wrap=True)])
