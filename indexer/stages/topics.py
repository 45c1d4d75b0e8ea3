"""The topics stage: an index of logs by their topics. It makes filters quick, and never changes an answer."""

from django.db import connection

from indexer.models import Block, Chain, Log, LogTopics
from indexer.node.source import NodeSource
from indexer.stages.base import Stage


class Topics(Stage):
    name = "topics"
    job_rows = {Block: 20_000, Log: 50_000}
    block_tables = (LogTopics,)

    def execute(self, chain: Chain, source: NodeSource, span: range) -> None:
        columns = [f"topic{position}" for position in range(4)]
        tails = ", ".join(f"substr({column}, {33 - LogTopics.TAIL})" for column in columns)
        with self.committing(chain, span), connection.cursor() as cursor:
            cursor.execute(
                f"INSERT INTO {LogTopics._meta.db_table} (id, {', '.join(columns)}) SELECT id, {tails} "
                f"FROM {Log._meta.db_table} WHERE id BETWEEN %s AND %s AND topic0 IS NOT NULL",
                chain.bounds(span.start, span[-1]),
            )
