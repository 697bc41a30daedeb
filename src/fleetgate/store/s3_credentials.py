"""What requests to S3 are signed with: the keys as given, or the short-lived ones of a role."""

import logging
import re
from xml.etree.ElementTree import ParseError

import urllib3
from minio.credentials.credentials import Credentials
from minio.credentials.providers import (
    AssumeRoleProvider,
    IamAwsProvider,
    Provider,
    StaticProvider,
    WebIdentityProvider,
)

from fleetgate.store.settings import StoreSettings

_SESSION_NAME = "fleetgate"
# At debug level it logs each URL, and a web identity token is part of one.
logging.getLogger("urllib3.connectionpool").setLevel(logging.INFO)


class RoleError(Exception):
    @property
    def busy(self) -> bool:
        return bool(re.search(r"status code (5..|429)", str(self)))


class _Role(Provider):
    """minio's providers fail with general errors, which may quote the token."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider

    def retrieve(self) -> Credentials:
        try:
            return self._provider.retrieve()
        except (ValueError, KeyError, ParseError) as error:
            raise RoleError("no credentials for the role: " + re.sub(r"\?\S*", "", str(error))) from None


def credentials(settings: StoreSettings, http: urllib3.PoolManager) -> Provider:
    """There is no chain of guesses, so a cloud's metadata address is asked only when the user says so."""
    if settings.iam:
        return _Role(IamAwsProvider(http_client=http))
    secrets = settings.secrets
    access_key, secret_key = secrets.s3_access_key or "", secrets.s3_secret_key or ""
    if settings.sts is None:
        return StaticProvider(access_key, secret_key, secrets.s3_session_token)
    url = f"{'https' if settings.sts.tls else 'http'}://{settings.sts.http_host}/"
    if token := secrets.s3_web_identity_token:
        return _Role(
            WebIdentityProvider(
                jwt_provider_func=lambda: {"access_token": token},
                sts_endpoint=url,
                role_arn=settings.role_arn,
                role_session_name=_SESSION_NAME,
                http_client=http,
            )
        )
    return _Role(
        AssumeRoleProvider(
            sts_endpoint=url,
            access_key=access_key,
            secret_key=secret_key,
            region=settings.s3_region or "us-east-1",
            role_arn=settings.role_arn,
            role_session_name=_SESSION_NAME,
            http_client=http,
        )
    )
