"""`fleetgate.run` and `fleetgate.open_run`, and the run that they return."""

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from fleetgate.api.policy import Policy, policy_of
from fleetgate.audit.counterfactuals import client_table
from fleetgate.audit.report import stored_verdict
from fleetgate.core.errors import InputError
from fleetgate.core.processes import worker_count
from fleetgate.federation.config_file import as_overrides, stored_config
from fleetgate.federation.release_report import release_history
from fleetgate.federation.release_text import release_words
from fleetgate.federation.summary import summarise_run
from fleetgate.notebook.evaluation import Evaluation
from fleetgate.report.blocks import Lines
from fleetgate.report.terminal import to_text
from fleetgate.report.wording import counted
from fleetgate.store import tables
from fleetgate.store.catalog import absolute_name
from fleetgate.store.interface import RunStore
from fleetgate.store.migration import check_as_audited
from fleetgate.workflow import EPISODES, runs
from fleetgate.workflow.evaluating import Request
from fleetgate.workflow.session import Session
from fleetgate.workflow.starting import new_run

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PathLike = str | os.PathLike[str]
Settings = Mapping[str, Any]


class Run:
    """A stored run, finished or not. `fleetgate.run` and `fleetgate.open_run` make one."""

    def __init__(self, store: RunStore) -> None:
        # By its absolute name, since notebooks change their folder.
        self._store = runs.open_run(absolute_name(store))
        self._frames: dict[Callable[[RunStore], tables.Table], tuple[int, pd.DataFrame]] = {}

    @property
    def id(self) -> str:
        """The run's id, which two runs share if they have the same config."""
        return self._store.header.run_id

    @property
    def folder(self) -> Path:
        """Where this machine keeps it."""
        return runs.local_folder(self._store)

    @property
    def config(self) -> dict[str, Any]:
        """Every config key, by its dotted name."""
        return runs.settings_of(self._store)

    @property
    def rounds(self) -> pd.DataFrame:
        """A row for each round."""
        return self._frame(tables.round_table)

    @property
    def clients(self) -> pd.DataFrame:
        """A row for each round and client."""
        return self._frame(client_table)

    @property
    def episodes(self) -> pd.DataFrame:
        """A row for each episode that the server drove."""
        return self._frame(tables.episode_table)

    def _frame(self, table: Callable[[RunStore], tables.Table]) -> pd.DataFrame:
        done = self._store.rounds_done()
        if table not in self._frames or self._frames[table][0] != done:
            check_as_audited(self._store)
            with runs.naming_damage(self._store):
                columns, rows = table(self._store)
            self._frames[table] = done, pd.DataFrame(rows, columns=columns)
        return self._frames[table][1].copy()

    def summary(self) -> dict[str, Any]:
        """What `fleetgate show --json` prints: the status, the release, the suspects and the audit's verdict."""
        with runs.naming_damage(self._store):
            return summarise_run(self._store) | {"audit": stored_verdict(self._store, every_round=True)}

    def releases(self) -> pd.DataFrame:
        """A row for each model that the run has handed out, from its starting model to its release."""
        with runs.naming_damage(self._store):
            return pd.DataFrame(release_history(self._store)["releases"]).astype({"round": "Int64"})

    def policy(self, *, round: int | None = None, client: int | None = None) -> Policy:
        """The release, ready to drive; or the working model of a `round`, or what one `client` is handed."""
        return policy_of(self._store, round, client)

    def evaluate(
        self,
        suite: str = "train",
        *,
        engine: str | None = None,
        episodes: int = EPISODES,
        against: "Run | PathLike | None" = None,
        seed: int = 0,
        namespace: str = "development",
        round: int | None = None,
        client: int | None = None,
        settings: Settings | None = None,
        workers: int | None = None,
    ) -> Evaluation:
        """Drive the release on fresh episodes, as `fleetgate evaluate` does. `episodes` are of each scenario."""
        asked = (seed, namespace, round, client, as_overrides(settings or {}), workers)
        return Evaluation(Request(self._store.name, suite, engine, episodes, *asked), _source(against))

    def resume(self, *, workers: int | None = None) -> Self:
        """Play the rounds that are left. An interrupt keeps those that have finished."""
        Session(self._store, [], False, worker_count(workers), sys.stdout, each_round=False).play_federation()
        return self

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The clients' rates by round, with the releases marked."""
        from fleetgate.notebook import plots

        generic_cost = stored_config(self._store.header).generic_cost
        return plots.learning(self.rounds, self.releases(), generic_cost, ax)

    def plot_weights(self, ax: "Axes | None" = None) -> "Axes":
        """A heat map of each client's weight in each round."""
        from fleetgate.notebook import plots

        return plots.weights(self.clients, ax)

    def __repr__(self) -> str:
        with runs.naming_damage(self._store):
            shown = summarise_run(self._store)
        status = f"Run {self.id}: {shown['status']}, {shown['rounds_done']} of {counted(shown['rounds'], 'round')}"
        return to_text([Lines([status, " ".join(release_words(shown["release"], shown["generic_cost"]))], wrap=True)])


def _source(named: Run | PathLike | None) -> str | None:
    """Only a string can be a name, such as `pretrained`, since Path("./pretrained") drops its dot."""
    if isinstance(named, Run):
        return named._store.name
    if named is None or isinstance(named, str):
        return named and os.path.expanduser(named)  # noqa: PTH111 (which keeps "./")
    return str(Path(named).expanduser().absolute())


def run(
    config: PathLike | None = None,
    *,
    preset: str | None = None,
    settings: Settings | None = None,
    out: PathLike | None = None,
    start: Run | PathLike | None = None,
    workers: int | None = None,
) -> Run:
    """Train a federation on this machine, as `fleetgate run` does, and with the same result to the byte.

    `config` is a TOML file, `settings` maps config keys to values, and `start` is a run or a model to go on from.
    A second call with the same arguments opens that run, and finishes it if it was interrupted.
    """
    if isinstance(config, Mapping):
        raise InputError("`config` is the path of a TOML file; pass keys and their values as `settings`")
    file, folder = (None if path is None else Path(path).expanduser() for path in (config, out))
    workers = worker_count(workers)
    store = new_run(_source(start), file, preset, as_overrides(settings or {}), folder, reuse=True)
    return Run(store).resume(workers=workers)


def open_run(source: PathLike, *, trust_code: bool = False) -> Run:
    """A run's folder, or its id. With `trust_code`, the task or parts of its own that it names may be imported."""
    return Run(runs.open_run(_source(source) or "", trust_code=trust_code))
