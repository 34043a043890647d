import pytest

from lakeferry.loads.drift import changes
from lakeferry.model.columns import Column


def column(native, kind, precision=0, scale=0):
    return Column(name="c", kind=kind, native=native, precision=precision, scale=scale)


@pytest.mark.parametrize(
    ("before", "after", "verb"),
    [
        (column("int", "integer", 32), column("bigint", "integer", 64), "widened"),
        (column("int", "integer", 32), column("decimal(12,2)", "decimal", 12, 2), "widened"),
        (column("int", "integer", 32), column("decimal(11,2)", "decimal", 11, 2), "changed"),
        (column("decimal(10,2)", "decimal", 10, 2), column("decimal(10,4)", "decimal", 10, 4), "changed"),
        (column("varchar(10)", "text"), column("nvarchar(max)", "text"), "widened"),
        (column("nvarchar(10)", "text"), column("varchar(10)", "text"), "narrowed"),
        (column("datetime2(7)", "timestamp", 0, 7), column("datetime", "timestamp", 0, 3), "narrowed"),
        (column("int", "integer", 32), column("varchar(20)", "text"), "changed"),
    ],
)
def test_type_changes_are_told_apart(before, after, verb):
    assert changes([before], [after]) == [
        (f"Column 'c' {verb} from {before.native} to {after.native}.", verb != "widened")
    ]


@pytest.mark.parametrize(("policy", "codes"), [("report", [0, 0]), ("fail_on_breaking", [0, 1]), ("fail", [1, 1])])
def test_drift_is_reported_and_can_fail_the_entity(ferry, postgres, policy, codes):
    postgres.run("CREATE TABLE t (id int, name varchar(5), old int)")
    entity_id = ferry.add(postgres, "t", options={"on_drift": policy})
    assert ferry.load().one["warnings"] == []

    postgres.run("ALTER TABLE t ADD extra int, ALTER name TYPE varchar(9)")
    grown = ferry.cli("run", 1)
    postgres.run("ALTER TABLE t DROP old")
    cut = ferry.cli("run", 1)

    assert [grown.code, cut.code] == codes
    assert "'extra' (integer) was added" in grown.out
    assert "'name' widened from character varying(5) to character varying(9)" in grown.out
    assert "'old' was dropped" in cut.out
    ferry.change(entity_id, options=None)
    assert list(ferry.types(ferry.load().one["files"])) == ["id", "name", "extra"]
    assert ferry.load().one["warnings"] == []


@pytest.mark.parametrize("change", ["schedule", "target_folder"])
def test_on_drift_holds_when_the_path_changes_with_the_columns(ferry, sqlite, change):
    sqlite.run("CREATE TABLE t (id int)")
    entity_id = ferry.add(sqlite, "t", options={"on_drift": "fail"})
    ferry.load(), sqlite.run("ALTER TABLE t ADD extra int")
    ferry.set(groups__1__schedule="0 0 * * * *") if change == "schedule" else ferry.change(
        entity_id, target_folder="new"
    )

    assert "Column 'extra'" in ferry.error() == ferry.error()
    assert (ferry.cli("reset", entity_id).code, ferry.run().code, ferry.run().code) == (0, 0, 0)
