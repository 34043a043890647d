"""Schedules in a time zone."""

from datetime import date, datetime, timedelta
from itertools import pairwise

import pytest

from lakeferry.config.settings import parse_schedule
from support.tables import small_table

CHANGES = {
    "Europe/Berlin": ["2026-03-29", "2026-10-25"],
    "America/Santiago": ["2026-04-04", "2026-09-06"],
    "Australia/Lord_Howe": ["2026-04-05", "2026-10-04"],
    "America/Nuuk": ["2026-03-28", "2026-10-24"],
}


@pytest.mark.parametrize("zone", CHANGES)
@pytest.mark.parametrize(
    "expression", [None, "0 0 2 * * *", "0 30 2 * * *", "0 30 23 * * *", "0 15 1-3 * * *", "0 */20 * * * *"]
)
def test_windows_join_and_a_daily_group_fires_once(zone, expression, set_time):
    set_time("2026-01-01")
    schedule = parse_schedule(1, expression, zone)
    for day in map(date.fromisoformat, CHANGES[zone]):
        days = [day + timedelta(n) for n in range(-2, 3)]
        slots = [slot for each in days for slot in schedule.slots_on(each)]
        assert schedule.sub_daily or list(map(schedule.day_of, slots)) == days
        for slot, following in pairwise(slots):
            assert (schedule.after(slot), schedule.latest(following - timedelta(seconds=1))) == (following, slot)
            assert schedule.window(slot).end == schedule.window(following).start
            assert schedule.local_bound(slot) <= schedule.local_bound(following)
            assert not expression or schedule.in_utc().latest(slot) == slot


def test_two_in_berlin():
    schedule = parse_schedule(1, "0 0 2 * * *", "Europe/Berlin")
    hours = {"2026-03-28": 1, "2026-03-29": 1, "2026-03-30": 0, "2026-10-25": 0, "2026-10-26": 1}
    assert {day: schedule.slots_on(date.fromisoformat(day))[0].hour for day in hours} == hours


def test_an_hour_that_comes_twice_has_two_folders_and_loses_no_row(ferry, sqlite, set_time):
    sqlite.run("CREATE TABLE t (id INTEGER PRIMARY KEY, at DATETIME)")
    ferry.set(groups__1__schedule="0 */30 * * * *", groups__1__time_zone="Europe/Berlin")
    ferry.add(sqlite, "t", filter_clause="at >= @local_window_start AND at < @local_window_end", options={"overlap": 0})
    for number, shown in enumerate(["01:45", "02:15", "02:45", "02:15", "02:45", "03:15"]):
        sqlite.insert("t", [(number, f"2026-10-25 {shown}:00")])
        set_time(str(datetime(2026, 10, 25) + number * timedelta(minutes=30))), ferry.load()
    assert [path.split("/")[-2] for path in ferry.files()] == ["0200-2", "0200", "0230-2", "0230", "0300", "0330"]
    assert ferry.query(ferry.files(), "SELECT id FROM f ORDER BY 1") == [(n,) for n in range(6)]


def test_a_folders_date_and_a_backfills_are_the_zones(ferry, sqlite, set_time):
    ferry.set(groups__1__time_zone="Asia/Tokyo"), set_time("2026-01-31 20:00")
    ferry.add(sqlite, small_table(sqlite))
    assert (
        ferry.load().one["files"]
        == ferry.load("--date", "2026-02-01", "--force").one["files"]
        == ["landing/erp/t/2026/02/01/t.parquet"]
    )


def test_a_misspelt_zone_stops_its_own_group(ferry, sqlite):
    ferry.set(groups__1__time_zone="Europe/Berln")
    ferry.add(sqlite, small_table(sqlite)), ferry.add(sqlite, "t", load_group=2, target_folder="two")
    assert ("Did you mean 'Europe/Berlin'?" in ferry.run().err, ferry.run(group=2).code) == (True, 0)


def test_azures_timer_fires_only_at_the_seasons_own_time(ferry, sqlite, start_host, set_time):
    ferry.set(groups__1__schedule="0 0 2 * * *", groups__1__time_zone="Europe/Berlin", groups__2__after=1)
    ferry.add(sqlite, small_table(sqlite)), ferry.add(sqlite, "t", load_group=2, target_folder="two")
    host = start_host(ferry)
    set_time("2026-10-26 00:00:00"), host.fire("timer_group_1")
    set_time("2026-10-26 01:00:00"), host.fire("timer_group_1")
    assert [each["status"] for each in host.finished("g1-20261026-010000")["followers"]] == ["Succeeded"]
    assert [run["origin"] for run in host.get("/api/runs")["runs"]] == ["after", "timer"]
