"""ABIs, lists of signatures and `.env`, as editors and people write them, and with seeded damage."""

import json
import os
from collections import Counter

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError

from indexer.abi import files
from indexer.abi.interface import Interface
from indexer.abi.terms import terms
from indexer.abi.types import BadAbi, from_text
from indexer.models import Signature
from settings import environment
from tests.support import forge, mutation, shared
from tests.support.mutation import Mutator, can_be_served, garbled, reworded, tries
from tests.support.processes import ROOT, command

ENV = "HUB_API_HOST=hub\n\n# The replica\nSOURCE_QUORUM=2\nREPLICA_DB_PASS='s3 #cret'\n"
READ = {"HUB_API_HOST": "hub", "SOURCE_QUORUM": "2", "REPLICA_DB_PASS": "s3 #cret"}


@pytest.fixture
def read_env(tmp_path, monkeypatch):
    def read(content):
        (tmp_path / ".env").write_bytes(content)
        try:
            environment.read_file()
            return {name: os.environ[name] for name in os.environ.keys() - before}
        finally:
            for name in os.environ.keys() - before:
                del os.environ[name]

    monkeypatch.chdir(tmp_path)
    before = {*os.environ, "PYTEST_CURRENT_TEST"}
    return read


@pytest.mark.parametrize(
    "text",
    [
        ENV,
        "\ufeff" + ENV.replace("\n", "\r\n"),
        ENV.replace("\n", "\r"),
        ENV.replace("=", " = ").replace("HUB", "export HUB").rstrip(),
    ],
)
def test_env_as_editors_save_it(read_env, text):
    assert read_env(text.encode()) == READ


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (ENV.encode("utf-16"), "UTF-8 text, and its line 1"),
        (ENV.replace("replica", "réplica").encode("cp1252"), "UTF-8 text, and its line 3"),
        (ENV.replace("QUORUM=", "QUORUM: ").encode(), "line 4 of .env"),
        (ENV.replace("cret'", "cret").encode(), "line 5 of .env"),
        (ENV.replace("# The replica", "SYNC_API_KEY").encode(), "line 3 of .env"),
        (ENV.replace("=2", "=2\0").encode(), "cannot set 'SOURCE_QUORUM'"),
        (ENV.encode() + b"#" * 2**20, "larger than 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_no_part_of_our_env_is_skipped(read_env, content, cause):
    with pytest.raises(ImproperlyConfigured, match=cause) as refusal:
        read_env(content)
    assert "cret" not in str(refusal.value)


@pytest.mark.parametrize("content", [b"A=1\nnot: ours\n\xe9", b"# HUB_API_HOST=hub\nA='", b"HUB_API_HOST=\nA=1"])
def test_another_programs_env_is_left_alone(read_env, content):
    assert read_env(content) == {}


def test_a_list_of_signatures_as_a_spreadsheet_saves_it(sqlite, tmp_path):
    lines = [
        "\ufeffid;signature;selector",
        '1;"transfer(address,uint256)";0xA9059CBB',
        "x" * 10_000 + " hidden(uint256)",
        "Event Paid(address to, uint256 value);",
        "event A(uint256); event B(uint256);",
    ]
    (file := tmp_path / "list.csv").write_bytes("\r\n".join(lines).encode())
    with pytest.raises(CommandError, match="2 lines were left out"):
        command("signature", "import", file)
    assert set(Signature.objects.values_list("selector", "text")) == {
        (bytes.fromhex("a9059cbb"), "transfer(address,uint256)"),
        (forge.raw(forge.topic("Paid(address,uint256)")), "Paid(address,uint256)"),
    }


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ('"inputs": [{"type": "address", "indexed": "true"}]', "must be true or false"),
        ('"anonymous": 1', "must be true or false"),
        ('"gas": NaN', "holds NaN"),
        ('"note": "\\ud83d"', "half a Unicode character"),
        ('"note": ' + "[" * 70 + "]" * 70, "nested more than 64 deep"),
    ],
)
def test_an_abi_that_would_be_misread_or_could_not_be_served(more, cause):
    with pytest.raises(BadAbi, match=cause):
        files.read_abi(b'[{"type": "event", "name": "E", %s}]' % more.encode())


def compiled_abis():
    return [contract["abi"] for contract in json.loads((ROOT / "tests/contracts/compiled.json").read_text()).values()]


def test_damaged_abis(no_collection):
    mutators, outcomes = [Mutator({"contractName": "C", "abi": abi}) for abi in compiled_abis()], Counter()
    for rng in tries(400):
        content, what = rng.choice(mutators).json(rng)
        with mutation.noting(what):
            try:
                abi = files.read_abi(content)
            except BadAbi:
                outcomes["refused"] += 1
                continue
            outcomes["accepted"] += 1
            assert can_be_served([*abi])
            for fragment in files.fragments_of(abi.entries):  # as the signature database keeps and reads it
                assert from_text(fragment.declaration, fragment.kind).selector == fragment.selector
    assert len(outcomes) == 2


def test_damaged_signatures():
    words = """( ) , ; [ ] [] [0] [99999999999] tuple indexed event function error constructor memory returns uint7
    bytes33 fixed8x99 0x 0xa9059cbb \0 é \ud800 $ " #"""
    known = [f.declaration for abi in compiled_abis() for f in files.fragments_of(abi)]
    outcomes = Counter()
    for rng in tries(2000):
        text = reworded(rng.choice(known), words.split(), rng)
        with mutation.noting(text):
            try:
                fragment = rng.choice([files.read_signature, files.read_signature_line])(text)
            except BadAbi:
                outcomes["refused"] += 1
                continue
            if fragment:
                outcomes["accepted"] += 1
                assert forge.raw(forge.topic(fragment.signature)).startswith(fragment.selector)
                assert from_text(fragment.declaration, fragment.kind).declaration == fragment.declaration
    assert min(outcomes["accepted"], outcomes["refused"]) > 0


def test_damaged_calldata_and_logs():
    """Real data, read as each of our contracts' types, since anyone can send anything to a contract."""
    entry, decoded = shared.block("mainnet-22869878"), 0
    samples = [forge.raw(tx["input"])[4:] for tx in entry["block"]["transactions"]]
    samples += [forge.raw(log["data"]) for receipt in entry["receipts"] for log in receipt["logs"]]
    fragments = [fragment for abi in compiled_abis() for fragment in files.fragments_of(abi)]
    interface = Interface(fragments)
    for rng in tries(3000):
        fragment, data = rng.choice(fragments), rng.choice(samples) or bytes(64)
        at = 32 * rng.randrange(min(len(data) // 32 + 1, 8))
        word = rng.choice([0, 1, 31, 32, 64, len(data), at, 2**31, 2**64, 2**255, 2**256 - 32]).to_bytes(32)
        data = rng.choice([data, garbled(data, rng), data[:at] + word + data[at + 32 :]])
        with mutation.noting(fragment.signature, data[:200].hex()):
            if fragment.kind == "event":
                found = interface.event([fragment.selector, *[word] * rng.randrange(4)], data, {})
            else:
                found = interface.call(fragment.selector + data, {}, fragment.kind)
            if found:
                decoded += 1
                assert can_be_served([found.arguments, fragment.kind == "error" and found.reason])
                assert len(terms(bytes(20), fragment.name, found.arguments)) <= 5 + len(data) // 16
    assert decoded > 100
