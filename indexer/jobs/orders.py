"""Jobs and their results as bytes in a claim. Nothing is pickled, so a row cannot make a worker run foreign code."""

import dataclasses
from functools import cache
from typing import Any, NamedTuple, TypeVar, get_type_hints

import msgspec
from django.db import Error
from django.utils.module_loading import import_string

from indexer import store
from indexer.access import Access
from indexer.jobs.job import Job
from indexer.models import Chain
from xchain.core.errors import XchainError, one_line

T = TypeVar("T")

_TRAVELLING = (XchainError, store.Overtaken)


class Order(NamedTuple):
    access: bytes  # the same for all jobs of one access
    job: bytes


def _path(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


def _named(path: str, base: Any) -> Any:
    if not issubclass(kind := import_string(path), base):
        raise TypeError(f"{path} may not be named here")
    return kind


def _to_plain(value: object) -> object:
    if isinstance(value, range):
        return value.start, value.stop
    if isinstance(value, Chain):
        return value.pk, value.mandate
    if isinstance(value, _TRAVELLING):
        kind = next(kind for kind in type(value).__mro__ if kind.__init__ is Exception.__init__)  # type: ignore[misc]
        return _path(kind), str(value)
    if isinstance(value, Exception):
        what = "its database" if isinstance(value, Error) else type(value).__name__
        return _path(XchainError), f"a worker failed: {what}: {one_line(value)}"
    raise NotImplementedError(type(value))


def _from_plain(kind: type, plain: Any) -> object:
    if kind is range:
        return range(*plain)
    if kind is Chain:
        chain = Chain.objects.get(pk=plain[0])
        chain.mandate = plain[1]
        return chain
    return _named(plain[0], _TRAVELLING)(plain[1])


def _encode(value: object) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=_to_plain)


def _decode(data: bytes | msgspec.Raw, kind: Any) -> Any:
    return msgspec.msgpack.decode(data, type=kind, dec_hook=_from_plain)


def _pack(value: Any) -> bytes:
    return _encode(
        (_path(type(value)), {field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
    )


def unpack(data: bytes, base: type[T]) -> T:
    path, fields = _decode(data, tuple[str, msgspec.Raw])
    return _decode(fields, _named(path, base))  # type: ignore[no-any-return]


def write_order(access: Access, job: Job[Any]) -> bytes:
    return _encode(Order(_pack(access), _pack(job)))


def read_order(data: bytes) -> Order:
    return _decode(data, Order)  # type: ignore[no-any-return]


def write_result(result: object) -> bytes:
    return _encode((isinstance(result, Exception), result))


def read_result(job: Job[Any], data: bytes) -> Any:
    """Raises what the job raised."""
    failed, result = _decode(data, tuple[bool, msgspec.Raw])
    if failed:
        raise _decode(result, Exception)
    return _decode(result, _result_type(type(job)))


@cache
def _result_type(kind: type[Job[Any]]) -> Any:
    return get_type_hints(kind.run)["return"]
