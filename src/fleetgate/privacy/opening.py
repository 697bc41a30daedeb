"""The server's side of secure aggregation: from the clients' masked updates to their sum, and to nothing else."""

import logging
from collections.abc import Callable, Mapping
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np

from fleetgate.core.errors import InputError, RunFailedError
from fleetgate.privacy import masks
from fleetgate.privacy.masks import Ring, digest
from fleetgate.privacy.messages import (
    Advert,
    Boxes,
    Confirmations,
    Member,
    Roster,
    Shares,
    Signer,
    Stage,
    Survivors,
    Terms,
)

T = TypeVar("T")
# Sends each client its prompt. Returns the answers of those who gave one: bytes, or the reason for a refusal.
Ask = Callable[[Stage, Mapping[int, bytes]], Mapping[int, bytes | str]]
log = logging.getLogger(__name__)


class NotOpenedError(RunFailedError):
    """This try has failed. Another may not, with fresh keys and without the clients at fault."""

    def __init__(self, why: str, at_fault: frozenset[int] = frozenset()) -> None:
        super().__init__(why)
        self.at_fault = at_fault


class Opened(NamedTuple):
    total: Ring
    survivors: list[int]  # whose updates it holds


def open_sum(weights: Mapping[int, float], terms: Terms, ask: Ask, signer: Signer) -> Opened:
    def gather(stage: Stage, prompts: Mapping[int, bytes], read: Callable[[int, bytes], T]) -> dict[int, T]:
        """A client whose answer is unfit is as one that has dropped out."""
        fit, reasons = {}, []
        for client, answer in sorted(ask(stage, prompts).items()):
            try:
                if isinstance(answer, str):
                    raise InputError(answer)
                fit[client] = read(client, answer)
            except InputError as error:
                reasons.append(f"client {client}: {error}")
                log.warning("going on without it, at the stage %s: %s", stage, error, extra={"client_id": client})
        if len(fit) < terms.least:
            why = f"{len(fit)} clients took part in the stage {stage}, and a masked sum needs {terms.least}"
            raise NotOpenedError("; ".join([why, *reasons[:3]]))
        return fit

    def read_advert(client: int, answer: bytes) -> Member:
        advert = Advert.decode(answer)
        advert.verify(client, terms, signer)
        advert.check_keys()
        return Member(advert=advert, weight=weights[client])

    members = gather("advertise", dict.fromkeys(weights, b""), read_advert)
    roster = Roster(members=members)
    view = roster.view(terms)

    def read_boxes(client: int, answer: bytes) -> Boxes:
        if (sent := Boxes.decode(answer)).boxes.keys() != members.keys():
            raise InputError("its shares are not one for each client")
        return sent

    dealt = gather("share", dict.fromkeys(members, roster.encode()), read_boxes)

    def read_masked(client: int, answer: bytes) -> Ring:
        if len(answer) != 4 * terms.size:
            raise InputError(f"its masked update has {len(answer):,} bytes, not {4 * terms.size:,}")
        return np.frombuffer(answer, "<u4")

    deliveries = {holder: Boxes(boxes={each: dealt[each].boxes[holder] for each in dealt}).encode() for holder in dealt}
    masked = gather("mask", deliveries, read_masked)
    listed = Survivors(dealers=list(dealt), survivors=list(masked))

    def read_signature(client: int, answer: bytes) -> bytes:
        signer.verify(client, members[client].advert.certificate, listed.signed(view), answer)
        return answer

    signatures = gather("confirm", dict.fromkeys(masked, listed.encode()), read_signature)
    prompts = dict.fromkeys(signatures, Confirmations(signatures=signatures).encode())
    revealed = gather("unmask", prompts, lambda _, answer: Shares.decode(answer).shares)

    secrets = {dealer: _secret(dealer, dealer in masked, dealt[dealer], revealed, roster, terms) for dealer in dealt}
    if at_fault := frozenset(dealer for dealer, secret in secrets.items() if not secret):
        who = ", ".join(map(str, sorted(at_fault)))
        # If they are many, it is the holders who failed.
        blamed = at_fault if len(dealt) - len(at_fault) >= terms.least else frozenset()
        raise NotOpenedError(f"the shares that client {who} dealt do not give its secret", blamed)
    total, keys = np.zeros(terms.size, np.uint32), {client: members[client].advert.mask_key for client in masked}
    for dealer, secret in secrets.items():
        if dealer in masked:
            total += masked[dealer] - masks.mask(secret, terms.size)
        else:  # the masks that it would have added cancel those that the survivors did
            total += masks.pairwise_masks(dealer, secret, keys, view, terms.size)
    return Opened(total, list(masked))


def _secret(
    dealer: int, survived: bool, dealt: Boxes, revealed: Mapping[int, Mapping[int, bytes]], roster: Roster, terms: Terms
) -> bytes:
    """The seed of a survivor's own mask, or another's key. Empty if the shares do not give what it advertised."""
    due = {holder: box.seed_share_digest if survived else box.key_share_digest for holder, box in dealt.boxes.items()}
    held = ((holder, own[dealer]) for holder, own in revealed.items() if dealer in own)
    shares = dict(islice(((holder, share) for holder, share in held if digest(share) == due[holder]), terms.least))
    secret, advert = masks.joined(shares, list(roster.members)), roster.members[dealer].advert
    matches = digest(secret) == advert.seed_digest if survived else masks.public_key(secret) == advert.mask_key
    return secret if matches else b""
