"""`submit`, `stop`, `bar`, `status` and `doctor`: an operator's commands."""

import json
import textwrap
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleetgate.cli.options import (
    AggregatorAddress,
    AllowPlaintext,
    ConfigFile,
    Json,
    Overrides,
    Preset,
    Run,
    Tls,
    TrustCode,
)
from fleetgate.cli.releases import From
from fleetgate.core import terminal
from fleetgate.core.errors import InputError, RunFailedError
from fleetgate.federation.release_text import reach_warning
from fleetgate.federation.text import status_blocks
from fleetgate.report.blocks import Lines
from fleetgate.report.terminal import print_result
from fleetgate.report.trust import clients_words
from fleetgate.workflow import RUNS

if TYPE_CHECKING:
    from fleetgate.rpc.operator import RemoteOperator


_POLL_SECONDS = 0.5
_STOP_SECONDS = 60
_RESTART_SECONDS = 600  # how long --wait gives an aggregator to come back

Wait = Annotated[bool, typer.Option("--wait", help="Wait until the run ends on the aggregator, and exit as it does.")]


def connect(aggregator: str | None, tls: Path | None, allow_plaintext: bool) -> "RemoteOperator":
    from fleetgate.rpc.channels import peers
    from fleetgate.rpc.operator import RemoteOperator
    from fleetgate.rpc.security import Security

    if not aggregator:
        raise InputError("say where the aggregator is, with --aggregator HOST:PORT or FLEETGATE_AGGREGATOR")
    return RemoteOperator(peers(aggregator, Security(tls, "operator", allow_plaintext)))


def follow(operator: "RemoteOperator", run_id: str, wait: bool, as_json: bool) -> None:
    from fleetgate.federation.interfaces import PeerAwayError
    from fleetgate.rpc.channels import retrying

    report = operator.status(run_id)
    if wait:
        terminal.err(f"Waiting for {run_id} to end. Ctrl-C ends only the wait.")
    # With its store away, the aggregator knows no queue, and no count of rounds.
    while wait and (run_id in report["queue"] or (report["rounds"] is None and report["status"] != "failed")):
        time.sleep(_POLL_SECONDS)
        try:
            report = operator.status(run_id)
        except PeerAwayError as error:
            terminal.err(f"Waiting up to {_RESTART_SECONDS} s more: {error}")
            report = retrying(lambda: operator.status(run_id), _RESTART_SECONDS)
    print_result(report, as_json, status_blocks)
    if wait and report["status"] not in ("completed", "diverged"):
        raise typer.Exit(RunFailedError.exit_code)


def submit(
    file: ConfigFile = None,
    preset: Preset = None,
    overrides: Overrides = None,
    source: From = None,
    trust_code: TrustCode = False,
    wait: Wait = False,
    aggregator: AggregatorAddress = None,
    tls: Tls = None,
    allow_plaintext: AllowPlaintext = False,
    as_json: Json = False,
) -> None:
    """Queue a run on a running aggregator."""
    from fleetgate.federation.definition import initial_model
    from fleetgate.federation.release_report import reach
    from fleetgate.workflow.starting import starting

    config, model, _ = starting(source, file, preset, overrides or [], trust_code, here=False)[0]
    if config.has_collusion:
        raise InputError("clients that collude need the honest updates, so `fleetgate run` plays them, on one machine")
    operator = connect(aggregator, tls, allow_plaintext)
    if out_of_reach := reach(config):
        terminal.err(f"warning: {reach_warning(out_of_reach)}")
    follow(operator, operator.submit(config, initial_model(config, config.build_task(), model)), wait, as_json)


def stop(
    run_id: Annotated[str, typer.Argument(metavar="RUN_ID")],
    aggregator: AggregatorAddress = None,
    tls: Tls = None,
    allow_plaintext: AllowPlaintext = False,
    as_json: Json = False,
) -> None:
    """Stop a run on its aggregator, or take it off the queue. Finished rounds are kept."""
    operator, give_up = connect(aggregator, tls, allow_plaintext), time.monotonic() + _STOP_SECONDS
    operator.stop(run_id)
    while (report := operator.status(run_id))["status"] == "running":
        if time.monotonic() > give_up:
            raise RunFailedError(f"the run is off the queue, but is still running after {_STOP_SECONDS} s")
        time.sleep(_POLL_SECONDS)
    print_result(report, as_json, status_blocks)


def bar(
    run: Run,
    clients: Annotated[str, typer.Argument(metavar="CLIENTS", help="Their ids, such as 3 or 0-3,7.")],
    reason: Annotated[str, typer.Option(help="Why. It is recorded.")],
    lift: Annotated[bool, typer.Option("--lift", help="Let them in again.")] = False,
    aggregator: AggregatorAddress = None,
    tls: Tls = None,
    allow_plaintext: AllowPlaintext = False,
    as_json: Json = False,
) -> None:
    """Keep clients out of a run from now on, also while it plays."""
    from fleetgate.rpc.identity import parse_ids
    from fleetgate.store import barring
    from fleetgate.workflow.runs import open_run

    ids = parse_ids(clients)
    if aggregator and not Path(run).is_dir():
        now = connect(aggregator, tls, allow_plaintext).bar(run, ids, reason, lift)
    else:
        barring.bar(store := open_run(run), ids, reason, lift=lift)
        now = list(barring.barred(store))
    print_result({"barred": now}, as_json, lambda _: [Lines([f"Barred: {clients_words(now) if now else 'nobody'}"])])


def status(
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="A run's folder or id.", show_default="the run in play")
    ] = None,
    aggregator: AggregatorAddress = None,
    tls: Tls = None,
    allow_plaintext: AllowPlaintext = False,
    as_json: Json = False,
) -> None:
    """Say where a run stands, and what its round is waiting for."""
    if aggregator and not (run and Path(run).is_dir()):
        print_result(connect(aggregator, tls, allow_plaintext).status(run), as_json, status_blocks)
        return
    from fleetgate.federation.server.status import run_status
    from fleetgate.workflow.runs import catalog_of, configured_store, open_run

    if run:
        store = open_run(run)
    else:
        catalog = configured_store()
        stores = catalog.runs()
        if not stores:
            raise InputError(f"there is no run in {catalog.place}; name one, or an --aggregator")
        store = max(stores, key=lambda found: (found.status().state == "running", found.header.created))
    print_result(run_status(store, catalog_of(store).orders()), as_json, status_blocks)


def doctor(
    aggregator: AggregatorAddress = None,
    tls: Tls = None,
    allow_plaintext: AllowPlaintext = False,
    as_json: Json = False,
) -> None:
    """Check Python, the simulators, the store, certificates and the GPU. Exits 1 if any check fails."""
    from fleetgate.deploy.doctor import all_checks

    findings = []
    for name, verdict, detail in all_checks(RUNS, aggregator, tls, allow_plaintext):
        findings.append({"check": name, "verdict": verdict, "detail": detail})
        if not as_json:  # each as it ends, since some take seconds
            line = f"{verdict.upper() if verdict == 'failed' else verdict:<8} {name:<12} {detail}"
            terminal.out(textwrap.fill(line, 120, subsequent_indent=" " * 22, break_on_hyphens=False))
    ok = all(finding["verdict"] != "failed" for finding in findings)
    if as_json:
        terminal.out(json.dumps({"ok": ok, "checks": findings}, indent=2))
    raise typer.Exit(0 if ok else 1)
