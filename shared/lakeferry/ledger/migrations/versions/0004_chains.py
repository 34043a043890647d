"""Lets a task hold several connections."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade(schema: str | None) -> None:
    added: list[tuple[str, sa.Column[Any]]] = [
        ("task", sa.Column("readers", sa.Integer, nullable=False, server_default="1")),
    ]
    for table, column in added:
        op.add_column(f"lakeferry_{table}", column, schema=schema)
