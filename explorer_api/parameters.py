"""Query and path parameters. A bad one gets a 400 that names it."""

import re
from typing import Any

from rest_framework import serializers

from indexer.models import ContractAbi
from xchain.core import keys

DEFAULT_LIMIT, MAX_LIMIT = 50, 1000
MAX_ARGUMENTS = 8


class HexField(serializers.Field[bytes, str, str, Any]):
    """Bytes of one of these sizes, as hex in any case."""

    def __init__(self, *sizes: int, **kwargs: Any) -> None:
        self.sizes = sizes
        super().__init__(**kwargs)

    def to_internal_value(self, data: str) -> bytes:
        digits = [2 * size for size in self.sizes]
        if len(data) - 2 not in digits or not re.fullmatch("0[xX][0-9a-fA-F]*", data):
            raise serializers.ValidationError(f"Expected 0x and {' or '.join(map(str, digits))} hex digits.")
        return bytes.fromhex(data[2:])


class BlockField(serializers.Field[int | bytes, str, str, Any]):
    """A block's number, or its hash."""

    def to_internal_value(self, data: str) -> int | bytes:
        if re.fullmatch("0[xX][0-9a-fA-F]{64}", data):
            return bytes.fromhex(data[2:])
        if re.fullmatch("[0-9]{1,10}", data) and int(data) <= keys.MAX_BLOCK:
            return int(data)
        raise serializers.ValidationError(f"Expected a block number up to {keys.MAX_BLOCK}, or a block hash.")


class Uint256Field(serializers.Field[int, str, str, Any]):
    def to_internal_value(self, data: str) -> int:
        if not re.fullmatch("[0-9]{1,78}", data) or int(data) >> 256:
            raise serializers.ValidationError("Expected a decimal number below 2**256.")
        return int(data)


class RankField(serializers.Field[tuple[int, bytes], str, str, Any]):
    """A place among holders: a balance and an account."""

    def to_internal_value(self, data: str) -> tuple[int, bytes]:
        balance, _, account = data.partition("-")
        return Uint256Field().to_internal_value(balance), HexField(16).to_internal_value(f"0x{account}")


class Parameters(serializers.Serializer[Any]):
    """Refuses what it does not know: a misspelt filter would otherwise give an unfiltered answer."""

    takes_arguments = False  # as in arg.to=0x...

    @classmethod
    def read(cls, given: Any) -> dict[str, Any]:
        parameters = cls(data=dict(given.items()))
        args = {name: given[name] for name in given if name.startswith("arg.")} if cls.takes_arguments else {}
        if unknown := sorted(given.keys() - parameters.fields.keys() - args.keys()):
            known = ", ".join(parameters.fields) or "none"
            raise serializers.ValidationError({unknown[0]: [f"Not a parameter of this route, which takes: {known}."]})
        if repeated := [name for name, values in getattr(given, "lists", list)() if len(values) > 1]:
            raise serializers.ValidationError({repeated[0]: ["Give it once."]})
        parameters.is_valid(raise_exception=True)
        if unfit := [name for name, value in args.items() if "\0" in value] or list(args)[MAX_ARGUMENTS:]:
            raise serializers.ValidationError({unfit[0]: [f"At most {MAX_ARGUMENTS} arguments, and no NUL."]})
        named = {"args": {name.removeprefix("arg."): value for name, value in args.items()}} if args else {}
        return dict(parameters.validated_data) | named


class Path(Parameters):
    """Whatever a route has in its path."""

    block = BlockField(required=False)
    hash = HexField(32, required=False)
    address = HexField(20, required=False)
    holder = HexField(20, required=False)
    token_id = Uint256Field(required=False)
    selector = HexField(4, 32, required=False)


class _Page(Parameters):
    limit = serializers.IntegerField(min_value=1, max_value=MAX_LIMIT, default=DEFAULT_LIMIT)


class ListParameters(_Page):
    block = BlockField(required=False)
    address = HexField(20, required=False)
    order = serializers.ChoiceField(["desc", "asc"], default="desc")
    cursor = serializers.IntegerField(min_value=0, max_value=2**keys.CHAIN_SHIFT - 1, required=False)


class TransactionParameters(ListParameters):
    takes_arguments = True
    function = serializers.CharField(required=False)


class LogParameters(ListParameters):
    takes_arguments = True
    event = serializers.CharField(required=False)


class TransferParameters(ListParameters):
    token = HexField(20, required=False)


class FrameParameters(ListParameters):
    transaction = HexField(32, required=False)


class InternalParameters(FrameParameters):
    include_failed = serializers.BooleanField(default=False)


class KeyedPage(_Page):
    cursor = HexField(16, 20, required=False)


class HolderParameters(_Page):
    token_id = Uint256Field(required=False)
    cursor = RankField(required=False)


class AtBlock(Parameters):
    block = BlockField(required=False)


class BalanceParameters(AtBlock):
    token_id = Uint256Field(required=False)


class AbiVersion(Parameters):
    version = serializers.IntegerField(min_value=1, max_value=2**31 - 1, required=False)


class AbiParameters(Parameters):
    name = serializers.CharField(required=False)
    source = serializers.ChoiceField(ContractAbi.Source.values, default=ContractAbi.Source.PUBLIC.value)  # type: ignore[assignment]
    verified = serializers.BooleanField(default=False)


class Submission(Parameters):
    signature = serializers.CharField()
    selector = serializers.CharField(required=False)
