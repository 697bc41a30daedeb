"""`releases`, and the `--from` of `run` and `submit`: a model's life after its run."""

from typing import Annotated

import typer

from fleetgate.cli.options import Json, Run
from fleetgate.core.errors import InputError
from fleetgate.federation.release_text import history_blocks, model_name
from fleetgate.report.terminal import print_result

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
    from fleetgate.federation.release_report import release_history
    from fleetgate.federation.server.webhook import Webhook
    from fleetgate.store import releases as stored
    from fleetgate.workflow.runs import naming_damage, open_run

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
