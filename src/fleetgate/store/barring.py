"""The clients that an operator has barred from a run. Each decision is a document, so it needs no lease."""

import re
from collections.abc import Collection
from dataclasses import asdict, dataclass

from fleetgate.core.errors import InputError
from fleetgate.store.by_hand import put_decision, signed
from fleetgate.store.interface import RunStore
from fleetgate.store.records import BARRING, built, decode


@dataclass(frozen=True)
class Barring:
    clients: list[int]
    lifted: bool
    rounds_done: int
    reason: str
    by: str | None
    at: str


def barrings(store: RunStore) -> list[Barring]:
    sources = {name: f"{name} of {store.name}" for name in store.documents() if re.fullmatch(BARRING, name)}
    return [built(Barring, decode(store.get_document(name), source), source) for name, source in sources.items()]


def barred(store: RunStore) -> dict[int, Barring]:
    """By client, with the decision that stands."""
    latest = {client: each for each in barrings(store) for client in each.clients}
    return {client: each for client, each in sorted(latest.items()) if not each.lifted}


def bar(store: RunStore, clients: Collection[int], reason: str, *, lift: bool = False, by: str | None = None) -> None:
    """Safe to repeat."""
    listed, before = store.header.config["clients"], barred(store).keys()
    count = len(listed) if isinstance(listed, list) else listed
    if strangers := [client for client in sorted(clients) if not 0 <= client < count]:
        raise InputError(f"the run has clients 0 to {count - 1}, and no client {strangers[0]}")
    if store.status().final:
        raise InputError(f"the run is {store.status().state}, so it has no round left to bar a client from")
    if not lift and len({*before, *clients}) == count:
        raise InputError("that would bar every client; to end the run, stop it")
    details = signed(reason, by)
    if changed := sorted(client for client in clients if (client in before) == lift):
        put_decision(store, "barring", asdict(Barring(changed, lift, store.rounds_done(), *details)))
