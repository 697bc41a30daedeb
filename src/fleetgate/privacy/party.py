"""A client's side of secure aggregation. It trusts nothing that the server sends."""

import json
import math
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Protocol, get_args

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fleetgate.core.errors import InputError
from fleetgate.privacy import masks
from fleetgate.privacy.masks import SECRET_BYTES, Ring, digest
from fleetgate.privacy.messages import (
    Advert,
    Box,
    Boxes,
    Confirmations,
    Roster,
    Shares,
    Signer,
    Stage,
    Survivors,
    Terms,
)


class Pledge(Protocol):
    """What a client has bound one update to. It outlives the process, or a retry could open a second sum."""

    def check(self, what: str, value: str) -> None:
        """Raises InputError if it is bound to another value."""

    def make(self, what: str, value: str) -> None: ...


class Party:
    """One try at one sum, with keys of its own."""

    def __init__(
        self,
        client: int,
        terms: Terms,
        update: bytes,
        weighted: Callable[[float], Ring],
        signer: Signer,
        pledge: Pledge,
    ) -> None:
        """`update` names the update, and `weighted` gives it times a weight."""
        self._client, self._terms, self._update, self._weighted = client, terms, update, weighted
        self._signer, self._pledge = signer, pledge
        self._box_secret, self._mask_secret, self._seed = (masks.new_secret() for _ in range(3))
        self._due: list[Stage] = list(get_args(Stage))
        self._last: tuple[Stage, bytes, bytes] | None = None

    def answer(self, stage: Stage, prompt: bytes) -> bytes:
        """Each stage once, in order; the last may be repeated. After an InputError it answers nothing more."""
        if self._last and self._last[:2] == (stage, prompt):
            return self._last[2]
        due, self._due = self._due, []
        if due[:1] != [stage]:
            raise InputError(f"it was asked to {stage} out of turn")
        steps = (self._advertise, self._share, self._mask, self._confirm, self._unmask)
        self._last = (stage, prompt, steps[-len(due)](prompt))
        self._due = due[1:]
        return self._last[2]

    def _enough(self, clients: Collection[int], among: Collection[int], what: str) -> None:
        if self._client not in clients or not set(clients) <= set(among):
            raise InputError(f"the {what} leave it out, or include a stranger")
        if len(set(clients)) < self._terms.least:
            raise InputError(f"the {what} are {len(set(clients))}, and a sum needs {self._terms.least}")

    def _advertise(self, _: bytes) -> bytes:
        unsigned = Advert(
            update=self._update,
            box_key=masks.public_key(self._box_secret),
            mask_key=masks.public_key(self._mask_secret),
            seed_digest=digest(self._seed),
            certificate=self._signer.certificate,
            signature=b"",
        )
        signature = self._signer.sign(unsigned.signed(self._client, self._terms))
        self._advert = unsigned.model_copy(update={"signature": signature})
        return self._advert.encode()

    def _share(self, prompt: bytes) -> bytes:
        roster, terms = Roster.decode(prompt), self._terms
        members = self._members = dict(sorted(roster.members.items()))
        self._enough(members, terms.called, "clients of the round")
        if members[self._client].advert != self._advert:
            raise InputError("the server has other keys for it than it made")
        for client, member in members.items():
            member.advert.verify(client, terms, self._signer)  # which covers the config, the round and the model
        weights = [member.weight for member in members.values()]
        if masks.exposes(weights, terms.least) or math.fsum(weights) > 1 + 1e-9:
            raise InputError("the weights would let one client's update be over half of the sum, or sum to over 1")
        if terms.equal_weights and set(weights) != {1 / len(terms.called)}:
            raise InputError("the weights are not equal, which the privacy budget rests on")
        # Of all the updates, since the others can open a sum that holds this one without asking again.
        summands = [(client, member.advert.update.hex(), member.weight) for client, member in members.items()]
        self._summands = digest(terms.context, json.dumps(summands).encode()).hex()
        self._pledge.check("weights", self._summands)

        self._view = roster.view(terms)
        box_keys = {client: member.advert.box_key for client, member in members.items()}
        try:
            self._box_keys = masks.agreed_keys(self._box_secret, box_keys, b"box" + self._view)
        except ValueError:
            raise InputError("another client's key cannot be used") from None
        seed, key = (masks.split(secret, list(members), terms.least) for secret in (self._seed, self._mask_secret))
        boxes = {
            holder: Box(
                sealed=AESGCM(self._box_keys[holder]).encrypt(_nonce(self._client), seed[holder] + key[holder], None),
                seed_share_digest=digest(seed[holder]),
                key_share_digest=digest(key[holder]),
            )
            for holder in members
        }
        return Boxes(boxes=boxes).encode()

    def _mask(self, prompt: bytes) -> bytes:
        boxes = Boxes.decode(prompt).boxes
        self._enough(boxes, self._members, "clients that shared their secrets")
        self._dealers, self._held = sorted(boxes), dict[int, bytes]()
        for dealer, box in boxes.items():
            # One that does not open was sealed for other weights, or by a bad client. Too few are then left, or not.
            with suppress(InvalidTag):
                self._held[dealer] = AESGCM(self._box_keys[dealer]).decrypt(_nonce(dealer), box.sealed, None)
        self._enough(self._held, self._members, "clients that were sent the same keys and weights")
        self._pledge.make("weights", self._summands)

        others = {dealer: self._members[dealer].advert.mask_key for dealer in self._dealers if dealer != self._client}
        try:
            pairwise = masks.pairwise_masks(self._client, self._mask_secret, others, self._view, self._terms.size)
        except ValueError:
            raise InputError("another client's key cannot be used") from None
        masked = (
            self._weighted(self._members[self._client].weight) + masks.mask(self._seed, self._terms.size) + pairwise
        )
        return masked.astype("<u4").tobytes()

    def _confirm(self, prompt: bytes) -> bytes:
        listed = self._listed = Survivors.decode(prompt)
        if listed.dealers != self._dealers:
            raise InputError("the server now names other clients as having shared their secrets")
        self._enough(listed.survivors, self._dealers, "survivors")
        self._pledge.make("survivors", json.dumps(sorted(set(listed.survivors))))
        return self._signer.sign(listed.signed(self._view))

    def _unmask(self, prompt: bytes) -> bytes:
        signatures, survivors = Confirmations.decode(prompt).signatures, set(self._listed.survivors)
        self._enough(signatures, survivors, "clients that confirmed the survivors")
        message = self._listed.signed(self._view)
        for client, signature in signatures.items():
            self._signer.verify(client, self._members[client].advert.certificate, message, signature)
        # Never both of one client's secrets, which together would take off all of its masks.
        shares = {
            dealer: held[:SECRET_BYTES] if dealer in survivors else held[SECRET_BYTES:]
            for dealer, held in self._held.items()
            if len(held) == 2 * SECRET_BYTES
        }
        return Shares(shares=shares).encode()


def _nonce(dealer: int) -> bytes:
    """Two clients share one key, and each seals one box with it."""
    return dealer.to_bytes(12, "big")
