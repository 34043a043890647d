"""What a `Project` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal


@dataclass(frozen=True)
class EntityResult:
    entity: str
    entity_id: int
    source_system: str
    status: str
    rows: int | None
    files: list[str]
    """Relative to the lake."""
    error: str | None
    warnings: list[str]
    label: str
    """As a command takes it: with its connection, where another has a table of that name."""


@dataclass(frozen=True)
class Run:
    run_id: str
    status: str
    entities: list[EntityResult]
    error: str | None
    """What went wrong outside any one entity."""
    followers: Sequence["Run"] = ()
    """The runs of the groups that come after this one."""

    @property
    def is_well(self) -> bool:
        """It has succeeded, and so have the runs that it started."""
        return all(each.status == "Succeeded" for each in (self, *self.followers))

    def as_json(self) -> dict[str, Any]:
        own = {"run_id": self.run_id, "status": self.status, "entities": [vars(each) for each in self.entities]}
        return (
            own
            | ({"error": self.error} if self.error else {})
            | ({"followers": [each.as_json() for each in self.followers]} if self.followers else {})
        )


@dataclass(frozen=True)
class RunSummary:
    run_id: str
    group: int
    origin: str
    status: str
    slot: datetime
    started: datetime | None
    finished: datetime | None
    entities: dict[str, int]
    """How many have each status."""
    rows: int
    error: str | None

    def as_json(self) -> dict[str, Any]:
        return {
            name: f"{each.isoformat()}Z" if isinstance(each, datetime) else each for name, each in vars(self).items()
        }


@dataclass(frozen=True)
class Finding:
    entity: str
    entity_id: int | None
    """None for what is wrong with a group."""
    problems: list[str]
    notes: list[str]


@dataclass(frozen=True)
class Verdict:
    entity: str
    status: Literal["Verified", "Moved on", "Differs", "Failed"]
    lines: list[str]
    rows: int | None = None
    is_proven: bool = False


@dataclass(frozen=True)
class Position:
    """Where an incremental entity stands."""

    entity: str
    checkpoint: str | None
    effect: str
    """What the next run skips and reads."""


@dataclass(frozen=True)
class Upgrade:
    found: str | None
    """None if the database had no ledger."""
    version: str
