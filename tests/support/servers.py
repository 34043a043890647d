"""Starts the real servers that the tests use, each on a free loopback port."""

import base64
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

IS_WINDOWS = os.name == "nt"
IS_ROOT = not IS_WINDOWS and os.geteuid() == 0
ROOT = Path(__file__).parents[2]
STORAGE_KEY = base64.b64encode(b"a key for the tests and no one else").decode()
POSTGRES_PASSWORD = "pg-secret-7431"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=60):
    give_up = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up, "waited in vain"
        time.sleep(0.05)
    return result


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _on_posix_alone():
    if IS_WINDOWS:
        pytest.skip("the tests reach this server through an ODBC driver that Windows lacks")


def _program(name, *folders):
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    if not found and IS_WINDOWS:
        pytest.skip(f"{name} is not installed")
    assert found, f"{name} is not installed. scripts/test installs it."
    return found


@contextmanager
def azurite(*options):
    port = free_port()
    # By node itself, as on Windows a script that started it would leave it running.
    command = [_program("node"), ROOT / ".tools/node_modules/azurite/dist/src/blob/main.js", "--blobHost", "127.0.0.1"]
    command += ["--blobPort", str(port), "--disableTelemetry", "--skipApiVersionCheck", "--silent", *options]
    with tempfile.TemporaryDirectory() as folder:
        environ = os.environ | {"AZURITE_ACCOUNTS": f"lake:{STORAGE_KEY}"}
        with subprocess.Popen(command, cwd=folder, env=environ, stdout=subprocess.DEVNULL) as process:
            try:
                wait_until(lambda: listens(port))
                yield port, process
            finally:
                process.kill()


def storage_connection(port):
    return f"DefaultEndpointsProtocol=http;AccountName=lake;AccountKey={STORAGE_KEY};BlobEndpoint=http://127.0.0.1:{port}/lake"


@contextmanager
def postgres(*settings):
    _on_posix_alone()
    programs = Path(_program("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))).parent
    port, user = free_port(), "nobody" if IS_ROOT else None  # PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(POSTGRES_PASSWORD)
        if user:
            shutil.chown(folder, user)

        def call(program, *arguments):
            command = [programs / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        call("initdb", "-U", "ferry", "--pwfile=password", "-A", "password", "-E", "UTF8", "--no-locale", "--no-sync")
        options = f"-p {port} -h 127.0.0.1 -k '' -c fsync=off {' '.join(f'-c {each}' for each in settings)}"
        call("pg_ctl", "-w", "-l", "log", "-o", options, "start")
        try:
            yield port
        finally:
            call("pg_ctl", "-m", "immediate", "stop")


MYSQL = ROOT / ".tools/mysql/bin/mysqld"


@contextmanager
def mysql(engine, *options):
    """MariaDB or MySQL itself, in a zone that is not UTC."""
    _on_posix_alone()
    port, user = free_port(), ["--user=root"] * IS_ROOT
    with tempfile.TemporaryDirectory() as folder:
        own = ["--no-defaults", f"--datadir={folder}/data", "--innodb-flush-method=nosync", *user]
        if engine == "mariadb":
            own.append("--innodb-log-file-size=16M")
            call(_program("mariadb-install-db"), *own, "--auth-root-authentication-method=normal", "--skip-test-db")
            server = [_program("mariadbd", "/usr/sbin"), *own]
        else:
            server = [MYSQL, *own, "--skip-log-bin", "--mysqlx=off", "--cte-max-recursion-depth=100000000"]
            call(*server, "--initialize-insecure")
        server += [f"--socket={folder}/socket", f"--port={port}", "--bind-address=127.0.0.1"]
        server += ["--default-time-zone=+09:00", "--max-allowed-packet=128M", *options]
        with subprocess.Popen(server, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                wait_until(lambda: listens(port))
                yield port
            finally:
                process.kill()


def certificate(folder, name="IP:127.0.0.1"):
    """A self-signed one, and its key."""
    files = folder / "cert.pem", folder / "key.pem"
    make = f"req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=tests -addext subjectAltName={name}"
    make += " -addext basicConstraints=critical,CA:true"
    call(_program("openssl"), *make.split(), "-config", os.devnull, "-out", files[0], "-keyout", files[1])
    return files
