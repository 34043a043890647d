"""Lets tasks wait for each other and runs start each other, and a task hold several connections."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade(schema: str | None) -> None:
    added: list[tuple[str, sa.Column[Any]]] = [
        ("task", sa.Column("readers", sa.Integer, nullable=False, server_default="1")),
        ("task", sa.Column("label", sa.Unicode(400))),
        ("task", sa.Column("need_no", sa.Integer)),
        ("task", sa.Column("is_blocked", sa.Boolean, nullable=False, server_default="0")),
        ("run", sa.Column("started_by", sa.Unicode(64))),
    ]
    for table, column in added:
        op.add_column(f"lakeferry_{table}", column, schema=schema)
    op.create_index("ix_lakeferry_run_started_by", "lakeferry_run", ["started_by"], schema=schema)
    op.create_table(
        "lakeferry_need",
        sa.Column("run_id", sa.Unicode(64), nullable=False),
        *(sa.Column(name, sa.Integer, nullable=False, autoincrement=False) for name in ("need_no", "task_no")),
        sa.PrimaryKeyConstraint("run_id", "need_no", "task_no", name="pk_lakeferry_need"),
        schema=schema,
    )
