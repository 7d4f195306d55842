import os
import shutil
import socket
import subprocess
import tempfile
import traceback
from pathlib import Path

import polars as pl
import psycopg
import pytest

import motor_jax
from tests.builders import motor, read_meds
from tests.convert.exports import TABLES, typed

PASSWORD = "s3cr@t/word"
QUOTED = "s3cr%40t%2Fword"
TYPES = {
    pl.Int64: "bigint",
    pl.Date: "date",
    pl.Datetime: "timestamp",
    pl.Float64: "numeric",
    pl.String: "text",
}


@pytest.fixture(scope="module")
def server():
    """A real server on loopback with the small export in the schema cdm, as a URL less its password."""
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if initdb is None:
        pytest.skip("needs PostgreSQL, which .ci/run installs")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root

    with tempfile.TemporaryDirectory() as folder:

        def run(program, *arguments):
            path = Path(initdb).with_name(program)
            subprocess.run(
                [path, "-D", "db", *arguments], check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL
            )

        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
        run(
            "initdb", "-U", "reader", "--pwfile", "password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync"
        )
        run("pg_ctl", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k ''", "start")
        try:
            url = f"postgresql://reader:{{}}@127.0.0.1:{port}/postgres"
            with psycopg.connect(url.format(QUOTED)) as database:
                database.execute("CREATE SCHEMA cdm")
                for table, text in TABLES.items():
                    columns = ", ".join(
                        f"{name} {TYPES[type(kind)]}" for name, kind in typed(text).schema.items()
                    )
                    database.execute(f"CREATE TABLE cdm.{table} ({columns})")
                    with database.cursor().copy(f"COPY cdm.{table} FROM STDIN (FORMAT csv, HEADER)") as copy:
                        copy.write(text)
            yield url
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


def test_postgresql_gives_the_same_events_and_its_password_is_nowhere(server, clean, tmp_path):
    done = motor("convert", "omop", server.format(QUOTED), tmp_path / "data")
    assert done.returncode == 0, done.stderr
    assert read_meds(tmp_path / "data").equals(read_meds(clean))
    assert "s3cr" not in done.stdout + done.stderr
    assert not any(b"s3cr" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("spell", "message"),
    [
        (lambda url: url.format("s3cr-wrong"), "authentication failed"),
        (lambda url: url.format(PASSWORD), "write @ as %40"),
        (lambda url: url.format(QUOTED) + "x", "does not exist"),
        (lambda url: url.replace(":{}", "") + "?password=s3cr-wrong", "authentication failed"),
        (lambda url: url.format(QUOTED).replace("postgresql", "mysql"), "no such folder or file"),
        (lambda url: Path(url.format(QUOTED)), "no such folder or file"),
    ],
)
def test_no_error_shows_a_password(server, tmp_path, spell, message):
    with pytest.raises(motor_jax.MotorError, match=message) as caught:
        motor_jax.convert_omop(spell(server), tmp_path / "data")
    assert "s3cr" not in "".join(traceback.format_exception(caught.value))


def test_a_materialised_view_is_read_and_a_table_that_is_not_granted_is_named(server, clean, tmp_path):
    guest = server.replace("reader", "guest").format("guest")
    with psycopg.connect(server.format(QUOTED), autocommit=True) as database:
        database.execute("CREATE ROLE guest LOGIN PASSWORD 'guest'; CREATE SCHEMA copy")
        try:
            for table in TABLES:
                database.execute(f"CREATE MATERIALIZED VIEW copy.{table} AS SELECT * FROM cdm.{table}")
            database.execute(
                "GRANT USAGE ON SCHEMA copy TO guest; GRANT SELECT ON ALL TABLES IN SCHEMA copy TO guest"
            )
            motor_jax.convert_omop(guest, tmp_path / "data")
            assert read_meds(tmp_path / "data").equals(read_meds(clean))
            for grant, lost in [("", "measurement"), ("(person_id, measurement_date)", r"measurement\.\w+")]:
                database.execute("REVOKE SELECT ON copy.measurement FROM guest")
                if grant:
                    database.execute(f"GRANT SELECT {grant} ON copy.measurement TO guest")
                with pytest.raises(motor_jax.MotorError, match=f"may not read {lost},"):
                    motor_jax.convert_omop(guest, tmp_path / "other")
        finally:
            database.execute("DROP SCHEMA copy CASCADE")
