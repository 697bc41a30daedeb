"""How many noisy sums a run has opened. Each is written down first, so that one which a crash cut short counts too."""

from fleetgate.store.interface import RunStore
from fleetgate.store.records import LEDGER, decode, encode_checked


def sums_charged(store: RunStore) -> int:
    return int(decode(store.get_document(LEDGER), f"{LEDGER} of {store.name}")["sums"])


def ledger(sums: int) -> bytes:
    return encode_checked({"sums": sums})


def charge(store: RunStore, sums: int = 1) -> None:
    store.put_document(LEDGER, ledger(sums_charged(store) + sums))
