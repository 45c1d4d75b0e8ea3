import json
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Iterator
from typing import Any

from django.conf import settings

from indexer.chains import BULK_TABLES
from sync import streams
from sync.client.reports import describe_halt
from sync.errors import Unreachable
from xchain.core import commands, indexes, schema, spans
from xchain.monitoring import alerts
from xchain.monitoring.overview import Overview


class Command(commands.Command):
    help = "Show each chain's head, indexed ranges, gaps, lag, stages and halt; and processes and alerts."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--json", action="store_true", help="print JSON")
        streams.add_option(parser, "show this XChain stream alone among the streams")

    def handle(self, *args: Any, **options: Any) -> None:
        streams.as_chain(options)
        schema.prepare()
        try:
            entries = streams.entries(options["stream"]) if settings.SYNC.enabled or options["stream"] else []
        except Unreachable as error:
            self._show([], as_json=options["json"], hub_error=str(error))
            raise
        self._show(list(map(streams.describe, entries)), as_json=options["json"])

    def _show(self, rows: list[dict[str, Any]], *, as_json: bool, hub_error: str | None = None) -> None:
        overview, unbuilt = Overview(), [index.name for _, index in indexes.missing(BULK_TABLES)]
        chains, trouble = overview.chains, alerts.conditions(overview)
        processes = Counter((process.role, process.label) for process in overview.live)
        if as_json:
            whole = {
                "chains": chains,
                "missing_indexes": unbuilt,
                "streams": rows,
                "hub_error": hub_error,
                "processes": [{"role": role, "name": label, "count": n} for (role, label), n in processes.items()],
                "queues": overview.queues,
                "alerts": [alert._asdict() for alert in trouble],
            }
            self.stdout.write(json.dumps(whole, indent=2))
            return
        for row in rows:
            self.stdout.write(f"stream {row['stream']} ({row['database']})")
            for label, text in _stream_lines(row):
                self.stdout.write(f"  {label:<10} {text}")
        if not (chains or rows or hub_error):
            self.stdout.write("This database has no chains. Start with: xchain run --rpc URL")
        for chain in chains:
            self.stdout.write(f"chain {chain['chain_id']} ({chain['profile']})")
            for label, text in _lines(chain):
                self.stdout.write(f"  {label:<10} {text}")
        if unbuilt:
            self.stdout.write(f"{len(unbuilt)} indexes are not built yet; backfill, run and serve build them.")
        for (role, label), count in processes.items():
            self.stdout.write(f"{role:<12} {label}" + (f", {count} processes" if count > 1 else ""))
        for alert in trouble:
            self.stdout.write(f"{alert.severity.upper():<12} {alert.summary}")


def _stream_lines(row: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if "error" in row:
        yield "error", row["error"]
        return
    yield "tip", "no blocks" if row["block_height"] is None else str(row["block_height"])
    if row["rows_from"]:
        yield "rows from", row["rows_from"]
    if row["halt"]:
        yield "halt", describe_halt(row["stream"], row["halt"])


def _lines(chain: dict[str, Any]) -> Iterator[tuple[str, str]]:
    def blocks(pairs: list[list[int]]) -> str:
        return spans.describe(*spans.of_pairs(pairs)) if pairs else "none"

    if replica := chain["replica"]:
        yield "trust", replica["trust"]
        for source in replica["sources"]:
            yield (
                "source",
                source["url"] + "".join(f"; {why}: {source[why]}" for why in ("dropped", "disputed") if source[why]),
            )
    else:
        yield "nodes", ", ".join(chain["nodes"]) or "none"
    yield "head", "not seen yet" if chain["head"] is None else f"{chain['head']}, seen at {chain['head_seen_at']}"
    if chain["paused"] or chain["leader"]:
        yield "leader", "paused" if chain["paused"] else chain["leader"]
    yield "indexed", blocks(chain["ranges"])
    yield "gaps", blocks(chain["gaps"])
    if chain["lag"] is not None:
        yield "lag", f"{chain['lag']} blocks"
    yield "reorgs", f"{chain['reorgs']} so far; halts beyond a depth of {chain['reorg_limit']}"
    if chain["unchecked"]:
        yield "unchecked", ", ".join(chain["unchecked"])
    for name, stage in chain["stages"].items():
        if stage["on"] or stage["ranges"]:
            text = f"{blocks(stage['ranges'])}; {stage['pending']} to do"
            yield name, text + (f"; unavailable for {blocks(gone)}" if (gone := stage.get("unavailable")) else "")
    if off := [name for name, stage in chain["stages"].items() if not stage["on"]]:
        yield "off", ", ".join(off)
    for parked in chain["parked"]:
        yield "parked", f"block {parked['number']}: {parked['reason']}"
    if more := chain["parked_count"] - len(chain["parked"]):
        yield "parked", f"and {more} more"
    for problem in ("error", "halt"):
        if chain[problem]:
            yield problem, chain[problem]
