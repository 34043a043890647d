"""The many forms of a PostgreSQL or MySQL connection, brought to one: libpq's keywords."""

import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from lakeferry.model.errors import Refused
from lakeferry.model.redaction import hide

_URL = re.compile(r"(?is)(?P<jdbc>jdbc:)?(?P<scheme>postgres(?:ql)?|mysql|mariadb)(?:\+\w+)?://(?P<rest>.*)")
_LIBPQ = re.compile(r"(?:\s*\w+\s*=\s*(?:'(?:[^'\\]|\\.)*'|(?![^\s=]*;[\w ]+=)[^\s']\S*)(?:\s+|$))+")
_TWO_WITH_NO_SEMICOLON = re.compile(r"\s*\w+\s*=\s*[^\s;'\"{]+\s+\w+\s*=")
_LIBPQ_ONLY = re.compile(r"(^|\s)(host|hostaddr|dbname|service)\s*=")
_ON_AZURE = re.compile(
    r"(?i)\.(postgres|mysql|mariadb)\.(database|cosmos)\.(azure\.com|chinacloudapi\.cn|usgovcloudapi\.net)\.?$"
)
_PORTS = {"postgres": "5432", "mysql": "3306"}
_NAMES = {
    name: keyword
    for keyword, names in {
        "host": "host hostname server servername datasource",
        "port": "port",
        "dbname": "dbname database db initialcatalog",
        "user": "user uid userid username",
        "password": "password pwd",
        "connect_timeout": "connecttimeout connectiontimeout timeout",
        "sslmode": "sslmode",
        "sslrootcert": "sslrootcert sslca rootcertificate cacertificatefile",
        "sslcert": "sslcert sslcertificate",
        "sslkey": "sslkey",
        "socket": "socket unixsocket",
        "session": "connsettings initstmt initcommand",
        "authentication": "authentication",
    }.items()
    for name in names.split()
}
_MODES = {
    name: mode
    for mode, names in {
        "disable": "disable disabled none",
        "allow": "allow",
        "prefer": "prefer preferred",
        "require": "require required",
        "verify-ca": "verifyca",
        "verify-full": "verifyfull verifyidentity",
    }.items()
    for name in names.split()
}
# Each of these, when it is on, asks for at least that mode. One that only turns TLS on asks for "require".
_SWITCHES = {
    **dict.fromkeys(("sslverifycert", "verifyservercertificate"), "verify-ca"),
    **dict.fromkeys(("sslverify", "sslverifyidentity", "sslcheckhostname", "sslaccept", "tls"), "verify-full"),
}
_OF_TLS = re.compile(r"(use|require|force|enable)?(ssl|tls|encrypt)(mod\w*|enforce|enabled?)?")
_OFF = re.compile(r"(?i)0|false|no|off|none|disabled?|allow|prefer(red)?|optional|")
_HOST_AND_PORT = re.compile(r"(?P<host>[^:/]+|\[.*\]):(?P<port>\d+)")
_UNVERIFIED = ("skip-verify", "accept_invalid_certs")


class Server(NamedTuple):
    engine: str
    keywords: dict[str, str]

    @property
    def place(self) -> str:
        given = self.keywords
        host = given.get("host") or given.get("hostaddr") or given.get("service") or given.get("socket") or "localhost"
        database = given.get("dbname") or (given.get("user", "") if self.engine == "postgres" else "")
        return f"{host.lower()}:{given.get('port') or _PORTS[self.engine]}/{database}"


def from_text(text: str, setting: str) -> Server | None:
    """From a URL or libpq's keywords. None for any other form."""
    url = _URL.fullmatch(text)
    if not url:
        is_libpq = (_LIBPQ.fullmatch(text) or _TWO_WITH_NO_SEMICOLON.match(text)) and _LIBPQ_ONLY.search(text)
        return Server("postgres", _as_libpq_reads(text, setting)) if is_libpq else None
    engine = "postgres" if url["scheme"].lower().startswith("postgres") else "mysql"
    if engine == "postgres" and not url["jdbc"]:
        return Server(engine, _as_libpq_reads(f"postgresql://{url['rest']}", setting))
    try:
        parts = urlsplit(f"//{url['rest']}", allow_fragments=False)
        given = {"host": parts.hostname, "port": parts.port, "user": parts.username, "password": parts.password}
    except ValueError:
        raise _unreadable(setting) from None
    pairs = {key: unquote(str(value)) for key, value in (given | {"dbname": parts.path[1:]}).items() if value}
    for key, _, value in (each.partition("=") for each in parts.query.split("&") if each):
        pairs[re.sub(r"[-_]", "", key).lower()] = unquote(value)
    if url["jdbc"]:
        pairs.pop("connecttimeout", None)  # Not always in seconds.
    return Server(engine, _renamed(pairs))


