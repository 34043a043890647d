"""Copies SQL tables to Delta, Parquet or SQL, as a control table says. `Project` is the way in."""

import logging
from typing import TYPE_CHECKING

from lakeferry.model.errors import GroupBusy, LakeferryError, NotFound, Refused, TransientError
from lakeferry.results import (
    Condition,
    Effect,
    EntityHealth,
    EntityResult,
    Finding,
    GroupHealth,
    Health,
    Position,
    Run,
    RunSummary,
    Upgrade,
    Verdict,
)

if TYPE_CHECKING:
    from lakeferry.project import Project

__all__ = [
    "Condition",
    "Effect",
    "EntityHealth",
    "EntityResult",
    "Finding",
    "GroupBusy",
    "GroupHealth",
    "Health",
    "LakeferryError",
    "NotFound",
    "Position",
    "Project",
    "Refused",
    "Run",
    "RunSummary",
    "TransientError",
    "Upgrade",
    "Verdict",
]

# Without a handler, Python would print the warnings.
for _name in ("lakeferry", "azure"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


def __getattr__(name: str) -> object:
    """`Project` is imported on first use, so that the command's --help is quick."""
    if name != "Project":
        raise AttributeError(name)
    from lakeferry.project import Project

    return Project
