"""`dashboard` and `replay`: the commands that show a run in pictures."""

import os
import secrets
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Annotated

import typer

from fleetgate.cli.options import Json, Run
from fleetgate.core import terminal
from fleetgate.core.errors import InputError
from fleetgate.core.network import ALLOW_PLAINTEXT, is_loopback
from fleetgate.report.terminal import print_result, to_text
from fleetgate.workflow import RUNS


def dashboard(
    folder: Annotated[
        Path | None,
        typer.Argument(
            metavar="[DIR]", help="A run, or a folder of runs.", show_default=f"the configured store, else {RUNS}/"
        ),
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    host: Annotated[str, typer.Option(help="Beyond loopback it needs FLEETGATE_DASHBOARD_TOKEN.")] = "127.0.0.1",
    tls: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Serve HTTPS, from a folder with tls.crt and tls.key.")
    ] = None,
    allow_plaintext: Annotated[
        bool, typer.Option("--allow-plaintext", envvar=ALLOW_PLAINTEXT, help="Serve plain HTTP beyond loopback.")
    ] = False,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the link.")] = False,
) -> None:
    """Serve the dashboard: runs, rounds, clients and replays, live and read-only."""
    from fleetgate.store.settings import store_settings
    from fleetgate_dashboard.browser import opened
    from fleetgate_dashboard.library import FolderLibrary, open_library
    from fleetgate_dashboard.serving import Listener, configured_token, no_token

    library = FolderLibrary.existing(folder) if folder else open_library(store_settings(os.environ), RUNS)
    host, configured = host.removeprefix("[").removesuffix("]"), configured_token()
    if not (configured or is_loopback(host)):
        raise no_token(f"{host!r} is beyond loopback, where the dashboard needs a token of your own")
    token = configured or secrets.token_hex(24)
    with suppress(KeyboardInterrupt), Listener(library, token, host, port, tls, allow_plaintext) as listener:
        # A configured token outlives this process, so it is never printed. A browser sends no fragment to a server.
        link = listener.url if configured else f"{listener.url}#token={token}"
        advice = "The page asks for your token." if configured else "The link signs you in, so keep it to yourself."
        terminal.out(f"The runs in {library.place} are at {link}\n{advice} Ctrl-C stops the dashboard.")
        with opened(link, holds_token=not configured) if is_loopback(host) and not no_browser else nullcontext():
            listener.serve()


def replay(
    run: Run,
    round_: Annotated[
        int | None, typer.Option("--round", help="The round that tested it.", show_default="the latest")
    ] = None,
    candidate: Annotated[
        str | None,
        typer.Option(
            help="agg, avg or ft; or `candidate`, of a release test.",
            show_default="the one that was published, else the first",
        ),
    ] = None,
    client: Annotated[int | None, typer.Option(help="Replay the test of this client's personal model.")] = None,
    episode: Annotated[
        int | None, typer.Option(help="Its number, as --list shows.", show_default="the one on which they differ most")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The GIF to write.", show_default="round-R-CANDIDATE-episode-N.gif")
    ] = None,
    whole_route: Annotated[bool, typer.Option("--whole-route", help="Do not follow the car; show it all.")] = False,
    listing: Annotated[bool, typer.Option("--list", help="List the episodes, those that differ first.")] = False,
    as_json: Json = False,
) -> None:
    """Replay an acceptance episode from above as a GIF, a candidate beside the previous model or the release."""
    from fleetgate.core.files import check_writable, write_atomic
    from fleetgate.core.pool import WorkerPool
    from fleetgate.replay import jobs
    from fleetgate.replay.gif import animate
    from fleetgate.replay.stored import Comparison, pair_row
    from fleetgate.replay.text import episode_list, replay_lines
    from fleetgate.workflow.runs import open_run

    if listing and (episode is not None or out or whole_route):
        raise InputError("--list draws nothing, so it does not go with --episode, --out or --whole-route")
    if out and out.suffix.lower() != ".gif":
        raise InputError(f"the name of the file {out} must end in .gif")
    comparison = Comparison(open_run(run), round_, candidate, client)
    if listing:
        print_result([pair_row(pair) for pair in comparison.pairs()], as_json, lambda _: episode_list(comparison))
        return
    plan = comparison.plan(episode)
    out = out or Path(plan.file_name)
    check_writable(out)
    with WorkerPool(1, plan.config.operation) as pool:
        played = pool.submit(jobs.replay, plan).result()
    write_atomic(out, animate(played, "route" if whole_route else "follow"))
    for note in filter(None, (side.note for side in played.sides)):
        terminal.err(f"warning: {note}")
    terminal.out(played.model_dump_json() if as_json else f"{to_text([replay_lines(played)])}\nWrote {out}")
