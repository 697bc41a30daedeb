"""Recording what a person decided. Each decision is a document of its own, so two cannot overwrite each other."""

import getpass
import uuid
from contextlib import suppress
from datetime import UTC, datetime

from fleetgate.core.errors import InputError
from fleetgate.store.interface import RunStore
from fleetgate.store.records import Row, encode_checked

MAX_REASON = 1000


def signed(reason: str, by: str | None = None) -> tuple[str, str | None, str]:
    """Why, who and when. `by` is this process's user, unless it is given."""
    if not 0 < len(reason.strip()) <= MAX_REASON:
        raise InputError(f"give --reason in 1 to {MAX_REASON:,} characters; it is recorded with the decision")
    with suppress(KeyError, OSError):  # a container's user may have no name
        by = by or getpass.getuser()
    return reason.strip(), by, datetime.now(UTC).isoformat(timespec="seconds")


def put_decision(store: RunStore, kind: str, decision: Row) -> None:
    """Their names sort in the order in which they were made."""
    earlier = sum(name.startswith(f"{kind}-") for name in store.documents())
    store.put_document(f"{kind}-{earlier:06d}-{uuid.uuid4().hex[:8]}.json", encode_checked(decision, indent=1))