def from_pairs(pairs: dict[str, str], setting: str) -> Server | None:
    """From an ODBC or ADO.NET string, if its driver, its host or its port tells of one of the two."""
    keywords = _renamed(pairs)
    on_azure = _ON_AZURE.search(keywords.get("host", ""))
    by_port = {port: engine for engine, port in _PORTS.items()}.get(keywords.get("port", ""))
    clue = pairs.get("driver") or (on_azure and on_azure[1]) or by_port or ("postgres" if "host" in pairs else "")
    if "dsn" in pairs:
        return None
    if re.search(r"(?i)postgres|psqlodbc", clue):
        return Server("postgres", keywords | _as_libpq_reads(pairs.get("pqopt", ""), setting))
    return Server("mysql", keywords) if re.search(r"(?i)mysql|mariadb|m[ay]odbc", clue) else None


def _renamed(pairs: dict[str, str]) -> dict[str, str]:
    """The other keywords steer a client that is not used here."""
    keywords = {_NAMES[key]: value for key, value in pairs.items() if key in _NAMES and value}
    asked = [
        _mode_asked(key, value)
        for key, value in pairs.items()
        if (key in _SWITCHES or _OF_TLS.fullmatch(key)) and key not in _NAMES and not _OFF.fullmatch(value)
    ]
    hosts = [_HOST_AND_PORT.fullmatch(each.strip()) for each in keywords.get("host", "").split(",")]
    if all(hosts):
        keywords |= {name: ",".join(each[name].strip("[]") for each in hosts if each) for name in ("host", "port")}
    return {"sslmode": max(asked, key=list(_MODES.values()).index)} | keywords if asked else keywords


def _mode_asked(key: str, value: str) -> str:
    if value.startswith("{"):  # Node's drivers take an object, and verify unless it says not to.
        return "require" if "false" in value else "verify-full"
    usual = "require" if value in _UNVERIFIED else _SWITCHES.get(key, "require")
    return _MODES.get(value.replace("-", "").lower(), usual)


def _as_libpq_reads(text: str, setting: str) -> dict[str, str]:
    from psycopg import ProgrammingError
    from psycopg.conninfo import conninfo_to_dict

    method = re.search(r"(?:(?<=[?&\s])|^)authentication=(\w+)&?", text)
    try:
        read = conninfo_to_dict(text.replace(method[0], "").rstrip("?&") if method else text)
    except ProgrammingError as error:
        # libpq's own message may repeat the password. What follows a URL's path is no part of that.
        key = re.search(r'query parameter: "(\w+)"', str(error))
        if key and re.search(rf"@[^@?]*/[^@]*[?&]{key[1]}=[^@]*$", text):
            raise Refused(f"{setting} has '{key[1]}', which is no keyword of libpq. TLS is set by sslmode.") from None
        raise _unreadable(setting) from None
    if "@" in str(read.get("host", ""))[1:] or not re.fullmatch(r"[\d,]*", str(read.get("port", ""))):
        raise _unreadable(setting)
    return {key: str(value) for key, value in read.items()} | ({"authentication": method[1]} if method else {})


def _unreadable(setting: str) -> Refused:
    return Refused(
        f"{setting} cannot be read. Check its keywords and its port. In a URL, percent-encode any of @ / ? % and "
        "space in the user or the password; among libpq's keywords, put a value with a space in single quotes."
    )


def secured(server: Server, setting: str) -> tuple[dict[str, str], bool]:
    """The keywords with their TLS mode settled, and whether to sign in with an Entra token."""
    keywords = dict(server.keywords)
    for name in ("password", "sslpassword"):
        hide(keywords.get(name, ""))
    if not re.fullmatch(r"[\d,]*" if server.engine == "postgres" else r"\d*", keywords.get("port", "")):
        raise _unreadable(setting)
    # It may be the rest of a malformed string, which must go to no resolver and into no message.
    if re.search(r"=|^[^/]*[^\s,]\s+[^\s,]", keywords.get("host", "")):
        raise _unreadable(setting)
    on_azure = any(_ON_AZURE.search(host) for host in keywords.get("host", "").split(","))
    asks_for_token = keywords.pop("authentication", "").replace(" ", "").lower().startswith("activedirectory")
    uses_token = asks_for_token or (on_azure and not keywords.keys() & {"password", "passfile"})
    if uses_token and "user" not in keywords:
        raise Refused(f"{setting} names no user. Give the name under which the database knows the identity.")
    given = re.sub(r"^.*\.|[-_ ]", "", keywords.get("sslmode", "")).lower()
    if given and given not in _MODES:
        raise Refused(f"{setting}: sslmode must be one of {', '.join(dict.fromkeys(_MODES.values()))}.")
    mode = _MODES.get(given)
    # The portal's strings ask for TLS, but not for proof of whom it is with.
    if (on_azure or uses_token) and mode not in ("disable", "verify-ca"):
        mode = "verify-full"
    if uses_token and mode == "disable":
        raise Refused(f"{setting} would send an Entra token without TLS. Remove its sslmode, or add a password.")
    return keywords | ({"sslmode": mode} if mode else {}), uses_token
