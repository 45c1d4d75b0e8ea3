"""Column types that are exact on every database."""

import json
from typing import TYPE_CHECKING, Any

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.backends.ddl_references import Statement

if TYPE_CHECKING:
    _Field = models.Field[Any, Any]
    _BigInteger = models.BigIntegerField[int, int]
else:
    _Field, _BigInteger = models.Field, models.BigIntegerField

SQLITE_MAX_INTEGER = 2**63 - 1


def sqlite_uint256(value: int | None) -> int | bytes | None:
    """SQLite sorts blobs after integers and bytewise among themselves, so this form keeps numeric order."""
    return value if value is None or value <= SQLITE_MAX_INTEGER else value.to_bytes(32)


class Uint256Field(_Field):
    """A whole number from 0 to 2**256 - 1. SQLite can compare and sort these, but not add them."""

    def db_type(self, connection: BaseDatabaseWrapper) -> str:
        return "blob" if connection.vendor == "sqlite" else "numeric(78, 0)"

    def to_python(self, value: Any) -> int | None:
        if value is None:
            return None
        return int.from_bytes(value) if isinstance(value, bytes) else int(value)

    def from_db_value(self, value: Any, *_: Any) -> int | None:
        return value if value is None or type(value) is int else self.to_python(value)

    def get_db_prep_value(self, value: Any, connection: BaseDatabaseWrapper, prepared: bool = False) -> Any:
        number = self.to_python(value)
        if number is not None and (isinstance(value, float) or number >> 256):
            raise ValueError(f"{value!r} is not a uint256")
        return sqlite_uint256(number) if connection.vendor == "sqlite" else number


class BytesField(_Field):
    """A hash, an address or chain data, as `bytes`."""

    def db_type(self, connection: BaseDatabaseWrapper) -> str:
        return "blob" if connection.vendor == "sqlite" else "bytea"


class Slice(models.Func):
    """`size` bytes of a BytesField, from the offset `start`."""

    function = "substr"

    def __init__(self, column: str, start: int, size: int) -> None:
        super().__init__(column, start + 1, size, output_field=BytesField())


def json_text(value: Any) -> str | None:
    return None if value is None else json.dumps(value, separators=(",", ":"))


class JsonTextField(_Field):
    """JSON kept as ASCII text, because jsonb refuses NUL and reorders keys."""

    def db_type(self, connection: BaseDatabaseWrapper) -> str:
        return "text"

    def from_db_value(self, value: str | None, *_: Any) -> Any:
        return None if value is None else json.loads(value)

    def get_prep_value(self, value: Any) -> str | None:
        return json_text(value)


class KeyField(_BigInteger):
    """A packed key (see `keys`)."""

    def db_type(self, connection: BaseDatabaseWrapper) -> str:
        # Only this spelling makes it SQLite's rowid, which saves an index on every table.
        return "integer" if connection.vendor == "sqlite" else "bigint"


class KeyedIndex(models.Index):
    """An index on (column, id), which serves a filter, its order and its paging."""

    def create_sql(
        self, model: type[models.Model], schema_editor: BaseDatabaseSchemaEditor, using: str = "", **kwargs: Any
    ) -> Statement:
        # SQLite ends every index with the rowid already.
        fields = self.fields if schema_editor.connection.vendor == "sqlite" else [*self.fields, "id"]
        index = models.Index(fields=fields, name=self.name, condition=self.condition)
        return index.create_sql(model, schema_editor, using, **kwargs)
