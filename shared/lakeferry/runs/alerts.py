"""Tells the webhook what needs a person."""

import logging
from datetime import datetime
from typing import Any

from lakeferry.config.settings import Settings
from lakeferry.ledger.history import Report
from lakeferry.model import events
from lakeferry.model.clock import iso
from lakeferry.model.status import Status

_SECONDS = 10
_MOST_FINDINGS = 50


def report_run(settings: Settings, report: Report) -> None:
    run = report.run
    findings = [{"entity": None, "kind": "failed", "text": run.error}] if run.error else []
    for task in report.entities:
        if task.status == Status.FAILED:
            findings.append({"entity": task.label, "kind": "failed", "text": task.error})
        findings += [{"entity": task.label, **note} for note in task.notes or () if note["kind"] != "advice"]
    if not findings and settings.webhook_on != "always":
        return
    shown = sorted(findings, key=lambda finding: finding["kind"] != "failed")[:_MOST_FINDINGS]
    lines = [f"{finding['entity'] or 'Run'}: {finding['text'][:300]}" for finding in shown]
    headline = (
        f"lakeferry group {run.load_group}, run {run.run_id}: {run.status}, {len(findings) or 'nothing'} to look at."
    )
    _post(
        settings,
        [headline, *lines],
        {"event": "run", "run_id": run.run_id, "group": run.load_group, "status": run.status}
        | {"finding_count": len(findings), "findings": shown},
    )


def report_overdue(settings: Settings, group: int, slot: datetime) -> None:
    events.emit("group_overdue", logging.ERROR, group=group, slot=iso(slot))
    headline = f"lakeferry group {group} is overdue: its run for {slot:%Y-%m-%d %H:%M} UTC has not started."
    _post(settings, [headline], {"event": "overdue", "group": group, "slot": iso(slot)})


def _post(settings: Settings, lines: list[str], fields: dict[str, Any]) -> None:
    if not settings.webhook:
        return
    import requests

    # Chat services read these three in `text` as markup.
    text = "\n".join(lines).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    try:
        with requests.post(settings.webhook, json={"text": text, **fields}, timeout=_SECONDS, stream=True) as response:
            response.raise_for_status()
    except (requests.RequestException, ValueError) as error:
        # The error's own text repeats the address, which is a secret.
        status = getattr(getattr(error, "response", None), "status_code", None)
        events.emit("webhook_failed", logging.WARNING, error=type(error).__name__, status=status)
