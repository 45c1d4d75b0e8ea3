"""The peer: ethereum-etl 2.4.2 in two processes, at its best settings."""

import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from subprocess import DEVNULL

from benchmarks.harness import Run, measured, peer_python, postgres_size, sql, started

_PACKAGES = "ethereum-etl==2.4.2 sqlalchemy==1.4 pg8000==1.16.6 timeout-decorator psycopg2-binary setuptools<80"
_CREATE_TABLES = """
import sys, sqlalchemy
from ethereumetl.streaming.postgres_tables import metadata
metadata.create_all(sqlalchemy.create_engine(sys.argv[1]))
"""
_ADDRESS_COLUMNS = {
    "transactions": ["from_address", "to_address"],
    "logs": ["address"],
    "token_transfers": ["token_address", "from_address", "to_address"],
}


def run(python: str, node: str, database: str, blocks: int) -> Run:
    programs = peer_python("ethereum-etl", python, _PACKAGES).parent
    output = "postgresql+psycopg2://" + database.partition("://")[2]
    subprocess.run([programs / "python", "-W", "ignore", "-c", _CREATE_TABLES, output], check=True)
    for table, columns in _ADDRESS_COLUMNS.items():
        for column in columns:
            sql(database, f"CREATE INDEX ON {table} ({column}, block_timestamp)")
    processes: list[subprocess.Popen] = []
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running, measured(processes) as result:
        ends = {}
        for first, last in ((0, blocks // 2 - 1), (blocks // 2, blocks - 1)):
            marker = Path(folder, f"last-{first}")
            ends[marker] = str(last)
            options = f"-e block,transaction,log,token_transfer -B 10 -b 100 -w 2 -s {first} --lag {blocks - 1 - last}"
            command = [str(programs / "ethereumetl"), "stream", *options.split()]
            command += ["-p", node, "-o", output, "-l", str(marker), "--log-file", f"{marker}.log"]
            processes.append(running.enter_context(started(*command, stdout=DEVNULL, stderr=DEVNULL)))
        while not all(marker.exists() and marker.read_text().strip() == last for marker, last in ends.items()):
            if any(process.poll() is not None for process in processes):
                sys.exit("ethereum-etl ended early")
            time.sleep(0.05)
    result.disk_bytes = postgres_size(database)
    return result
