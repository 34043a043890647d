"""What the targets in the lake share."""

import hashlib
import re
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

from lakeferry.model.entity import CONTAINER, Entity
from lakeferry.model.table import Table
from lakeferry.targets.base import Target

# A file system takes 255 bytes in one step of a path.
LONGEST_STEP, KEPT = 255, 100


class LakeTarget(Target):
    uses_lake = keeps_slots = True

    @staticmethod
    def problems(entity: Entity) -> list[str]:
        rule = "is not a container name: use 3 to 63 lower-case letters, digits and single hyphens"
        return (
            []
            if CONTAINER.fullmatch(entity.target_container)
            else [f"target_container '{entity.target_container}' {rule}"]
        )

    @staticmethod
    def destination(row: Mapping[str, Any]) -> str:
        return f"{row['target_container']}/" + (row["target_folder"] or "").replace("\\", "/").strip("/")

    @staticmethod
    @abstractmethod
    def propose(system: str, table: Table, taken: set[str]) -> dict[str, Any]:
        """For `discover`: the cells that give a table a place of its own, which is added to those `taken`."""

    def place(self) -> str:
        return f"{self.entity.target_container}/{self.entity.target_folder}/".replace("//", "/").casefold()

    def basis(self) -> dict[str, str | None]:
        return {"lake": self.around.lake_name}


def marked(start: str, whole: str) -> str:
    """The start of a name, told apart from others that start so."""
    return f"{re.sub('%.?$', '', start)}-{hashlib.sha256(whole.encode()).hexdigest()[:8]}"


def unique_step(folder: str, step: str, whole: str, taken: set[str]) -> str:
    # Letter case does not tell paths apart.
    if f"{folder}/{step}".casefold() in taken or len(step.encode()) > LONGEST_STEP:
        step = marked(step.encode()[:KEPT].decode(errors="ignore"), whole)
    taken.add(f"{folder}/{step}".casefold())
    return step
