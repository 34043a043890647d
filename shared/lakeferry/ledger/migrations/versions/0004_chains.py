"""Lets tasks wait for each other and runs start each other, and keeps each entity's health."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from lakeferry.ledger.tables import LongText, Moment

revision = "0004"
down_revision = "0003"


def upgrade(schema: str | None) -> None:
    added: list[tuple[str, sa.Column[Any]]] = [
        ("task", sa.Column("readers", sa.Integer, nullable=False, server_default="1")),
        ("task", sa.Column("label", sa.Unicode(400))),
        ("task", sa.Column("need_no", sa.Integer)),
        ("task", sa.Column("is_blocked", sa.Boolean, nullable=False, server_default="0")),
        ("task", sa.Column("rows_so_far", sa.BigInteger)),
        ("window", sa.Column("zone", sa.Unicode(64))),
        ("run", sa.Column("is_folded", sa.Boolean, nullable=False, server_default="1")),
        ("run", sa.Column("started_by", sa.Unicode(64))),
    ]
    for table, column in added:
        op.add_column(f"lakeferry_{table}", column, schema=schema)
    for name in ("started_by", "is_folded"):
        op.create_index(f"ix_lakeferry_run_{name}", "lakeferry_run", [name], schema=schema)
    op.create_table(
        "lakeferry_need",
        sa.Column("run_id", sa.Unicode(64), nullable=False),
        *(sa.Column(name, sa.Integer, nullable=False, autoincrement=False) for name in ("need_no", "task_no")),
        sa.PrimaryKeyConstraint("run_id", "need_no", "task_no", name="pk_lakeferry_need"),
        schema=schema,
    )
    op.create_table(
        "lakeferry_health",
        sa.Column("health_id", sa.Unicode(32), nullable=False),
        sa.Column("record", LongText),
        sa.Column("seen_utc", Moment),
        sa.PrimaryKeyConstraint("health_id", name="pk_lakeferry_health"),
        schema=schema,
    )
    # Health starts from each group's last whole run.
    run = f"{schema}.lakeferry_run" if schema else "lakeferry_run"
    last = f"SELECT MAX(created_utc) AS since, load_group FROM {run} WHERE serves_slot = 1 AND is_planned = 1"
    op.execute(
        f"UPDATE {run} SET is_folded = 0 WHERE status <> 'Missed' AND run_id IN (SELECT r.run_id FROM {run} r "
        f"LEFT JOIN ({last} GROUP BY load_group) w ON w.load_group = r.load_group "
        "WHERE r.created_utc >= COALESCE(w.since, r.created_utc) OR r.finished_utc IS NULL)"
    )
