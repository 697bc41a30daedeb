"""Grouping a table's columns into clients, and dropping those that a fit cannot use."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from os.path import commonprefix
from pathlib import Path

import numpy as np

from fleetgate.core.arrays import Vector
from fleetgate.core.errors import InputError, unknown
from fleetgate.coupling.alignment import Stamps
from fleetgate.coupling.config import MAX_CLIENTS, CouplingConfig
from fleetgate.coupling.problem import Observed, Problem, Rows, Timeline
from fleetgate.coupling.sensors.table import Sensors, matches, named, read_sensors
from fleetgate.report.wording import counted
from fleetgate.tables.files import Note

_LARGEST = 1e100  # whose square still has room
_FAR = 10  # times a column's usual range
_NO_CLIENT = "of no client"


def read_problem(path: Path, config: CouplingConfig, folders: Sequence[str], note: Note) -> Problem:
    sensors = read_sensors(path, config.table, [name for own in config.clients.values() for name in own], note)
    with _naming(path):
        timeline = Timeline.of(sensors.follows, config.train_share)
        return Problem(config, timeline, _clients(sensors, timeline, config, note), folders)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"table {path}: {error}") from None


class OwnTable:
    """The file of one client. Every sensor in it is that client's, unless its entry in [clients] picks some."""

    def __init__(self, name: str, path: Path, config: CouplingConfig, note: Note) -> None:
        if config.clients and name not in config.clients:
            raise InputError(f"clients: {unknown('client', name, config.clients)}")
        self._patterns, self._path, self._note = config.clients.get(name, ["*"]), path, note
        self._config = config.model_copy(update={"clients": {name: self._patterns}})
        self._read()

    def stamps(self) -> Stamps:
        """The file is read again if it has changed, as it may while its client waits for a server."""
        if self._version() != self._read_at:
            self._read()
        return self._stamps

    def observed(self, rows: Rows, timeline: Timeline) -> Observed:
        """At some of those stamps."""
        columns = {name: values[rows] for name, values in self._sensors.columns.items()}
        sensors = self._sensors._replace(columns=columns, follows=timeline.follows, rows=self._sensors.rows[rows])
        with _naming(self._path):
            return _clients(sensors, timeline, self._config, self._note, fewest=1)[0]

    def _version(self) -> tuple[int, int] | None:
        with suppress(OSError):  # reading it will say why
            stat = self._path.stat()
            return (stat.st_mtime_ns, stat.st_size) if self._path.is_file() else None
        return None

    def _read(self) -> None:
        self._read_at = self._version()
        self._sensors = read_sensors(self._path, self._config.table, self._patterns, self._note)
        with _naming(self._path):
            if not self._sensors.stamps:
                raise InputError(
                    "its rows cannot be matched with other clients' without a column of times, as numbers or as "
                    "dates with their hours. A time of day alone is not enough; table.time names the column"
                )
            self._stamps = self._sensors.stamps
            self._stamps.check()


def _shared_path(names: Sequence[str]) -> str:
    """The server and folders that a plant's historian (its data logger) puts before each column's name.

    Every name must have it, unless it is written with backslashes.
    """
    paths = [""]
    for separator in "\\/.:|":
        holders = [name for name in names if separator in name]
        if len(holders) >= 2 and (len(holders) == len(names) or separator == "\\"):
            shared = commonprefix(holders)  # noqa: RUF071 (cut back to a separator below)
            paths.append(shared[: shared.rfind(separator) + 1])
    return max(paths, key=len)


def _groups(sensors: Sensors, config: CouplingConfig, note: Note) -> dict[str, list[str]]:
    """Each client's columns, usable or not."""
    names = [*sensors.columns, *(name for name, why in sensors.no_sensors.items() if why == "text")]
    groups: dict[str, list[str]] = {}
    if not config.clients:
        if path := _shared_path(list(sensors.columns)):
            note(f"Named the clients without the path that the columns share, {path:.200}")
        tags = {name: name.removeprefix(path) or name for name in names}
        prefixed = [name for name in names if "_" in tags[name][1:]]
        if not prefixed:
            note("Found no _ in any column's name, so made each column a client")
        spellings: dict[str, str] = {}
        for name in prefixed or sensors.columns:
            prefix = tags[name].partition("_")[0].strip() or tags[name]
            groups.setdefault(spellings.setdefault(prefix.casefold(), prefix), []).append(name)
        return groups
    for client, patterns in config.clients.items():
        if unmatched := [pattern for pattern in patterns if not any(matches(name, [pattern]) for name in names)]:
            raise InputError(f"clients.{client}: no sensor matches {unmatched[0]!r:.80}; there are {named(names)}")
        groups[client] = [name for name in names if matches(name, patterns)]
        for other, own in groups.items():
            if other != client and (shared := set(own) & set(groups[client])):
                raise InputError(f"the column {min(shared)} belongs to both {other} and {client}")
    return groups


