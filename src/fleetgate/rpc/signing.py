"""The signatures of secure aggregation, by the certificates of mutual TLS."""

from functools import lru_cache

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

from fleetgate.core.errors import InputError
from fleetgate.privacy.messages import Signer, Unsigned
from fleetgate.rpc.identity import Credentials, certificates_pem
from fleetgate.rpc.security import Security
from fleetgate.rpc.trust import read_chain, trusted_identity

_PURPOSE = b"Fleetgate secure aggregation\0"  # so that no signature can pass for one of TLS
_ECDSA = ec.ECDSA(hashes.SHA256())
_PSS = padding.PSS(padding.MGF1(hashes.SHA256()), padding.PSS.DIGEST_LENGTH)


def signer(security: Security) -> Signer:
    return _Certified(security) if security.folder else Unsigned()


class _Certified:
    def __init__(self, security: Security) -> None:
        self._security = security

    @property
    def _held(self) -> Credentials:
        held = self._security.credentials()
        assert held
        return held

    @property
    def certificate(self) -> bytes:
        return certificates_pem(self._held.chain)

    def sign(self, message: bytes) -> bytes:
        key = self._held.key
        if isinstance(key, ec.EllipticCurvePrivateKey):
            return key.sign(_PURPOSE + message, _ECDSA)
        if isinstance(key, rsa.RSAPrivateKey):
            return key.sign(_PURPOSE + message, _PSS, hashes.SHA256())
        raise InputError("secure aggregation needs a certificate with an RSA or ECDSA key")

    def verify(self, client: int, certificate: bytes, message: bytes, signature: bytes) -> None:
        try:
            identity = trusted_identity(read_chain(certificate), self._held)
        except ValueError as error:
            raise InputError(f"the certificate of client {client} is not trusted: {error}") from None
        if identity.role != "client" or client not in identity.client_ids:
            raise InputError(f"the certificate that signed for client {client} is for {identity}")
        if not _signed(certificate, message, signature):
            raise InputError(f"client {client} did not sign this: it has another model, config or list of clients")


@lru_cache(8192)  # each client of a site checks the same signatures
def _signed(certificate: bytes, message: bytes, signature: bytes) -> bool:
    key = read_chain(certificate)[0].public_key()
    try:
        if isinstance(key, ec.EllipticCurvePublicKey):
            key.verify(signature, _PURPOSE + message, _ECDSA)
        elif isinstance(key, rsa.RSAPublicKey):
            key.verify(signature, _PURPOSE + message, _PSS, hashes.SHA256())
        else:
            return False
    except InvalidSignature:
        return False
    return True
