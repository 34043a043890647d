"""Tables to Parquet with dlt's `sql_database`: those named, or all. As `merge`, one table's changes to Delta."""

import os
import re
import sys
from pathlib import Path
from urllib.parse import quote

import dlt
import sqlalchemy as sa
from dlt.sources.sql_database import sql_database

backend, *tables = sys.argv[1:]
merges, backend = backend == "merge", backend.replace("merge", "connectorx")
source = os.environ["SOURCE"]
is_url = "://" in source
url = source.replace("mysql:", "mysql+pymysql:") if is_url else f"mssql+pyodbc:///?odbc_connect={quote(source)}"
engine = sa.create_engine(url, max_overflow=-1)
# SQLAlchemy's query for foreign keys fails on Babelfish, and these tables have none.
engine.dialect.get_multi_foreign_keys = lambda *_, **__: []  # type: ignore[method-assign]
options = {}
if backend == "connectorx" and not is_url:
    parts = {name.lower(): value.strip("{}") for name, value in re.findall(r"(\w+)=(\{.*?\}|[^;]*)", source)}
    login, host = f"{quote(parts['uid'])}:{quote(parts['pwd'])}", parts["server"].removeprefix("tcp:").replace(",", ":")
    secure = "" if parts.get("encrypt") == "no" else "?encrypt=true&trust_server_certificate=true"
    options["conn"] = f"mssql://{login}@{host}/{parts['database']}{secure}"

pipeline = dlt.pipeline("benchmark", destination=dlt.destinations.filesystem(Path("lake").resolve().as_uri()))
found = sql_database(engine, table_names=tables or None, backend=backend, backend_kwargs=options)
if merges:
    changes = found.resources[tables[0]].apply_hints(incremental=dlt.sources.incremental("changed", range_start="open"))
    upsert = {"disposition": "merge", "strategy": "upsert"}
    pipeline.run(changes, table_format="delta", primary_key="id", write_disposition=upsert)
else:
    pipeline.run(found, loader_file_format="parquet", write_disposition="replace")