def _is_counter(values: Vector, timeline: Timeline) -> bool:
    """Whether it goes up or down by one amount at every step, as a clock or a row number does."""
    steps = np.diff(values)[timeline.follows[1:]]
    return bool(steps[0] and np.ptp(steps) <= 0.01 * abs(steps[0]))


def _note_extremes(observed: Sequence[Observed], sensors: Sensors, note: Note) -> None:
    found = []
    for name in (name for each in observed for name in each.columns):
        values = sensors.columns[name]
        low, high = np.nanpercentile(values, (2, 98))
        if high > low and (far := np.abs(values - (low + high) / 2) > _FAR * (high - low)).any():
            found.append(f"{values[far][0]:g} in row {sensors.rows[far.argmax()]}, column {name}")
    if found:
        note(
            f"Kept values far outside their column's range, which can hide a link: {'; '.join(found[:3])}. "
            "Blank them, or name them in table.missing"
        )


def _unusable(name: str, sensors: Sensors, timeline: Timeline) -> str | None:
    values = sensors.columns[name]
    extreme = np.abs(values) > _LARGEST
    if extreme.any():
        raise InputError(f"row {sensors.rows[extreme.argmax()]}, column {name}: {values[extreme][0]:g} is too large")
    training = values[: timeline.split]
    known = training[~np.isnan(training)]
    if 2 * len(known) < len(training) or np.isnan(values[timeline.held_out]).all():
        return "mostly empty"
    if np.ptp(known) <= 1e-12 * np.abs(known).max():
        return "constant in the training rows"
    return None


def _clients(
    sensors: Sensors, timeline: Timeline, config: CouplingConfig, note: Note, fewest: int = 2
) -> list[Observed]:
    kept = {name for own in config.clients.values() for name in own}
    counters = [name for name, values in sensors.columns.items() if name not in kept and _is_counter(values, timeline)]
    sensors = sensors._replace(
        columns={name: values for name, values in sensors.columns.items() if name not in counters},
        no_sensors=sensors.no_sensors | dict.fromkeys(counters, "counters"),
    )
    groups = _groups(sensors, config, note)
    grouped = {name for own in groups.values() for name in own}
    reasons = {name: _unusable(name, sensors, timeline) if name in grouped else _NO_CLIENT for name in sensors.columns}
    dropped = sensors.no_sensors | {name: why for name, why in reasons.items() if why}
    for why in dict.fromkeys(dropped.values()):
        names = [name for name in dropped if dropped[name] == why]
        note(f"Dropped {counted(len(names), 'column')} ({why}): {named(names)}")
    if not fewest <= len(groups) <= MAX_CLIENTS:
        raise InputError(
            f"it takes 2 to {MAX_CLIENTS} clients, and the columns name {len(groups)} ({named(list(groups))}). "
            "A column's text before its first _ names its client, unless a config has [clients]"
        )
    observed = []
    for client, own in groups.items():
        if not (usable := [name for name in own if name not in dropped]):
            why = named([f"{name} is {dropped[name]}" for name in own]) or "it has none"
            raise InputError(f"client {client} has no usable column: {why}. To go on without it, use table.ignore")
        observed.append(Observed(client, usable, np.column_stack([sensors.columns[name] for name in usable])))
    switches = [each.name for each in observed if len(np.unique(each.values[~np.isnan(each.values)])) == 2]
    if switches and not config.clients:
        note(f"Kept clients that have only two values: {named(switches)}. If one is a label, name it in table.ignore")
    holes = {
        name: int(np.isnan(column).sum())
        for each in observed
        for name, column in zip(each.columns, each.values.T, strict=True)
    }
    if holed := [name for name, count in holes.items() if count]:
        note(
            f"Found {counted(sum(holes.values()), 'missing value')} in {named(holed)}. The filters skip them, they are "
            "not scored, and as an input each is filled with the value before it"
        )
    _note_extremes(observed, sensors, note)
    return observed
