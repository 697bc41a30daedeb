"""The arithmetic of secure aggregation: integers modulo 2^32, masks from a stream cipher, and Shamir's shares."""

import hashlib
import math
import secrets
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import shamirs
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

from fleetgate.core.arrays import Vector

Ring = NDArray[np.uint32]
SECRET_BYTES = 32
PRIME = 2**255 - 19
# An honest sum fills a quarter of the ring, so one that a client has spoilt with random bits shows.
_STEPS = 2**29


def threshold(clients: int) -> int:
    """The fewest that can open a sum: over two thirds."""
    return 2 * clients // 3 + 1


def greatest_weight(clients: int, called: int) -> float:
    """Under this cap on the weights of `clients`, none is over half of a sum, whoever of them drops out."""
    return 1 / (2 + max(clients - threshold(called), 0))


def exposes(weights: Sequence[float], least: int) -> bool:
    """Whether one client would be over half of some sum of `least` of them."""
    *others, heaviest = sorted(weights)
    return heaviest > (1 + 1e-9) * math.fsum(others[: least - 1])


def quantised(weighted: Vector, bound: float) -> Ring:
    """The sum over the clients must stay within the bound, in every coordinate."""
    return np.rint(weighted * (_STEPS / bound)).astype(np.int64).astype(np.uint32)


def dequantised(total: Ring, bound: float) -> Vector | None:
    """None if no honest clients could have made it."""
    values = total.view(np.int32).astype(np.float64) * (bound / _STEPS)
    return values if np.abs(values).max() <= 1.001 * bound else None


def new_secret() -> bytes:
    return secrets.randbelow(PRIME).to_bytes(SECRET_BYTES, "little")


def public_key(secret: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()


def digest(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(len(part).to_bytes(8, "big") + part for part in parts)).digest()


def agreed_keys(secret: bytes, others: Mapping[int, bytes], context: bytes) -> dict[int, bytes]:
    """With each of the others' public keys, by X25519. Raises ValueError for one that is no key."""
    own = X25519PrivateKey.from_private_bytes(secret)
    return {
        other: HKDF(hashes.SHA256(), SECRET_BYTES, None, context).derive(
            own.exchange(X25519PublicKey.from_public_bytes(key))
        )
        for other, key in others.items()
    }


def mask(key: bytes, size: int) -> Ring:
    """AES-256 in counter mode. Each key makes one mask, so the counter may start at 0."""
    return np.frombuffer(Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor().update(bytes(4 * size)), "<u4")


def pairwise_masks(client: int, secret: bytes, others: Mapping[int, bytes], context: bytes, size: int) -> Ring:
    """Of each pair, the client with the lower id adds their mask, and the other takes it away."""
    total = np.zeros(size, np.uint32)
    for other, key in agreed_keys(secret, others, b"mask" + context).items():
        (np.add if client < other else np.subtract)(total, mask(key, size), out=total)
    return total


def split(secret: bytes, holders: Sequence[int], least: int) -> dict[int, bytes]:
    """A share for each holder. Any `least` of them give the secret, and fewer tell nothing of it."""
    shares = shamirs.shares(int.from_bytes(secret, "little"), len(holders), PRIME, least)
    return {holder: share.value.to_bytes(SECRET_BYTES, "little") for holder, share in zip(holders, shares, strict=True)}


def joined(shares: Mapping[int, bytes], holders: Sequence[int]) -> bytes:
    coefficients = _lagrange(tuple(holders.index(holder) + 1 for holder in shares))
    total = sum(c * int.from_bytes(share, "little") for c, share in zip(coefficients, shares.values(), strict=True))
    return (total % PRIME).to_bytes(SECRET_BYTES, "little")


@lru_cache(8)
def _lagrange(points: tuple[int, ...]) -> list[int]:
    """Once for all of a round's secrets. `shamirs.interpolate` takes t^2 inverses for each: minutes, at 160 clients."""
    return [
        math.prod(x for x in points if x != own)
        * pow(math.prod(x - own for x in points if x != own), -1, PRIME)
        % PRIME
        for own in points
    ]
