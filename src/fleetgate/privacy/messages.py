"""What clients and server tell each other to open one sum, and what both check.

The protocol is that of Bonawitz and others, "Practical Secure Aggregation for Privacy-Preserving Machine Learning",
with its signatures. The server sends a prompt at each stage, and the clients that are left answer it:

    advertise   (nothing)                     an Advert: fresh public keys, signed
    share       the Roster, with the weights  Boxes: shares of its two secrets, sealed for each other client
    mask        the Boxes that are for it     its weighted update, masked
    confirm     the Survivors                 its signature of all that it was sent
    unmask      the Confirmations             Shares: of each survivor's own mask, and each other's pairwise key
"""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, Protocol, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fleetgate.core.errors import InputError
from fleetgate.privacy.masks import SECRET_BYTES, agreed_keys, digest, threshold

BUDGET_SPENT = "its budget of privacy is spent"  # a refusal that the server acts on
Stage = Literal["advertise", "share", "mask", "confirm", "unmask"]
Key = Annotated[bytes, Field(min_length=SECRET_BYTES, max_length=SECRET_BYTES)]
_TRIAL_SECRET = bytes(range(SECRET_BYTES))


class Terms(NamedTuple):
    """What each side knows of a round without the other's word."""

    context: bytes  # a digest of the run, its config, the round and the model
    called: Sequence[int]
    size: int  # of an update
    equal_weights: bool = False

    @property
    def least(self) -> int:
        return threshold(len(self.called))


class Signer(Protocol):
    @property
    def certificate(self) -> bytes: ...

    def sign(self, message: bytes) -> bytes: ...

    def verify(self, client: int, certificate: bytes, message: bytes, signature: bytes) -> None:
        """Raises InputError."""


class Unsigned:
    """Without certificates a signature proves nothing of its author. It still shows that all saw the same."""

    certificate = b""

    def sign(self, message: bytes) -> bytes:
        return digest(message)

    def verify(self, client: int, certificate: bytes, message: bytes, signature: bytes) -> None:
        if signature != digest(message):
            raise InputError(f"client {client} signed something else")


class Message(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, ser_json_bytes="base64", val_json_bytes="base64"
    )

    def encode(self) -> bytes:
        return self.model_dump_json().encode()

    @classmethod
    def decode(cls, data: bytes) -> Self:
        try:
            return cls.model_validate_json(data)
        except ValidationError:
            raise InputError(f"the message is no {cls.__name__}") from None


class Advert(Message):
    update: Key  # names the update, and tells nothing of it
    box_key: Key
    mask_key: Key
    seed_digest: Key  # of the seed of its own mask
    certificate: bytes = Field(max_length=8192)
    signature: bytes = Field(max_length=1024)

    def signed(self, client: int, terms: Terms) -> bytes:
        return digest(b"advert %d" % client, terms.context, self.update, self.box_key, self.mask_key, self.seed_digest)

    def verify(self, client: int, terms: Terms, signer: Signer) -> None:
        signer.verify(client, self.certificate, self.signed(client, terms), self.signature)

    def check_keys(self) -> None:
        """Or every other client would fail on them."""
        try:
            agreed_keys(_TRIAL_SECRET, {0: self.box_key, 1: self.mask_key}, b"")
        except ValueError:
            raise InputError("its keys cannot be used") from None


class Member(Message):
    advert: Advert
    weight: float = Field(ge=0, le=1)


class Roster(Message):
    members: dict[int, Member]

    def view(self, terms: Terms) -> bytes:
        """Every key and signature of the later stages depends on it."""
        return digest(terms.context, self.encode())


class Box(Message):
    sealed: bytes = Field(max_length=128)
    # So that the server can tell a share that its holder has changed.
    seed_share_digest: Key
    key_share_digest: Key


class Boxes(Message):
    boxes: dict[int, Box]  # by holder as they are sent, and by dealer as they are delivered


class Survivors(Message):
    dealers: list[int]  # those who shared their secrets
    survivors: list[int]  # those of them whose masked updates arrived

    def signed(self, view: bytes) -> bytes:
        return digest(b"survivors", view, self.encode())


class Confirmations(Message):
    signatures: dict[int, bytes]


class Shares(Message):
    shares: dict[int, Key]  # by dealer
