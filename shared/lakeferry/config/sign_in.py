"""Entra sign-in: a managed identity on Azure, a developer's login elsewhere."""

import struct
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from lakeferry.config.connections import Connection
from lakeferry.model.errors import TransientError
from lakeferry.model.redaction import hide

if TYPE_CHECKING:
    from azure.core.credentials import TokenCredential

_SQL_SCOPE = "https://database.windows.net/.default"
_OPEN_SOURCE_SCOPE = "https://ossrdbms-aad.database.windows.net/.default"
_SQL_COPT_SS_ACCESS_TOKEN = 1256


@cache
def credential(client_id: str | None = None) -> "TokenCredential":
    from azure.identity import DefaultAzureCredential

    return DefaultAzureCredential(**({"managed_identity_client_id": client_id} if client_id else {}))


@cache
def _tokens(client_id: str | None, scope: str) -> Callable[[], str]:
    from azure.identity import get_bearer_token_provider

    return get_bearer_token_provider(credential(client_id), scope)


def token_for(connection: Connection) -> str | None:
    """None if it signs in otherwise. A token is renewed before it expires."""
    if not connection.uses_token:
        return None
    from azure.core.exceptions import AzureError

    try:
        token = _tokens(connection.client_id, _SQL_SCOPE if connection.engine == "sqlserver" else _OPEN_SOURCE_SCOPE)()
    except AzureError as error:
        raise TransientError(
            f"{connection.setting} has no password, and no Entra token could be had. Assign a managed identity, "
            f"run 'az login', or add a user and a password. {error}"
        ) from error
    hide(token)
    return token


def sql_login_attributes(connection: Connection) -> dict[int, int | str | bytes]:
    """The ODBC attributes for one login."""
    encoded = (token_for(connection) or "").encode("utf-16-le")
    return {_SQL_COPT_SS_ACCESS_TOKEN: struct.pack("<I", len(encoded)) + encoded} if encoded else {}
