"""Finds events and calls by name and by the values of their arguments."""

import re
from collections.abc import Sequence
from typing import Any

from django.db.models import Q, TextField
from django.db.models.fields.json import KeyTextTransform
from django.db.models.functions import Cast, Length
from django.db.models.lookups import Exact, In
from rest_framework.exceptions import ValidationError

from explorer_api import filters
from explorer_api.filters import Filter, Walk
from indexer import registry
from indexer.abi import builtin
from indexer.abi.terms import term
from indexer.abi.types import Fragment, Parameter
from indexer.evm.hashes import keccak
from indexer.models import Chain, DecodedCall, DecodedEvent
from indexer.stages.decoding import TERMS, Decoding
from xchain.core.fields import Slice

_HEX = re.compile("0[xX][0-9a-fA-F]*")


def calls(chain: Chain, address: bytes | None, name: str | None, wanted: dict[str, str]) -> Filter:
    if not address or not (fragments := registry.interfaces(chain, [address])[address].fragments):
        raise ValidationError({"address": ["Filtering by function or argument needs a contract that has an ABI."]})
    _matching([fragment for fragment in fragments if fragment.kind == "function"], "function", name, wanted)
    return _stored(DecodedCall, address, name, wanted)


def events(chain: Chain, address: bytes | None, name: str | None, wanted: dict[str, str]) -> Filter:
    standard = [f for fragments in builtin.standard().values() for f in fragments if f.kind == "event"]
    if address and (fragments := registry.interfaces(chain, [address])[address].fragments):
        own = [fragment for fragment in fragments if fragment.kind == "event"]
        # The names that the replies show: the ABI's, where it has the event.
        shown = {fragment.declaration for fragment in own}
        _matching([*own, *(f for f in standard if f.declaration not in shown)], "event", name, wanted)
        return _stored(DecodedEvent, address, name, wanted)
    matching = _matching(standard, "event", name, wanted)
    words_only = [f for f in matching if not any(p.type.dynamic and p.name in wanted for p in f.inputs)]
    return filters.any_of([_shape(fragment, wanted) for fragment in words_only or matching])


def _matching(fragments: Sequence[Fragment], kind: str, name: str | None, wanted: dict[str, str]) -> list[Fragment]:
    """Those that have the name and the arguments. A misspelling is refused, not answered with nothing."""
    if not (found := [fragment for fragment in fragments if name in (None, fragment.name)]):
        raise ValidationError({kind: [f"The contract's ABI and the standards have no such {kind}."]})
    for path in wanted:
        if not (found := [fragment for fragment in found if _has(fragment.inputs, path.split("."))]):
            raise ValidationError({f"arg.{path}": [f"No such {kind} has this argument, as a single value."]})
    return found


def _has(parameters: Sequence[Parameter], path: list[str]) -> bool:
    for parameter in parameters:
        if parameter.name == path[0] or (not parameter.name and re.fullmatch("[0-9]{1,6}", path[0])):
            members = () if parameter.indexed else parameter.type.members
            return _has(members, path[1:]) if path[1:] else not members
    return False


def _stored(
    model: type[DecodedEvent | DecodedCall], address: bytes, name: str | None, wanted: dict[str, str]
) -> Filter:
    where = Q(address=address, name=name) if name else Q(address=address)
    terms = [[term(address, "", name)]] if name else []
    for path, value in wanted.items():
        key: Any = "arguments"
        for step in path.split("."):
            key = KeyTextTransform(step, key)
        # An indexed string is stored as its hash.
        forms = {value, value.lower() if _HEX.fullmatch(value) else value, f"0x{keccak(value.encode()).hex()}"}
        where &= Q(In(Cast(key, TextField()), sorted(forms)))
        terms.append([term(address, path, form) for form in sorted(forms)])
    leads = [tuple(Walk(TERMS[model], "term", one, "key") for one in forms) for forms in terms]
    return Filter(filters.among(model, where), leads, Decoding.name)


def _shape(event: Fragment, wanted: dict[str, str]) -> Filter:
    """The logs that are this standard event with these values, by their topics and data."""
    indexed = [parameter for parameter in event.inputs if parameter.indexed]
    others = [parameter for parameter in event.inputs if not parameter.indexed]
    shape = Q(**{f"topic{n}__isnull": n > len(indexed) for n in (1, 2, 3)})
    if not any(parameter.type.dynamic for parameter in others):
        shape &= Q(Exact(Length("data"), 32 * len(others)))
    for position, parameter in enumerate(others):
        if parameter.name in wanted:
            shape &= Q(Exact(Slice("data", 32 * position, 32), _word(parameter, wanted[parameter.name])))
    topics = [filters.topic(n, _word(p, wanted[p.name])) for n, p in enumerate(indexed, 1) if p.name in wanted]
    return filters.all_of([*topics, filters.topic(0, event.selector), Filter(shape)])


def _word(parameter: Parameter, value: str) -> bytes:
    kind = parameter.type.kind
    if kind == "address" and len(value) == 42 and _HEX.fullmatch(value):
        return int(value, 16).to_bytes(32)
    if kind == "bool" and value in ("true", "false"):
        return int(value == "true").to_bytes(32)
    if kind == "uint" and re.fullmatch("[0-9]{1,78}", value) and not int(value) >> 256:
        return int(value).to_bytes(32)
    fault = (
        "Register the contract's ABI to filter by this."
        if parameter.type.dynamic
        else f"Expected a {parameter.type.text}."
    )
    raise ValidationError({f"arg.{parameter.name}": [fault]})
