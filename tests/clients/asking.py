"""Requests to the served chain."""

import json
import urllib.request
from urllib.parse import urlencode

import pytest

from tests.support import forge
from tests.support.api import Api

KEY = {"authorization": "Bearer sesame"}
TRANSFER, APPROVAL = (forge.topic(f"{name}(address,address,uint256)") for name in ("Transfer", "Approval"))


ON_SQLITE = pytest.mark.parametrize("served", ["sqlite"], indirect=True)


def ask(served, name, **given):
    module, action = name.split(".")
    query = urlencode({"chainid": 138, "module": module, "action": action, "apikey": "sesame"} | given)
    with urllib.request.urlopen(f"{served.url}/v2/api?{query}") as reply:
        return json.load(reply)


def result(served, name, **given):
    body = ask(served, name, **given)
    assert (body["status"], body["message"]) == ("1", "OK"), body
    return body["result"]


def rest(served, path):
    status, body = Api(served.url).fetch(path, **KEY)
    assert status == 200, body
    return body


def columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]
