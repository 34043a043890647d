"""What users install, tried outside the checkout."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from support.marks import posix_only
from support.servers import ROOT, call
from support.tables import small_table


def uv(*arguments, **options):
    return call(sys.executable, "-m", "uv", "--no-python-downloads", *arguments, **options)


def as_wheel(folder):
    uv("build", "--python", sys.executable, "--wheel", "--out-dir", folder, ROOT)
    (wheel,) = folder.glob("*.whl")
    assert {name.split("/")[0].split("-")[0] for name in zipfile.ZipFile(wheel).namelist()} == {"lakeferry"}
    return wheel


def as_git_url(folder):
    """Of the files as they are now, committed or not."""
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    shutil.copytree(ROOT / "shared", folder / "shared")
    for arguments in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@test.invalid", "commit", "-m", "All"],
    ):
        call("git", *arguments, cwd=folder)
    return f"git+{folder.as_uri()}"


@posix_only
@pytest.mark.parametrize("python", ["3.11", "3.13"])
@pytest.mark.parametrize("packed", [as_wheel, as_git_url])
def test_installed_package_runs_the_demo(tmp_path, tmp_path_factory, python, packed):
    found = subprocess.run(
        [sys.executable, "-m", "uv", "python", "find", "--system", python], capture_output=True, text=True, cwd=ROOT
    )
    if found.returncode:
        pytest.skip(f"Python {python} is not installed")
    uv("venv", "--python", found.stdout.strip(), "env")
    uv("pip", "install", "--python", "env", packed(tmp_path_factory.mktemp("packed")))

    output = call("env/bin/lakeferry", "demo")

    assert output.count("Succeeded: 3 of 3 entities loaded") == 2
    assert "main.Orders Succeeded 6 " in " ".join(output.split()) and "shipped 3 " in " ".join(output.split())
    assert "var Idiomorph" in call(
        "env/bin/python",
        "-c",
        "from lakeferry.web import pages; print(pages._templates.get_template('base.html').render(view=pages.View()))",
    )


def test_help_loads_no_driver_and_no_pyarrow():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "lakeferry", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "discover" in done.stdout and "typer" in imported
    assert not imported & {"pyarrow", "pyodbc", "mssql_python", "sqlalchemy", "grpc", "azure"}


def test_one_table_run_imports_nothing_that_it_does_not_use(ferry, sqlite):
    ferry.add(sqlite, small_table(sqlite))
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from lakeferry.cli.app import main; main()"
    )
    imported = {
        name.partition(".")[0] for name in call(sys.executable, "-c", script, "run", "1", env=ferry.env).split()
    }
    assert "pyarrow" in imported
    assert not imported & {
        "pyodbc",
        "mssql_python",
        "azure",
        "alembic",
        "fastapi",
        "jinja2",
        "requests",
        "rich",
        "numpy",
        "deltalake",
    }
