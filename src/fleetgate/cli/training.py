"""`run`, `resume` and `config`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from fleetgate.cli import operations
from fleetgate.cli.options import (
    AggregatorAddress,
    AllowPlaintext,
    ConfigFile,
    Json,
    Out,
    Overrides,
    Preset,
    Run,
    TensorBoard,
    Tls,
    Transport,
    TransportOption,
    TrustCode,
    Workers,
)
from fleetgate.cli.playing import Playing
from fleetgate.cli.releases import From
from fleetgate.core.errors import InputError
from fleetgate.core.files import check_writable
from fleetgate.exporting.extras import require_extra

Sites = Annotated[int, typer.Option(min=1, help="Client processes over gRPC. They share out the clients and workers.")]


def _check_tensorboard(folder: Path | None) -> None:
    if folder:
        require_extra("tensorboard", "TensorBoard logs need")
        check_writable(folder / "probe")


def run(
    file: ConfigFile = None,
    preset: Preset = None,
    overrides: Overrides = None,
    source: From = None,
    out: Out = None,
    transport: TransportOption = Transport.GRPC,
    workers: Workers = None,
    sites: Sites = 1,
    tensorboard: TensorBoard = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Train a whole federation on this machine."""
    from fleetgate.workflow.starting import new_run

    _check_tensorboard(tensorboard)
    store = new_run(source, file, preset, overrides or [], out, trust_code=trust_code)
    Playing(store, [], transport, workers, as_json).federation(sites, tensorboard)


def resume(
    run: Run,
    overrides: Overrides = None,
    transport: TransportOption = Transport.GRPC,
    workers: Workers = None,
    sites: Sites = 1,
    accept_multiplier_reset: Annotated[
        bool, typer.Option("--accept-multiplier-reset", help="Let a client that lost its multiplier start a new one.")
    ] = False,
    tensorboard: TensorBoard = None,
    trust_code: TrustCode = False,
    wait: operations.Wait = False,
    aggregator: AggregatorAddress = None,
    tls: Tls = None,
    allow_plaintext: AllowPlaintext = False,
    as_json: Json = False,
) -> None:
    """Continue a run from its last finished round: on this machine, or given its id, on an aggregator."""
    if aggregator and not Path(run).is_dir():
        if accept_multiplier_reset:
            raise InputError("on an aggregator, --accept-multiplier-reset is for the site that lost its multiplier")
        if trust_code:
            raise InputError("--trust-code is for this machine; an aggregator imports the rules in its --rules folder")
        if tensorboard:
            raise InputError("--tensorboard follows a run on this machine; use `fleetgate export --tensorboard`")
        operator = operations.connect(aggregator, tls, allow_plaintext)
        operator.resume(run, overrides or [])
        operations.follow(operator, run, wait, as_json)
        return
    from fleetgate.store.code import trust
    from fleetgate.workflow.runs import open_any_run

    store = open_any_run(run)
    playing = Playing(store, overrides or [], transport, workers, as_json)
    if store.header.kind == "peer":
        if tensorboard or sites != 1 or accept_multiplier_reset:
            raise InputError("a peer run has no TensorBoard logs, sites or multipliers")
        playing.peer_run()
        return
    if trust_code:
        trust(store.header)
    _check_tensorboard(tensorboard)
    playing.federation(sites, tensorboard, accept_multiplier_reset)


def config(
    file: ConfigFile = None,
    preset: Preset = None,
    overrides: Overrides = None,
    list_clients: Annotated[
        bool, typer.Option("--list-clients", help="Give each client a table of its own, so that you can add one.")
    ] = False,
    only: Annotated[
        str | None, typer.Option(metavar="CLASS", help="List only the clients with this class of vehicle.")
    ] = None,
) -> None:
    """Print every config key as commented TOML."""
    from fleetgate.federation.config_file import load_config, to_toml, with_listed_clients

    resolved = load_config(file, preset, overrides or [])
    resolved.build_task()  # which checks the clients' names
    resolved = with_listed_clients(resolved, only) if list_clients or only else resolved
    sys.stdout.buffer.write(to_toml(resolved).encode())  # TOML is UTF-8 in any locale
