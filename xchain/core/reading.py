"""Runs querysets that return many rows. The ORM's work on each value and object takes longer than the query."""

from types import NoneType
from typing import Any, TypeVar

from django.core.exceptions import EmptyResultSet
from django.db import connection
from django.db.models import Model, QuerySet
from django.db.models.base import ModelState

from xchain.core.database import is_sqlite
from xchain.core.fields import Uint256Field

Row = tuple[Any, ...]
Instance = TypeVar("Instance", bound=Model)


def values(query: QuerySet[Any, Any]) -> list[Row]:
    """What `list(query)` gives, for a `values_list`."""
    return list(zip(*_columns(query.query.get_compiler(connection=connection)), strict=True))


def instances(query: QuerySet[Instance]) -> list[Instance]:
    """What `list(query)` gives, but rows share the objects that `select_related` joins, which may not be null."""
    compiler: Any = query.query.get_compiler(connection=connection)
    if not (columns := _columns(compiler)):
        return []
    found = _objects(compiler, compiler.klass_info, columns)
    for name, at in compiler.annotation_col_map.items():
        for instance, value in zip(found, columns[at], strict=True):
            instance.__dict__[name] = value
    return found


def numbers_as_integers(cursor: Any) -> None:
    """For a cursor of psycopg's, which would make a Decimal of each."""
    from psycopg import postgres, pq

    cursor.adapters.register_loader("numeric", cursor.adapters.get_loader(postgres.types["int8"].oid, pq.Format.TEXT))


def _columns(compiler: Any) -> list[Row]:
    try:
        statement = compiler.as_sql()
    except EmptyResultSet:
        return []
    with connection.cursor() as cursor:
        if not is_sqlite():
            numbers_as_integers(cursor)
        cursor.execute(*statement)
        columns = list(zip(*cursor.fetchall(), strict=True))
    converting = compiler.get_converters([selected for selected, _, _ in compiler.select]) if columns else {}
    for at, (converters, selected) in converting.items():
        ready = {int, NoneType} if isinstance(selected.output_field, Uint256Field) else {NoneType}
        for convert in () if ready.issuperset(map(type, columns[at])) else converters:
            columns[at] = tuple([v if type(v) in ready else convert(v, selected, connection) for v in columns[at]])
    return columns


def _objects(compiler: Any, table: dict[str, Any], columns: list[Row]) -> list[Any]:
    """One for each row. They are made as unpickling makes them, without `__init__`."""
    model, places = table["model"], table["select_fields"]
    names = [compiler.select[at][0].target.attname for at in places]
    keys = columns[places[names.index(model._meta.pk.attname)]]
    joins = table.get("related_klass_infos", ())
    joined = {join["field"].cache_name: _objects(compiler, join, columns) for join in joins}
    made, alias = {}, connection.alias
    for at, (key, row) in enumerate(zip(keys, zip(*[columns[place] for place in places], strict=True), strict=True)):
        if key not in made:
            state: Any = ModelState()
            state.adding, state.db = False, alias
            state.fields_cache = {name: others[at] for name, others in joined.items()}
            instance = made[key] = model.__new__(model)
            instance.__dict__ = dict(zip(names, row, strict=True), _state=state)
    return [made[key] for key in keys]
