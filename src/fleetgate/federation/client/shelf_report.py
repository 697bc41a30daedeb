"""What a site keeps and how old it is, as plain data. It needs no server."""

from datetime import UTC, datetime

from fleetgate.federation.client.shelf import Shelf, Slot, standing
from fleetgate.store.records import Row


def _row(slot: Slot, now: datetime) -> Row:
    kept, note = slot.kept, slot.note
    row: Row = {"run_id": slot.run_id, "file": str(slot.file) if kept else None, "damage": slot.damage}
    row |= {"intact": bool(slot.intact), "unconfirmed": note and note.unconfirmed}
    if note and note.arriving and note.arriving is not kept:
        row["unconfirmed"] = "it has another release, which this site has not stored yet"
    if not kept:
        return row
    row |= kept.handout.model_dump(mode="json", exclude={"rounds_done"})
    row |= kept.model_dump(mode="json", include={"received", "confirmed"})
    ages = {"age_seconds": now - kept.received, "confirmed_age_seconds": now - kept.confirmed}
    return row | {name: round(age.total_seconds(), 3) for name, age in ages.items()}


def shelf_report(shelf: Shelf) -> list[Row]:
    """A row for each client."""
    rows = _rows(shelf)
    # A release that arrives between the reading of a note and of its file looks like damage.
    return _rows(shelf) if any(each["damage"] for row in rows for each in row["newer_runs"]) else rows


def _rows(shelf: Shelf) -> list[Row]:
    found, now = {client: standing(slots) for client, slots in shelf.slots().items()}, datetime.now(UTC)
    return [
        {"client_id": client, "release": release and _row(release, now), "newer_runs": [_row(x, now) for x in newer]}
        for client, (release, newer) in found.items()
    ]


def ages(shelf: Shelf) -> dict[tuple[str, str], float]:
    """In seconds, by client and by what they are counted from."""
    since = {"received": "age_seconds", "confirmed": "confirmed_age_seconds"}
    rows = [row for row in _rows(shelf) if row["release"]]
    return {(str(row["client_id"]), name): row["release"][key] for row in rows for name, key in since.items()}
