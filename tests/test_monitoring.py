"""Metrics, alerts, readiness, logs, and the files in deploy/."""

import http.client
import json
import re
import subprocess
import threading
import time
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import urllib3
from django.contrib.auth.models import User
from django.db import connection
from django.db.models import F
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from indexer.models import Chain
from tests.support import cluster, databases, services
from tests.support.api import Api
from tests.support.processes import ROOT, XCHAIN, backfill, backfill_all, command, eventually
from xchain.core import metrics
from xchain.core.errors import XchainError
from xchain.core.models import Alert, Process, Tally
from xchain.monitoring import monitor
from xchain.monitoring.exposition import Exposition
from xchain.monitoring.overview import Overview

RULES = ROOT / "deploy" / "prometheus" / "rules.yml"


def alerts():
    return {(alert["name"], alert["severity"]) for alert in json.loads(command("status", "--json"))["alerts"]}


def process(name, role="run", silent=0, **details):
    Process.objects.create(
        name=name, role=role, label=name, details=details, seen_at=timezone.now() - timedelta(seconds=silent)
    )


def worker(name, silent=0, started=0, host="a"):
    process(name, "worker", silent, host=host, started=started, queues={"blocks": "q"}, slots=1)


def promtool(*arguments, **options):
    done = subprocess.run([services.program("promtool"), *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_metrics_add_up_over_processes_and_survive_compaction(database, new_node, spawn):
    node, refusals = new_node(80), [1, 2]
    entries = [node.chain.entry(number) for number in range(81)]
    node.intercept = lambda request: node.calls("eth_getBlockReceipts") and refusals and refusals.pop() and (502, b"")
    for last in (9, 80):  # the second has worker processes
        assert spawn(*XCHAIN, "backfill", "--rpc", node.url, "--to", last, env=database.env).finish().returncode == 0
    before = cluster.parse(text := Exposition(Overview()).text())

    transactions = sum(len(entry["receipts"]) for entry in entries)
    logs = sum(len(receipt["logs"]) for entry in entries for receipt in entry["receipts"])
    expected = {"blocks": 81, "transactions": transactions, "logs": logs, "traces": transactions}
    assert {name: before[f"xchain_{name}_total", "138"] for name in expected} == expected
    assert (before["xchain_errors_total", "138", "NodeError"], before["xchain_retries_total", "138", "request"]) == (
        2,
        2,
    )
    assert (
        before["xchain_job_seconds_count", "138", "history"] == before["xchain_jobs_total", "138", "history", "local"]
    )
    promtool("check", "metrics", input=text.decode())

    Tally.objects.update(minute=metrics.this_minute() - 1)
    overview = Overview()
    overview.counts.minute = Tally.objects.first().minute + 1
    assert cluster.parse(Exposition(overview).text())["xchain_logs_per_minute", "138"] == logs
    Tally.objects.filter(pk__lt=10).update(minute=5)
    metrics.compact()
    assert Tally.objects.count() == 2
    after = cluster.parse(Exposition(Overview()).text())
    assert all(
        after[key] == pytest.approx(value) for key, value in before.items() if key[0].endswith(("_total", "_sum"))
    )


@given(st.lists(st.floats(0, 300), min_size=1), st.sampled_from([50, 95, 99]))
def test_a_percentile_lies_in_the_bucket_of_the_true_one(values, percent):
    bounds = list(zip((-1, *metrics.BUCKETS), metrics.BUCKETS, strict=False))
    true = sorted(values)[-(-len(values) * percent // 100) - 1]
    lower, upper = next((lower, upper) for lower, upper in bounds if lower < true <= upper)
    counts = [sum(low < value <= high for value in values) for low, high in bounds]
    assert lower <= metrics.quantile(counts, percent / 100) <= upper + 1e-9


def test_each_alert_has_its_threshold(database, node):
    backfill(node)
    Tally.objects.all().delete()
    Chain.objects.update(head=1000, head_time=int(node.chain.entry(40)["block"]["timestamp"], 16) + 77)
    assert alerts() == set()  # nobody follows it
    assert cluster.parse(Exposition(Overview()).text())["xchain_lag_seconds", "138"] == 77
    process("leader")
    for lag, severity in ((101, "critical"), (100, "warning"), (11, "warning"), (10, None)):
        Chain.objects.update(head=40 + lag, leader="leader")
        assert alerts() == ({("lag", severity)} if severity else set())
    for errors, tried, severity in (
        (51, 1000, "critical"),
        (50, 1000, "warning"),
        (11, 1000, "warning"),
        (10, 1000, None),
        (5, 5, None),
    ):
        Tally.objects.all().delete()
        metrics.count("node_requests", tried, chain=138)
        metrics.count("errors", errors, chain=138, type="NodeError")
        metrics.flush()
        assert alerts() == ({("error_rate", severity)} if severity else set())

    process("listener", broker=True)
    worker("dead", silent=60)
    assert alerts() == {("worker_down", "critical"), ("no_workers", "critical")}
    worker("elsewhere", started=time.time(), host="b")
    assert alerts() == {("worker_down", "critical")}
    worker("in its place", started=time.time())
    assert alerts() == set()

    process("client", standing=json.dumps({"indexer/a/b": {"sources": [], "lag": 11, "halt": None}}))
    Process.objects.filter(name="leader").update(seen_at=F("seen_at") - timedelta(minutes=1))
    Chain.objects.update(halt="too deep")
    Chain.objects.get().parked.create(number=50, reason="bad root")
    assert alerts() == {("halt", "critical"), ("parked", "critical"), ("leader_down", "critical"), ("lag", "warning")}


def test_an_alert_is_logged_and_delivered_once_and_again_when_resolved(sqlite, node, settings, caplog):
    heard, statuses = [], [200, 200, 200, 200, 500]

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            heard.append([(alert["name"], alert["severity"], alert["state"]) for alert in body["alerts"]])
            assert (self.path, self.headers["authorization"]) == ("/secret-path", "Basic dTpw")
            self.send_response(statuses.pop())
            self.end_headers()

    backfill(node)
    process("leader", silent=-600)
    with HTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.serve_forever, args=[0.01], daemon=True).start()
        settings.ALERT_WEBHOOK_URL = f"http://u:p@127.0.0.1:{hook.server_port}/secret-path"
        Chain.objects.update(head=60, leader="leader")
        monitor.take_turn()
        assert not heard  # a lag may pass
        Alert.objects.update(since=F("since") - timedelta(seconds=16))
        with pytest.raises(XchainError, match=r"the webhook http://127\.0\.0\.1:\d+/\.\.\. answered HTTP 500"):
            monitor.take_turn()
        for head in (60, 61, 200, 40, 40):
            Chain.objects.update(head=head)
            monitor.take_turn()
        hook.shutdown()
    warning, critical = [("lag", "warning", "firing")], [("lag", "critical", "firing")]
    assert heard == [warning, warning, critical, [("lag", "critical", "resolved")]]
    assert [record.message for record in caplog.records if "ALERT" in record.message] == [
        "ALERT warning: chain 138 is 20 blocks behind",
        "ALERT critical: chain 138 is 160 blocks behind",
        "ALERT resolved: chain 138 is 160 blocks behind",
    ]


def test_servers_share_news_through_redis_and_drain_on_sigterm(new_database, node, spawn):
    database, key = new_database("postgresql"), {"Authorization": "Bearer key"}
    backfill(node, "--to", 30)
    env = database.env | {"REDIS_URL": services.shared_redis(), "SYNC_API_KEY": "key", "XCHAIN_LOG_FORMAT": "json"}
    env |= {"BLOCK_POLL_INTERVAL": "3600000"}  # so that only Redis can tell of blocks
    first, second = (spawn(*XCHAIN, "serve", "--port=0", env=env) for _ in range(2))

    def get(server, path):
        return urllib3.request("GET", server.url + path, headers=key).json()

    def heard_by_the_other():
        beat = {"validator_id": "v", "applied_height": 7}
        assert (
            urllib3.request("POST", f"{first.url}/validator-heartbeat/evm/138/main", json=beat, headers=key).status
            == 200
        )
        return get(second, "/validator-status/evm/138/main")["validators"]

    assert eventually(heard_by_the_other)["v"]["applied_height"] == 7
    listener = spawn(*XCHAIN, "listen", "--core-only", env=env)
    eventually(lambda: [get(server, "/status/evm/138/main")["block_height"] for server in (first, second)] == [40, 40])
    assert [urllib3.request("GET", first.url + path).status for path in ("/ready", "/metrics")] == [200, 401]
    line = json.loads(listener.says(r".*following its head.*")[0])
    assert (line["level"], line["message"], line["process"]) == ("INFO", "chain 138: following its head", listener.pid)

    listener.kill()
    listener.wait()

    with connection.cursor() as cursor:
        cursor.execute("BEGIN; LOCK indexer_transaction")
        slow = http.client.HTTPConnection(first.url.removeprefix("http://"))
        slow.request("GET", "/api/v1/chains/138/transactions?limit=3", headers=key)
        eventually(
            lambda: (
                cursor.execute(
                    "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'indexer_transaction'::regclass"
                )
                and cursor.fetchone()
            )
        )
        first.terminate()

        def refuses():
            try:
                urllib3.request("GET", f"{first.url}/ready", retries=False, headers={"Connection": "close"})
            except urllib3.exceptions.HTTPError:
                return True

        eventually(refuses)
        time.sleep(0.5)
        cursor.execute("COMMIT")
    assert len(json.load(slow.getresponse())["results"]) == 3
    assert first.finish(20).returncode == 0
    eventually(lambda: get(second, "/health")["status"] == "degraded")  # its indexer has died
    assert get(second, "/ready") == {"status": "ready"}


def test_the_documented_move_from_sqlite_to_postgresql(sqlite, new_database, node, spawn, tmp_path):
    backfill_all(node)
    User.objects.create_superuser("operator", password="a long password")
    before, old = databases.contents(), spawn(*XCHAIN, "serve", "--port=0", env=sqlite.env)
    command("dumpdata", "auth.user", "authtoken", "--natural-foreign", "--output", logins := tmp_path / "logins.json")

    postgres = new_database("postgresql")
    command("replicate", "--source", old.url, "--anchor", node.url)
    command("loaddata", logins)
    assert databases.contents() == before
    assert User.objects.get().check_password("a long password")

    node.requests.clear()
    node.mine()
    api = Api(spawn(*XCHAIN, "run", "--rpc", node.url, "--port=0", env=postgres.env).url)
    eventually(lambda: api.hashes() == node.hashes())
    assert api.chain()["replica"] is None
    assert [tag for tag, whole in node.calls("eth_getBlockByNumber") if whole] == [hex(41)]


def test_prometheus_rules_fire_as_xchains_own(tmp_path):
    cases = [
        ("XchainLag", {"lag_blocks": 10, "leader_up": 1}, None),
        ("XchainLag", {"lag_blocks": 11, "leader_up": 1}, "warning"),
        ("XchainLag", {"lag_blocks": 100, "leader_up": 1}, "warning"),
        ("XchainLag", {"lag_blocks": 101, "leader_up": 1}, "critical"),
        ("XchainLag", {"lag_blocks": 101}, None),
        ("XchainErrorRate", {"error_ratio": 0.01}, None),
        ("XchainErrorRate", {"error_ratio": 0.05}, "warning"),
        ("XchainErrorRate", {"error_ratio": 0.051}, "critical"),
        ("XchainWorkerDown", {"workers_down": 1}, "critical"),
        ("XchainNoWorkers", {"workers_wanted": 1, "workers": 0}, "critical"),
        ("XchainNoWorkers", {"workers_wanted": 0, "workers": 0}, None),
        ("XchainNoWorkers", {"workers_wanted": 1, "workers": 2}, None),
        ("XchainLeaderDown", {"leader_up": 0}, "critical"),
        ("XchainParkedBlock", {"parked_blocks": 1}, "critical"),
        ("XchainHalt", {"halted": 1}, "critical"),
        ("XchainReplicaHalt", {"replica_halted": 1}, "critical"),
        ("XchainReplicaLag", {"replica_lag_blocks": 101}, "critical"),
    ]
    tests = [
        {
            "interval": "1m",
            "input_series": [
                {"series": f'xchain_{name}{{chain="1", instance="{server}"}}', "values": f"{value}+0x5"}
                for name, value in values.items()
                for server in "ab"
            ],
            "promql_expr_test": [
                {
                    "expr": f'count by (severity) (ALERTS{{alertname="{alert}", alertstate="firing"}})',
                    "eval_time": "3m",
                    "exp_samples": [{"labels": f'{{severity="{severity}"}}', "value": 1}] if severity else [],
                }
            ],
        }
        for alert, values, severity in cases
    ]
    (tmp_path / "cases.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    promtool("test", "rules", tmp_path / "cases.yml")
    promtool("check", "config", "--syntax-only", RULES.with_name("prometheus.yml"))


def test_the_dashboard_and_rules_ask_for_metrics_that_exist(sqlite, tmp_path):
    panels = json.loads((ROOT / "deploy" / "grafana" / "dashboard.json").read_text())["panels"]
    queries = [target["expr"].replace("$__rate_interval", "1m") for panel in panels for target in panel["targets"]]
    rules = [{"record": f"panel:{at}", "expr": query} for at, query in enumerate(queries)]
    (tmp_path / "panels.yml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "panels.yml")
    asked = set(re.findall(r"xchain_\w+", " ".join([*queries, RULES.read_text()])))
    offered = set(re.findall(r"# TYPE (\w+)", Exposition(Overview()).text().decode()))
    assert {name.removesuffix("_bucket") for name in asked} - offered == set()
