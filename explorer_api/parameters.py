"""Query and path parameters. A bad one gets a 400 that names it."""

import re
from typing import Any

from rest_framework import serializers

from xchain.core import keys

DEFAULT_LIMIT, MAX_LIMIT = 50, 1000


class HexField(serializers.Field[bytes, str, str, Any]):
    """Bytes as lower-case hex; accepted in any case."""

    def __init__(self, size: int | None = None, **kwargs: Any) -> None:
        self.size = size
        super().__init__(**kwargs)

    def to_internal_value(self, data: str) -> bytes:
        digits = 2 * (self.size or 0)
        if not re.fullmatch(f"0[xX][0-9a-fA-F]{{{digits}}}", data):
            raise serializers.ValidationError(f"Expected 0x and {digits} hex digits.")
        return bytes.fromhex(data[2:])

    def to_representation(self, value: bytes) -> str:
        return "0x" + value.hex()


class BlockField(serializers.Field[int | bytes, str, str, Any]):
    """A block's number, or its hash."""

    def to_internal_value(self, data: str) -> int | bytes:
        if re.fullmatch("0[xX][0-9a-fA-F]{64}", data):
            return bytes.fromhex(data[2:])
        if re.fullmatch("[0-9]{1,10}", data) and int(data) <= keys.MAX_BLOCK:
            return int(data)
        raise serializers.ValidationError(f"Expected a block number up to {keys.MAX_BLOCK}, or a block hash.")


class Parameters(serializers.Serializer[Any]):
    """Refuses what it does not know: a misspelt filter would otherwise give an unfiltered answer."""

    @classmethod
    def read(cls, given: Any) -> dict[str, Any]:
        parameters = cls(data=dict(given.items()))
        if unknown := sorted(given.keys() - parameters.fields.keys()):
            known = ", ".join(parameters.fields)
            raise serializers.ValidationError({unknown[0]: [f"Not a parameter of this route, which takes: {known}."]})
        if repeated := [name for name, values in getattr(given, "lists", list)() if len(values) > 1]:
            raise serializers.ValidationError({repeated[0]: ["Give it once."]})
        parameters.is_valid(raise_exception=True)
        return dict(parameters.validated_data)


class BlockPath(Parameters):
    block = BlockField()


class TransactionPath(Parameters):
    hash = HexField(32)


class ListParameters(Parameters):
    block = BlockField(required=False)
    address = HexField(20, required=False)
    limit = serializers.IntegerField(min_value=1, max_value=MAX_LIMIT, default=DEFAULT_LIMIT)
    order = serializers.ChoiceField(["desc", "asc"], default="desc")
    cursor = serializers.IntegerField(min_value=0, max_value=2**keys.CHAIN_SHIFT - 1, required=False)


class TransferParameters(ListParameters):
    token = HexField(20, required=False)
