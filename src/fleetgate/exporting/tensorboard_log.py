"""A run's records as TensorBoard scalars."""

import io
import threading
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import get_args

from fleetgate.aggregate.acceptance import Label
from fleetgate.core.files import write_atomic, writing
from fleetgate.exporting.extras import require_extra
from fleetgate.store.interface import RunStore
from fleetgate.store.records import RoundRecord

_OF_A_ROUND = {
    "published": ("sr", "cr", "c_ind", "reward"),
    "clients": ("clients_sr", "clients_cr", "clients_v"),
    "weighting": ("k_eff", "beta_work", "c_max"),
}
_OF_A_CLIENT = ("weight", "gate", "score", "sr", "cr", "v", "lambda_local")
# Telemetry, as means over the clients that sent it.
_OF_LEARNING = ("approx_kl", "clip_fraction", "explained_variance", "sigma", "train_c_ind")


def scalars(record: RoundRecord) -> Iterator[tuple[str, float | None]]:
    summary = record.summary
    for group, names in _OF_A_ROUND.items():
        yield from ((f"{group}/{name.removeprefix('clients_')}", summary.get(name)) for name in names)
    if summary["label"]:
        yield from ((f"label/{label}", float(label == summary["label"])) for label in get_args(Label))
    for name in _OF_LEARNING:
        if values := [row[name] for row in record.clients if row.get(name) is not None]:
            yield f"learning/{name}", sum(values) / len(values)
    for name in _OF_A_CLIENT:
        yield from ((f"client_{name}/{row['client_id']}", row.get(name)) for row in record.clients)


class TensorBoardLog:
    """The file follows from the records alone, so writing it again only appends, and no round appears twice."""

    def __init__(self, store: RunStore, folder: Path) -> None:
        require_extra("tensorboard", "TensorBoard logs need")
        self.path = folder / store.header.run_id / "events.out.tfevents.fleetgate"
        self._store, self._rounds, self._begun = store, 0, False
        self._clock = datetime.fromisoformat(store.header.created).timestamp()
        self._lock = threading.Lock()

    def update(self) -> None:
        with self._lock:
            data = self._events(self._store.rounds(self._rounds))
            with writing(self.path):
                if not self._begun:
                    existing = self.path.read_bytes() if self.path.exists() else None
                    if existing is not None and data.startswith(existing):
                        data = data[len(existing) :]
                    else:
                        write_atomic(self.path, b"")
                    self._begun = True
                with self.path.open("ab") as file:
                    file.write(data)

    def _events(self, records: list[RoundRecord]) -> bytes:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        events = [] if self._begun else [Event(wall_time=self._clock, file_version="brain.Event:2")]
        for record in records:
            self._clock += record.summary["seconds"]  # summed, so that time spent stopped does not show
            self._rounds += 1
            values = [{"tag": tag, "simple_value": value} for tag, value in scalars(record) if value is not None]
            events.append(Event(wall_time=self._clock, step=record.round, summary={"value": values}))
        data = io.BytesIO()
        writer = RecordWriter(data)
        for event in events:
            writer.write(event.SerializeToString())
        return data.getvalue()
