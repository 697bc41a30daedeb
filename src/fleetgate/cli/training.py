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
    worker_count,
)
from fleetgate.cli.releases import From, starting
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
    from fleetgate.cli.runs import configured_store, local_folder
    from fleetgate.cli.session import Session
    from fleetgate.federation.client.memory import ClientMemory
    from fleetgate.federation.config_file import code_folders
    from fleetgate.federation.continuation import carried_from
    from fleetgate.federation.definition import define_run
    from fleetgate.federation.server.webhook import Webhook
    from fleetgate.store.code import remember_as_own
    from fleetgate.store.deleting import CLIENT_STATE
    from fleetgate.store.embedded import EmbeddedStore

    start, folders, memory = starting(source, file, preset, overrides or [], trust_code, here=True)
    if start.config.uses_cuda:
        from fleetgate.learn.torch_networks import check_device

        check_device("cuda")
    definition = define_run(start.config, [*code_folders(file), *folders], start.model, start.earlier)
    _check_tensorboard(tensorboard)
    Webhook()  # which checks its address
    store = EmbeddedStore.create(out, *definition) if out else configured_store().create(*definition)
    remember_as_own(store.header)
    if memory and start.config.parent:
        for state in carried_from(start.config.parent).values():
            ClientMemory(local_folder(store) / CLIENT_STATE).take(state, memory)
    Session(store, [], transport == Transport.GRPC, worker_count(workers), as_json).play_federation(sites, tensorboard)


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
    from fleetgate.cli.runs import open_any_run
    from fleetgate.cli.session import Session
    from fleetgate.store.code import trust

    store = open_any_run(run)
    session = Session(store, overrides or [], transport == Transport.GRPC, worker_count(workers), as_json)
    if store.header.kind == "peer":
        if tensorboard or sites != 1 or accept_multiplier_reset:
            raise InputError("a peer run has no TensorBoard logs, sites or multipliers")
        session.play_peer_run()
        return
    if trust_code:
        trust(store.header)
    _check_tensorboard(tensorboard)
    session.play_federation(sites, tensorboard, accept_multiplier_reset)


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
