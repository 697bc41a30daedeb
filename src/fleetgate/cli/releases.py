"""`releases`, and the `--from` of `run` and `submit`: a model's life after its run."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleetgate.cli.options import Json, Run
from fleetgate.core import terminal
from fleetgate.core.errors import InputError
from fleetgate.federation.release_text import history_blocks, model_name
from fleetgate.report.terminal import print_result
from fleetgate.report.wording import counted

if TYPE_CHECKING:
    from fleetgate.federation.client.memory import ClientMemory
    from fleetgate.federation.continuation import Start
    from fleetgate.store.interface import RunStore

From = Annotated[
    str | None,
    typer.Option(
        "--from",
        metavar="RUN_OR_MODEL",
        help="Go on from a run's release, with its config as the defaults; or from a model file or `pretrained`.",
    ),
]


def releases(
    run: Run,
    promote: Annotated[
        int | None, typer.Option(metavar="ROUND", help="Make that round's working model the release, untested.")
    ] = None,
    rollback: Annotated[bool, typer.Option("--rollback", help="Go back to the release before this one.")] = False,
    reason: Annotated[str | None, typer.Option(help="Why you promote or roll back. It is recorded.")] = None,
    as_json: Json = False,
) -> None:
    """List a run's releases with their evidence; or promote a model, or roll back, by hand."""
    from fleetgate.cli.runs import naming_damage, open_run
    from fleetgate.federation.release_report import release_history
    from fleetgate.federation.server.webhook import Webhook
    from fleetgate.store import releases as stored

    if promote is not None and rollback:
        raise InputError("choose one of --promote and --rollback")
    if (promote is not None or rollback) != (reason is not None):
        raise InputError("--promote and --rollback need a --reason, which goes with nothing else")
    store = open_run(run)
    with naming_damage(store):
        if reason is not None:
            webhook = Webhook()
            made = stored.roll_back(store, reason) if promote is None else stored.promote(store, promote, reason)
            release = {"round": made.round, "model_sha256": made.model_sha256}
            words = f"by hand, the release is now {model_name(release)}: {made.reason}"
            webhook.tell(
                "rollback" if rollback else "release", store.header.run_id, words, release=release, by_hand=True
            )
        print_result(release_history(store), as_json, history_blocks)


def starting(
    source: str | None, file: Path | None, preset: str | None, overrides: Sequence[str], trust_code: bool, *, here: bool
) -> tuple["Start", list[Path], "ClientMemory | None"]:
    """Where a new run starts; and of its parent, the folders with its own code, and its clients' memory.

    Clients that are not `here` are trusted to have kept theirs.
    """
    from fleetgate.cli.model_sources import is_run, named_model
    from fleetgate.cli.runs import local_folder, naming_damage, open_run
    from fleetgate.federation import continuation
    from fleetgate.federation.client.memory import ClientMemory
    from fleetgate.federation.config_file import load_config, stored_config
    from fleetgate.store.deleting import CLIENT_STATE
    from fleetgate.store.migration import check_as_audited

    if source is None:
        return continuation.Start(load_config(file, preset, overrides)), [], None
    if any(override.partition("=")[0].strip() == "initial_model" for override in overrides):
        raise InputError("--from names the starting model, so leave out initial_model")
    if not is_run(source):
        return continuation.from_model(load_config(file, preset, overrides), named_model(source)), [], None
    store = open_run(source)
    check_as_audited(store)
    folders, memory = _code_folders(store, trust_code), ClientMemory(local_folder(store) / CLIENT_STATE)
    with naming_damage(store):
        config = load_config(file, preset, overrides, parent=stored_config(store.header))
        start = continuation.from_run(config, store, memory.holds if here else lambda _: True)
    parent, clients = start.config.parent, start.config.client_count
    assert parent
    if parent.round is None:
        terminal.err(
            f"warning: {source} released nothing, so this run starts where that one did. To go on from a working "
            "model, promote it first with `fleetgate releases`"
        )
    elif start.config.find_arm().learner.initial_state() and len(parent.carried) < clients:
        terminal.err(
            f"{len(parent.carried)} of {counted(clients, 'client')} carry on a learner's state from {source}. The "
            "others start afresh: it has no state for their scenario and learner"
        )
    return start, folders, memory


def _code_folders(store: "RunStore", trust_code: bool) -> list[Path]:
    """A run can come from anyone, so its config alone makes nothing be imported."""
    from fleetgate.core import approval
    from fleetgate.federation.config_file import stored_config
    from fleetgate.store.code import own_folders, stored_folders

    config = stored_config(store.header)
    named = [*config.find_arm().plugins.values(), *([config.task] if ":" in config.task else [])]
    folders = stored_folders(store.header) if trust_code else own_folders(store.header)
    if named and not folders:
        raise approval.NotApprovedError(
            f"{store.name} names the code {', '.join(named)}, and you did not begin that run here. Read that code, "
            "and if you trust it, pass --trust-code"
        )
    for name in named:
        approval.approve(name, folders)
    return [Path(folder) for folder in folders] if named else []
