"""Seeded damage to real documents. FUZZ_ROUNDS multiplies the number of tries, and FUZZ_SEED picks others."""

import json
import os
import random
import re
from collections import defaultdict
from contextlib import contextmanager

import msgspec

ROUNDS, SEED = int(os.environ.get("FUZZ_ROUNDS", "1")), os.environ.get("FUZZ_SEED", "0")


class Spelled:
    """A value that the encoders would not write."""

    def __init__(self, as_json, as_msgpack):
        self.json, self.msgpack = as_json, msgspec.Raw(as_msgpack)

    def __repr__(self):
        return f"Spelled({self.json[:20]!r}, {len(self.json)} long)"


_HOSTILE = [
    *(None, True, False, 0, 1, -1, 1.5, 1e308, 2**31, 2**32, 2**53, 2**63 - 1, 2**63, 2**64 - 1, -(2**63)),
    *("", " ", "0x", "0x0", "1", "\0", "a\0b", "'\"`\\;--{}%s", "}]", "é😀", "x" * 70_000, "0x" + "f" * 64),
    *([], [[]], [None], [{}], ["0x"], {}, {"": None}, {"a": []}, {"__xbin__": "AA=="}, {"__xbin__": "é"}),
    *(Spelled("[" * deep + "]" * deep, b"\x91" * deep + b"\x90") for deep in (200, 2900, 50_000)),
    Spelled('"\\ud800"', b"\xa3\xed\xa0\x80"),
    Spelled("9" * 400, b"\xdd\xff\xff\xff\xff"),
    Spelled("9" * 5000, b"\xdf\xff\xff\xff\xff"),
    Spelled("1e999", b"\xc6\xff\xff\xff\xff"),
    Spelled("NaN", b"\xd6\xff\0\0\0\0"),
]


def tries(count, salt=""):
    """A generator of random numbers for each try."""
    return (random.Random(f"{SEED}{salt}/{number}") for number in range(count * ROUNDS))


@contextmanager
def noting(*facts):
    try:
        yield
    except BaseException as error:
        error.add_note(repr(facts)[:600])
        raise


def _near(value, rng):
    if isinstance(value, str | bytes) and value:
        at, own = rng.randrange(len(value)), str if isinstance(value, str) else str.encode
        close = [value[:-1], value[:-2], value[2:], value * 2, value.upper(), value + own("00"), own("00") + value[2:]]
        close += [value[:at] + own(letter) + value[at + 1 :] for letter in "07a_ -\0٣"]
        return rng.choice(close)
    if isinstance(value, int):
        return rng.choice([value + 1, value // 2, -value // 2, str(value), float(value)])
    if isinstance(value, list) and value:
        return rng.choice([value[::-1], value[1:], value[:-1], value * 2, value[0]])
    return [value]


class Mutator:
    """Each kind of place is as likely as any other, however many rows have it."""

    def __init__(self, document, *, tuples=False):
        self.document, self._tuples, kinds = document, tuples, defaultdict(list)
        waiting = [((), (), document)]
        while waiting:
            path, kind, value = waiting.pop()
            kinds[kind].append(path)
            if isinstance(value, dict):
                waiting += [((*path, key), (*kind, key), item) for key, item in value.items()]
            elif isinstance(value, list):
                fields = tuples and len(set(map(type, value))) > 1
                waiting += [((*path, at), (*kind[-6:], at * fields), item) for at, item in enumerate(value)]
        self._places = list(kinds.values())
        self._outer = [paths for paths in self._places if len(paths[0]) < 3]

    def __call__(self, rng):
        """A changed copy, and what was changed."""
        path = rng.choice(rng.choice(self._outer if rng.random() < 0.2 else self._places))
        holder = top = [self.document]
        key = 0
        for step in path:
            holder[key] = holder[key].copy()
            holder, key = holder[key], step
        how = rng.random()
        if how < 0.08 and path:
            del holder[key]
            return top[0], (path, "dropped")
        if how < 0.14 and isinstance(holder, dict):
            name = rng.choice([rng.choice(list(holder)), "", "\0", "other", key.upper(), key + "`"])
            holder[name] = holder.pop(key) if how < 0.11 else rng.choice(_HOSTILE)
            return top[0], (path, "as", name, repr(holder[name])[:80])
        if how < 0.2:
            holder[key] = self.document
            for step in rng.choice(rng.choice(self._places)):
                holder[key] = holder[key][step]
        else:
            holder[key] = _near(holder[key], rng) if how < 0.55 else rng.choice(_HOSTILE)
        return top[0], (path, repr(holder[key])[:80])

    def json(self, rng):
        changed, what = self(rng)
        return (garbled(to_json(self.document), rng), "garbled") if rng.random() < 0.05 else (to_json(changed), what)

    def msgpack(self, rng):
        changed, what = self(rng)
        encode = msgspec.msgpack.Encoder(enc_hook=lambda value: value.msgpack).encode
        return (garbled(encode(self.document), rng), "garbled") if rng.random() < 0.1 else (encode(changed), what)


def to_json(document):
    return msgspec.json.encode(document, enc_hook=lambda value: msgspec.Raw(value.json.encode()))


def garbled(data, rng):
    at = rng.randrange(len(data))
    junk = rng.choice([b"", b"\0", b"\xff", b'"', b"\\", b",", b"]", b"}", b"{", rng.randbytes(3)])
    return data[:at] if rng.random() < 0.2 else data[:at] + junk + data[at + rng.randrange(3) :]


def reworded(text, words, rng):
    """For languages: a few of its tokens dropped, repeated, or replaced by its own or by `words`."""
    tokens = re.findall(r"\w+|`\w+`|.", text, re.DOTALL)
    for _ in range(rng.choice([1, 1, 2, 3])):
        at, other = rng.randrange(len(tokens)), rng.choice(rng.choice([tokens, words, words]))
        tokens[at] = rng.choice(["", other, f"{tokens[at]} {other} ", f" {other} {tokens[at]}", tokens[at] * 2])
    return "".join(tokens)


def depth(value):
    levels, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        levels, level = levels + 1, [m for item in level for m in (item.values() if isinstance(item, dict) else item)]
    return levels


def can_be_served(value):
    """As a reply's JSON, from well down a call stack."""
    return depth(value) < 100 and bool(json.dumps(value, allow_nan=False, ensure_ascii=False).encode())
