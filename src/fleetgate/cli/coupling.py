"""`coupling`: which client influences which."""

import math
import re
import sys
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fleetgate.cli.lab import deliver
from fleetgate.cli.options import REPORTS, AllowPlaintext, Json, Run, Tls, Transport, Workers, complete_coupling_keys
from fleetgate.core import terminal
from fleetgate.core.errors import InputError
from fleetgate.core.network import ALLOW_PLAINTEXT
from fleetgate.core.processes import worker_count

if TYPE_CHECKING:
    from fleetgate.coupling.problem import Problem
    from fleetgate.report.folder import ReportFolder
    from fleetgate.store.catalog import Catalog

coupling = typer.Typer(no_args_is_help=True, help="Show which client influences which, from their filters' states.")


class Demo(StrEnum):
    SYNTHETIC = "synthetic"
    OWN_BLOCK = "own-block"
    PLATOON = "platoon"


ConfigFile = Annotated[Path | None, typer.Option("--config", help="A TOML file, as `coupling config` prints.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Set a config key. Repeatable.", autocompletion=complete_coupling_keys
    ),
]
Out = Annotated[Path, typer.Option(help="Gets the page, its tables and figures, and the JSON.")]
TransportOption = Annotated[
    Transport, typer.Option(help="Each client as a process under mutual TLS, or all in this one.")
]
Wait = Annotated[float, typer.Option(min=1, metavar="SECONDS", help="How long the other end may be away.")]
_WAIT_SECONDS = 600
_REPORT = REPORTS / "coupling"


@coupling.command()
def fit(
    table: Annotated[Path, typer.Argument(help="CSV, .xlsx or Parquet. A column's text before _ names its client.")],
    file: ConfigFile = None,
    overrides: Overrides = None,
    out: Out = _REPORT,
    transport: TransportOption = Transport.GRPC,
    as_json: Json = False,
) -> None:
    """Learn the influence between the clients of a table of sensors over time."""
    from fleetgate.coupling.config import load_coupling_config
    from fleetgate.coupling.sensors.clients import read_problem
    from fleetgate.federation.config_file import code_folders
    from fleetgate.report.folder import ReportFolder
    from fleetgate.workflow.runs import configured_store

    config, notes = load_coupling_config(file, overrides or []), list[str]()
    try:
        problem = read_problem(table, config, [str(folder.resolve()) for folder in code_folders(file)], notes.append)
    except InputError as error:
        for note in notes:
            error.add_note(f"note: {note}")
        raise
    if as_json:  # otherwise the report has them
        for note in notes:
            terminal.err(f"note: {note}")
    _finish(problem, {"source": table.name, "notes": notes}, transport, configured_store(), ReportFolder(out), as_json)


def _ids(clients: list[str]) -> dict[str, int]:
    from fleetgate.coupling.config import MAX_CLIENTS
    from fleetgate.rpc.identity import parse_ids

    ids: dict[str, int] = {}
    for client in clients:
        if not (client.isprintable() and (found := re.fullmatch(r"(.{1,200})=([0-9]+)", client))):
            raise InputError(f"{client!r:.80} is no NAME=ID, such as boiler=0, with the id in its certificate")
        (client_id,) = parse_ids(found[2])
        if found[1] in ids or client_id in ids.values():
            raise InputError(f"{client}: each client needs a name and an id of its own")
        ids[found[1]] = client_id
    if not 2 <= len(ids) <= MAX_CLIENTS:
        raise InputError(f"it takes 2 to {MAX_CLIENTS} clients, not {len(ids)}")
    return ids


@coupling.command()
def serve(
    clients: Annotated[list[str], typer.Argument(metavar="NAME=ID...", help="Each client, and its certificate's id.")],
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where the clients dial.")] = "127.0.0.1:7100",
    tls: Tls = None,
    allow_plaintext: Annotated[
        bool, typer.Option("--allow-plaintext", envvar=ALLOW_PLAINTEXT, help="Serve unencrypted beyond loopback.")
    ] = False,
    wait: Wait = _WAIT_SECONDS,
    file: ConfigFile = None,
    overrides: Overrides = None,
    out: Out = _REPORT,
    as_json: Json = False,
) -> None:
    """Make one fit with clients on other machines, which `coupling join`. It opens no table."""
    from fleetgate.coupling.config import check_fits_a_server, load_coupling_config
    from fleetgate.coupling.fitting import fit_of_sites
    from fleetgate.coupling.meeting import Meeting
    from fleetgate.coupling.report import report
    from fleetgate.coupling.rpc import serving_clients
    from fleetgate.coupling.runs import store_fit
    from fleetgate.report.folder import ReportFolder
    from fleetgate.rpc.security import Security
    from fleetgate.workflow.runs import configured_store

    config = load_coupling_config(file, overrides or [])
    check_fits_a_server(config)
    meeting, security = Meeting(config, _ids(clients), terminal.err), Security(tls, "aggregator", allow_plaintext)
    catalog, folder = configured_store(), ReportFolder(out)
    with serving_clients(meeting, listen, security) as address:
        terminal.err(f"Waiting at {address} for {', '.join(meeting.names)}")
        done = fit_of_sites(meeting, wait)
        store = store_fit(catalog, done.result, done.weights)
        meeting.end(done.result["run_id"])
    deliver(report(done.result), done.result, folder, as_json)
    terminal.err(f"The fit is stored as {store.name}")


