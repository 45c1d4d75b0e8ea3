"""Reads what the processes of an installation say of themselves."""

import sys
from pathlib import Path

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from indexer import stages
from indexer.models import CORE, Chain
from indexer.store import hash_at
from xchain.core import metrics, presence

CELERY = (Path(sys.executable).with_name("celery"), "-A", "xchain", "worker")


def scrape(url):
    """By name and label values, in the order of the labels' names."""
    reply = urllib3.request("GET", f"{url}/metrics", headers={"Accept": "text/plain;version=0.0.4"})
    assert reply.status == 200, reply.data
    return parse(reply.data)


def parse(text):
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(text.decode())
        for sample in family.samples
    }


def leader(processes):
    """The one that leads the only chain, if it is among these."""
    labels = presence.live().filter(pk__in=Chain.objects.values("leader")).values_list("label", flat=True)
    return next((process for label in labels for process in processes if label.endswith(f":{process.pid}")), None)


def slots():
    return presence.live().filter(role="worker").count()


def jobs(place):
    return {labels["kind"] for labels, _ in metrics.Reading().series("jobs", place=place)}


def has_all_of(node):
    """Every block, in the core index and in each stage that is on."""
    if not (chain := Chain.objects.first()):
        return False
    progress = chain.progress()
    names = [CORE, *(stage.name for stage in stages.ALL if stage.is_on(chain))]
    return all(progress[name] == [range(node.chain.head + 1)] for name in names) and has_head_of(node)


def has_head_of(node):
    chain, head = Chain.objects.first(), node.chain.head
    return chain and hash_at(chain, head) == bytes.fromhex(node.chain.entry(head)["block"]["hash"][2:])
