"""Plays xchain-sync 0.10.0's recorded replies and events, on one port."""

import asyncio
import gzip
import json
import threading

from aiohttp import web

from tests.support import shared

KINDS = ("indexer", "decoder")

STAGES = ("0-empty", "1-height-12", "2-height-30", "3-rolled-back-to-26", "4-height-31")


def events(kind, stage, name="websocket"):
    lines = shared.path(f"xchain/captures/{kind}/{name}.jsonl").read_text().split("\n")
    span = shared.read(f"xchain/captures/{kind}/{name}-stages.json")[stage]
    return lines[span["first_line"] - 1 : span["last_line"]]


def exchanges(folder):
    for entry in shared.read(f"xchain/captures/{folder}/http.json"):
        if entry["body_file"] and not entry["name"].startswith("client-"):
            yield entry, shared.path(f"xchain/captures/{folder}/{entry['body_file']}").read_bytes()


class RecordedServer:
    """Requests that were not recorded are answered by cutting down the stage's recorded snapshot."""

    def __init__(self, kind, stage):
        self.kind, self.stage, self.requests, self.heard, self.sockets = kind, stage, [], [], []
        self.edit = lambda path, body: None  # may change the decoded body, or return the bytes to send
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._call(self._start())

    def _call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(30)

    async def _start(self):
        application = web.Application()
        application.router.add_route("*", "/{path:.*}", self._answer)
        self._runner = web.AppRunner(application, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._call(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def send(self, *lines):
        async def send():
            for socket in self.sockets:
                for line in lines:
                    await socket.send_str(line)

        self._call(send())

    def play(self, stage):
        self.stage = stage
        self.send(*events(self.kind, stage))

    async def _answer(self, request):
        self.requests.append((request.method, request.path_qs, dict(request.headers), await request.text()))
        route = request.path.split("/")[1]
        if route == "subscribe":
            await (socket := web.WebSocketResponse()).prepare(request)
            self.sockets.append(socket)
            async for message in socket:
                self.heard.append(message.data)
            self.sockets.remove(socket)
            return socket
        status, body = self._reply(route, request)
        if status != 200:
            return web.json_response(body, status=status)
        data = self.edit(request.path_qs, body) or gzip.compress(json.dumps(body, separators=(",", ":")).encode())
        return web.Response(body=data, content_type="application/json", headers={"Content-Encoding": "gzip"})

    def _reply(self, route, request):
        for entry, body in exchanges(f"{self.kind}/{'1-height-12' if route == 'schema' else self.stage}"):
            if entry["path"] == request.path_qs:
                return entry["status"], json.loads(body)
        if route == "validator-heartbeat":
            return 200, {"ok": True}
        if not route.startswith("snapshot"):
            return 404, {"error": "Not found"}
        rolled_back = self.stage.startswith("3")
        name = "source-rows" if rolled_back else "snapshot"
        tables = shared.read(f"xchain/captures/{self.kind}/{self.stage}/{name}.json")
        tables = tables if rolled_back else tables["tables"]
        version, last = {"schema_version": 7 if self.kind == "indexer" else 3}, request.path.rpartition("/")[2]
        if route == "snapshot-dispensers":
            return 200, version | {"has_more": False, "rows": tables["dispensers"]}
        if route == "snapshot-rows":
            rows = sorted(
                (r for r in tables.get(last, []) if r["id"] > int(request.query["after_id"])), key=lambda r: r["id"]
            )
            return 200, version | {
                "table": last,
                "max_id": rows[-1]["id"] if rows else 0,
                "has_more": False,
                "rows": rows,
            }
        first, tip = int(last), max(row["block_index"] for row in tables["blocks"])
        if first > tip or "skip_lookups" not in request.query:
            return 404, {"error": f"No data available after block {first}"}
        cut = {name: [r for r in tables[name] if r["block_index"] >= first] for name in ("blocks", "transactions")}
        whole = {name: tables[name] for name in ("events", "merkle_epochs", "pubkeys") if self.kind == "indexer"}
        return 200, version | {"block_height": tip, "since_block": first, "tables": cut | whole}
