"""Reads a connection setting: a URL, libpq's keywords, or a connection string in ODBC or ADO.NET form."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from lakeferry.config import open_source
from lakeferry.model.errors import Refused
from lakeferry.model.redaction import hide, holds_secret

_PAIR = re.compile(
    r"""[\s;]*([^=;]+?)\s*=\s*(?:\{((?:[^}]|\}\})*)\}|"((?:[^"]|"")*)"|'((?:[^']|'')*)'|([^;]*?))\s*(?:;[\s;]*|$)"""
)
_MICROSOFT_DRIVER = re.compile(r"(?i)sql server|msodbcsql")
_SECRET_KEYS = re.compile(r"pwd|password|secret|token|key$")
_AS_ODBC = {
    **dict.fromkeys(["server", "datasource", "address", "addr", "networkaddress"], "Server"),
    **dict.fromkeys(["database", "initialcatalog"], "Database"),
    **dict.fromkeys(["uid", "userid", "user"], "UID"),
    **dict.fromkeys(["pwd", "password"], "PWD"),
    **dict.fromkeys(["trustedconnection", "integratedsecurity"], "Trusted_Connection"),
    **dict.fromkeys(["app", "applicationname"], "APP"),
    **dict.fromkeys(["timeout", "connectiontimeout", "connecttimeout", "logintimeout"], "Timeout"),
    **{
        keyword.lower(): keyword
        for keyword in (
            *("ApplicationIntent", "Authentication", "ConnectRetryCount", "ConnectRetryInterval", "Encrypt"),
            *("HostnameInCertificate", "IpAddressPreference", "KeepAlive", "KeepAliveInterval", "MultiSubnetFailover"),
            *("PacketSize", "ServerCertificate", "ServerSPN", "TrustServerCertificate"),
        )
    },
}
# These steer an ADO.NET client or choose a driver; they mean nothing here.
_IGNORED = {
    *("driver", "persistsecurityinfo", "multipleactiveresultsets", "marsconnection", "commandtimeout"),
    *("pooling", "minpoolsize", "maxpoolsize", "workstationid"),
}
_SWITCHES = {"Encrypt", "TrustServerCertificate", "MultiSubnetFailover", "Trusted_Connection"}
_YES_NO = {"true": "yes", "sspi": "yes", "false": "no"}
_BY_AZURE_IDENTITY = {"activedirectorydefault", "activedirectorymsi", "activedirectorymanagedidentity"}


@dataclass(frozen=True)
class Connection:
    engine: str
    """Its name in the table of engines."""
    address: str = field(repr=False)
    """The file's path, or the string that the driver gets."""
    place: str
    """The database that it leads to, without credentials."""
    setting: str
    uses_token: bool = False
    client_id: str | None = None
    login_seconds: int = 30
    is_file: bool = False

    @property
    def keywords(self) -> dict[str, str]:
        """For PostgreSQL and MySQL, under libpq's names."""
        found: dict[str, str] = json.loads(self.address)
        return found


def parse_connection(text: str, setting: str) -> Connection:
    if text.lower().startswith("sqlite:///") and text[10:] and not holds_secret(text):
        path = str(Path(text[10:]).expanduser().resolve())
        return Connection("sqlite", path, path, setting, is_file=True)
    if found := open_source.from_text(text, setting):
        return _open_source(found, setting)
    pairs = _pairs(text, setting)
    for key, value in pairs.items():
        if _SECRET_KEYS.search(key):
            hide(value)
    is_odbc = "dsn" in pairs or not _MICROSOFT_DRIVER.search(pairs.get("driver", "sql server"))
    place = "/".join(pairs.get(key, "") for key in ("dsn", "server", "servername", "port", "database"))
    if found := open_source.from_pairs(pairs, setting):
        return _open_source(found, setting, place if is_odbc else None)
    return Connection("odbc", text, place, setting) if is_odbc else _sql_server(pairs, setting)


def _open_source(found: open_source.Server, setting: str, place: str | None = None) -> Connection:
    keywords, uses_token = open_source.secured(found, setting)
    seconds = _seconds(keywords.pop("connect_timeout", "30"), setting)
    return Connection(found.engine, json.dumps(keywords), place or found.place, setting, uses_token, None, seconds)


def _seconds(timeout: str, setting: str) -> int:
    if not timeout.isdecimal():
        raise Refused(f"{setting}: the connection timeout must be a whole number of seconds.")
    return int(timeout)


def _pairs(text: str, setting: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    position = 0
    while position < len(text):
        pair = _PAIR.match(text, position)
        if not pair or "://" in pair[1]:
            raise Refused(
                f"{setting} is not a connection: give a sqlite:///, postgresql:// or mysql:// URL, or a string such as "
                "Server=tcp:name.database.windows.net,1433;Database=db. Put a value that holds ';' in braces."
            )
        closer = {2: "}", 3: '"', 4: "'"}.get(pair.lastindex or 0, "")
        pairs[re.sub(r"[\s_]", "", pair[1]).lower()] = pair[pair.lastindex or 0].replace(closer * 2, closer)
        position = pair.end()
    return pairs


def _sql_server(pairs: dict[str, str], setting: str) -> Connection:
    odbc: dict[str, str] = {}
    for number, (key, value) in enumerate(pairs.items(), 1):
        if key in _AS_ODBC:
            keyword = _AS_ODBC[key]
            odbc[keyword] = _YES_NO.get(value.lower(), value) if keyword in _SWITCHES else value
        elif key not in _IGNORED:
            # The keyword is not shown: it may be the tail of a password that holds ';'.
            raise Refused(
                f"{setting}: part {number} of the connection string has a keyword that SQL Server's driver "
                "does not know. Remove it, or put a value that holds ';' in braces."
            )
    if not odbc.get("Server"):
        raise Refused(f"{setting} names no server. Add Server=<host>, or Driver={{...}} for another database.")
    timeout = _seconds(odbc.pop("Timeout", "30"), setting)
    if odbc.get("Trusted_Connection", "").lower() == "no":
        del odbc["Trusted_Connection"]
    method = odbc.pop("Authentication", "").replace(" ", "")
    uses_token = method.lower() in _BY_AZURE_IDENTITY or not (
        method or odbc.keys() & {"UID", "PWD", "Trusted_Connection"}
    )
    client_id = odbc.pop("UID", None) if uses_token else None
    if method and not uses_token:
        odbc["Authentication"] = method
    host = re.sub(r"^tcp:|,\s*1433$", "", odbc["Server"].lower())
    return Connection(
        "sqlserver",
        ";".join(f"{keyword}={_braced(value)}" for keyword, value in odbc.items()),
        f"{host}/{odbc.get('Database', '').lower()}",
        setting,
        uses_token,
        client_id,
        timeout,
    )


def _braced(value: str) -> str:
    return value if re.fullmatch(r"[\w.,:\\-]+", value) else "{" + value.replace("}", "}}") + "}"