@coupling.command()
def join(
    name: Annotated[str, typer.Argument(help="This client, as the server names it.")],
    table: Annotated[Path, typer.Argument(help="Its own sensors, with a column of times. CSV, .xlsx or Parquet.")],
    server: Annotated[str, typer.Option(metavar="HOST:PORT", help="Of `coupling serve`.")] = "127.0.0.1:7100",
    tls: Tls = None,
    allow_plaintext: AllowPlaintext = False,
    wait: Wait = _WAIT_SECONDS,
    stay: Annotated[bool, typer.Option("--stay", help="Take part in every fit of that server, until stopped.")] = False,
    allow_full_state: Annotated[
        bool, typer.Option("--allow-full-state", help="Send a state even if it gives the columns away.")
    ] = False,
    weights: Annotated[Path | None, typer.Option(metavar="FILE", help="Keep what it learnt, as safetensors.")] = None,
    file: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Be one client of a fit, from this machine's own file. The server gets its times and states, and no row."""
    from fleetgate.core.files import check_writable, write_atomic
    from fleetgate.coupling.config import load_coupling_config
    from fleetgate.coupling.runs import weights_file
    from fleetgate.coupling.site import Site
    from fleetgate.federation.config_file import code_folders
    from fleetgate.rpc.channels import Peer
    from fleetgate.rpc.security import Security

    config, peer = load_coupling_config(file, overrides or []), Peer(server, Security(tls, "client", allow_plaintext))
    if not name.isprintable():
        raise InputError(f"{name!r:.80} is no client's name")
    if weights:
        if weights.suffix != ".safetensors":  # so that a slip overwrites no table
            raise InputError(f"--weights {weights}: its name must end in .safetensors")
        check_writable(weights)
    folders = [str(folder.resolve()) for folder in code_folders(file)]
    site = Site(name, table, config, folders, allow_full_state, terminal.err)
    while True:
        run_id, learnt = site.take_part(peer, math.inf if stay else wait)
        if weights:
            write_atomic(weights, weights_file({"client": learnt}))
        terminal.out(f"The server has stored the fit as {terminal.one_line(run_id):.200}")
        if not stay:
            return


@coupling.command()
def demo(
    which: Annotated[Demo, typer.Argument(metavar="[synthetic|own-block|platoon]")] = Demo.SYNTHETIC,
    seeds: Annotated[int | None, typer.Option(min=2, max=1000, help="Synthetic systems.", show_default="10")] = None,
    sweeps: Annotated[bool, typer.Option("--sweeps", help="Also vary the sizes, the clients and the noise.")] = False,
    file: ConfigFile = None,
    overrides: Overrides = None,
    out: Out = _REPORT,
    transport: TransportOption = Transport.GRPC,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Recover a known coupling: of made-up systems, or of a platoon that is recorded from the twin.

    In own-block, as in the paper, each client's filter has only its own part of the true dynamics.
    """
    from fleetgate.core.pool import WorkerPool
    from fleetgate.coupling import demos
    from fleetgate.coupling.config import load_coupling_config
    from fleetgate.report.folder import ReportFolder
    from fleetgate.workflow.display import Meter
    from fleetgate.workflow.runs import configured_store

    config = load_coupling_config(file, overrides or [])
    demos.check_fits_a_demo(config)
    if which == Demo.PLATOON and (seeds or sweeps):
        raise InputError("--seeds and --sweeps are for made-up systems; for another platoon, --set seed=N")
    if which == Demo.OWN_BLOCK and sweeps:
        raise InputError("--sweeps is for the synthetic demo; own-block always plays all of its cases")
    catalog, folder = configured_store(), ReportFolder(out)
    more: dict[str, Any] = {"source": f"The {which} demo", "notes": []}
    with WorkerPool(worker_count(workers)) as pool, Meter(sys.stderr) as meter:
        if which == Demo.PLATOON:
            meter.say("Recording the platoon. A machine's first run also compiles the twin, for a minute.")
            problem = demos.platoon_problem(config, pool)
        else:
            cases = list(demos.own_block_cases(config) if which == Demo.OWN_BLOCK else demos.cases(config, sweeps))
            problem, drawn = demos.synthetic_problem(cases[0]), range(config.seed, config.seed + (seeds or 10))
            more["recovery"] = demos.over_seeds(cases, drawn, pool, partial(meter.count, "fit"))
    _finish(problem, more, transport, catalog, folder, as_json)


def _finish(
    problem: "Problem",
    more: dict[str, Any],
    transport: Transport,
    catalog: "Catalog",
    folder: "ReportFolder",
    as_json: bool,
) -> None:
    from fleetgate.coupling.fitting import fit as fitted
    from fleetgate.coupling.report import report
    from fleetgate.coupling.runs import store_fit

    done = fitted(problem, transport == Transport.GRPC)
    result = done.result | more
    store = store_fit(catalog, {name: value for name, value in result.items() if name != "recovery"}, done.weights)
    deliver(report(result), result, folder, as_json)
    terminal.err(f"The fit is stored as {store.name}")


@coupling.command()
def show(run: Run, out: Out = _REPORT, as_json: Json = False) -> None:
    """Write a stored fit's report again."""
    from fleetgate.coupling.report import report
    from fleetgate.coupling.runs import stored_result
    from fleetgate.report.folder import ReportFolder
    from fleetgate.workflow.runs import open_any_run

    result = stored_result(open_any_run(run))
    deliver(report(result), result, ReportFolder(out), as_json)


@coupling.command()
def config(file: ConfigFile = None, overrides: Overrides = None) -> None:
    """Print every key of a fit as commented TOML."""
    from fleetgate.coupling.config import coupling_toml, load_coupling_config

    sys.stdout.buffer.write(coupling_toml(load_coupling_config(file, overrides or [])).encode())
