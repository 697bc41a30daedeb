"""The `fleetgate` command. Commands import the library only when they run, so that help is quick."""

import io
import logging
import signal
import sys
from typing import Annotated

import typer

from fleetgate import __version__
from fleetgate.cli import (
    audit,
    certs,
    coupling,
    deploy,
    evaluating,
    lab,
    models,
    operations,
    peer,
    records,
    releases,
    site_status,
    study,
    sweep,
    training,
    viewers,
)
from fleetgate.core import terminal
from fleetgate.core.errors import FleetgateError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
# Help lists the commands in this order.
for _command in (
    *(training.run, training.resume, records.show, releases.releases, viewers.dashboard, models.export),
    *(
        evaluating.evaluate,
        evaluating.failures,
        sweep.sweep,
        audit.audit,
        audit.explain,
        viewers.replay,
        training.config,
    ),
    *(records.prune, records.delete, models.warmstart, lab.bench),
):
    app.command()(_command)
app.add_typer(study.study, name="study")
app.add_typer(lab.twin, name="twin")
app.add_typer(peer.peer, name="peer")
app.add_typer(coupling.coupling, name="coupling")
app.add_typer(lab.lab, name="lab")

_OPERATING = "Operating a federation"
for _action in (
    operations.submit,
    operations.status,
    site_status.site_status,
    operations.stop,
    operations.bar,
    records.runs,
    records.copy,
    operations.doctor,
):
    app.command(rich_help_panel=_OPERATING)(_action)
app.add_typer(certs.certs, name="certs", rich_help_panel=_OPERATING)
app.add_typer(deploy.deploy, name="deploy", rich_help_panel=_OPERATING)


def _print_version(wanted: bool) -> None:
    if wanted:
        terminal.out(f"fleetgate {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Safety-aware federated reinforcement learning for autonomous driving.

    Clients train a driver in their own scenarios. The server weights them by how safely they drove for the
    difficulty they faced (SGDA: safety-gated, difficulty-aware aggregation), and releases only models that pass a test.

    Start with `fleetgate run --preset quick`.
    """


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        terminal.err(self.format(record))


def main() -> None:
    # Being asked to stop is the same as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names may hold what the locale cannot
    logging.lastResort = _Warnings(logging.WARNING)
    try:
        app(prog_name="fleetgate")
    except FleetgateError as error:
        for message in (f"error: {error}", *getattr(error, "__notes__", ())):
            terminal.err(message)
        sys.exit(error.exit_code)
    except OSError as error:
        # What is left is about the user's paths, such as a name that is too long.
        terminal.err(f"error: {error}")
        sys.exit(2)
