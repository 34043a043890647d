"""What a `Project` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, get_args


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
        return {name: _plain(each) for name, each in vars(self).items()}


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


State = Literal["failed", "shrunk", "changed", "late", "blocked", "never loaded", "healthy"]
STATES: tuple[State, ...] = get_args(State)
"""The most pressing first."""


@dataclass(frozen=True)
class Condition:
    state: State
    cause: str = ""
    next_step: str = ""
    run_id: str | None = None
    """The run that tells more."""
    needs_person: bool = True

    @property
    def can_be_acknowledged(self) -> bool:
        return self.state in ("shrunk", "changed")


@dataclass(frozen=True, kw_only=True)
class Standing:
    group: int
    conditions: Sequence[Condition]
    """The most pressing first. A healthy one has just the one."""
    last_success: datetime | None

    @property
    def condition(self) -> Condition:
        return self.conditions[0]

    @property
    def state(self) -> State:
        return self.condition.state

    def as_json(self) -> dict[str, Any]:
        own = {name: _plain(each) for name, each in vars(self).items() if name != "conditions"}
        return own | vars(self.condition) | {"also": list(map(vars, self.conditions[1:]))}


@dataclass(frozen=True, kw_only=True)
class EntityHealth(Standing):
    id: str
    entity: str
    entity_id: int
    source_system: str
    rows: int | None
    """Of its last load."""
    is_loading: bool


@dataclass(frozen=True, kw_only=True)
class GroupHealth(Standing):
    entities: int
    last_run_id: str | None
    has_own_problem: bool
    """Its condition is not just that of its entities."""


@dataclass(frozen=True)
class Health:
    groups: list[GroupHealth]
    entities: list[EntityHealth]
    """The most pressing first."""

    @property
    def needs_person(self) -> bool:
        return any(each.condition.needs_person for each in self.groups)

    def as_json(self) -> dict[str, Any]:
        listed: dict[str, Sequence[Standing]] = {"groups": self.groups, "entities": self.entities}
        return {"needs_person": self.needs_person} | {
            name: [each.as_json() for each in some] for name, some in listed.items()
        }


@dataclass(frozen=True)
class Effect:
    """What a run would do for one entity and slot."""

    entity: str
    text: str
    loads: bool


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


def _plain(value: object) -> object:
    return f"{value.isoformat()}Z" if isinstance(value, datetime) else value
