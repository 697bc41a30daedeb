"""`dashboard`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from fleetgate.cli.options import RUNS
from fleetgate.network import ALLOW_PLAINTEXT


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
) -> None:
    """Serve the dashboard: runs, rounds, clients and replays, live and read-only."""
    from fleetgate.store.settings import store_settings
    from fleetgate_dashboard.library import FolderLibrary, open_library
    from fleetgate_dashboard.serving import Listener

    library = FolderLibrary.existing(folder) if folder else open_library(store_settings(os.environ), RUNS)
    with Listener(library, host, port, tls, allow_plaintext) as listener:
        print(f"The runs in {library.place} are at {listener.url}\nCtrl-C stops the dashboard.", flush=True)
        try:
            listener.serve()
        except KeyboardInterrupt:
            return
