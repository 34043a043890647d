"""Runs a group with a progress bar or a line for each entity, and cancels it at an interrupt."""

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime
from functools import cached_property
from typing import Any

from lakeferry import Project, Run
from lakeferry.cli.reports import show_run
from lakeferry.cli.terminal import complain, counted
from lakeferry.durable.driver import Driver, Unfinished
from lakeferry.ledger import history, runs
from lakeferry.model import events
from lakeferry.model.status import Status
from lakeferry.runs.finish import cancel_chain

_LOOK_SECONDS = 1


def run_to_end(project: Project, start: Callable[[], Run], as_json: bool) -> int:
    """Returns the exit code."""
    try:
        with project, ExitStack() as shown:
            project.driver = watched = _Watched(project, shown)
            run = start()
            watched.tell_of_ended(run.run_id)
    except Unfinished as error:
        complain(f"Error: {error}")
        return 1
    show_run(run, as_json)
    return int(not run.is_well)


class _Watched(Driver):
    def __init__(self, project: Project, shown: ExitStack) -> None:
        self._project, self._shown = project, shown
        self._is_interrupted = self._is_cancelled = False
        self._told: set[tuple[str, int]] = set()
        self._since: dict[str, datetime] = {}
        self._next_look = time.monotonic() + _LOOK_SECONDS

    def waits_for(self, run_id: str, until: datetime) -> None:
        complain(f"Run {run_id} is silent. Waiting for its lease to end at {until:%H:%M:%S} UTC.")

    def starts(self, run_id: str) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            self._shown.callback(signal.signal, number, signal.signal(number, self._interrupt))

    def _interrupt(self, number: int, _: object) -> None:
        if self._is_interrupted:
            os._exit(128 + number)
        self._is_interrupted = True
        os.write(2, b"\nCancelling. Interrupt again to leave at once.\n")

    def is_running(self, run_id: str) -> None:
        if self._is_interrupted and not self._is_cancelled:
            cancel_chain(self._project.services, run_id)
            self._is_cancelled = True
        if sys.stderr.isatty():
            summaries = [self._project.services.control.read(history.summary, each) for each in self._chain(run_id)]
            summary = next((each for each in summaries if each.run.status in runs.ACTIVE), summaries[-1])
            description = f"{summary.rows:,} rows, {summary.counts[Status.FAILED]} failed"
            counts = {"total": summary.total or None, "completed": summary.done}
            self._bar.update(self._bar.task_ids[0], description=description, run=summary.run.run_id, **counts)
        elif time.monotonic() > self._next_look:
            self.tell_of_ended(run_id)
            self._next_look = time.monotonic() + _LOOK_SECONDS

    def _chain(self, run_id: str) -> list[str]:
        services = self._project.services
        is_chained = any(group.after for group in services.settings.groups.values())
        return [run_id, *(each.run_id for each in (services.control.read(runs.chain, run_id) if is_chained else ()))]

    def tell_of_ended(self, first_run_id: str) -> None:
        """Where neither a bar nor the log shows them. Standard output keeps to the report."""
        for run_id in () if sys.stderr.isatty() or events.logger.level else self._chain(first_run_id):
            since = self._since.get(run_id, datetime(2000, 1, 1))
            for task in self._project.services.control.read(history.ended, run_id, since):
                self._since[run_id] = task.finished_utc or self._since.get(run_id, since)
                if (run_id, task.task_no) not in self._told:
                    self._told.add((run_id, task.task_no))
                    rows = "" if task.rows_copied is None else f", {counted(task.rows_copied, 'row')}"
                    complain(f"{task.label}: {task.status}{rows}")

    @cached_property
    def _bar(self) -> Any:
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

        columns = ("{task.fields[run]}", BarColumn(), MofNCompleteColumn(), "{task.description}", TimeElapsedColumn())
        bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        bar.add_task("starting", total=None, run="")
        return self._shown.enter_context(bar)
