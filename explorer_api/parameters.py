"""Query and path parameters. A bad one gets a 400 that names it."""

import re
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from indexer.models import ContractAbi, TokenTransfer
from xchain.core import keys

DEFAULT_LIMIT, MAX_LIMIT = 50, 1000
MAX_ARGUMENTS = 8
FORMATS = ["json", "csv", "jsonl"]

_CURSOR = "From `next`."
_NO_CURSOR = "Expected the cursor of a `next` link."


def _text(pattern: str) -> dict[str, Any]:
    return {"type": "string", "pattern": f"^({pattern})$"}


class HexField(serializers.Field[bytes, str, str, Any]):
    """Bytes of one of these sizes, as hex in any case."""

    def __init__(self, *sizes: int, **kwargs: Any) -> None:
        self.sizes = sizes
        super().__init__(**kwargs)
        digits = "|".join(f"[0-9a-fA-F]{{{2 * size}}}" for size in sizes)
        extend_schema_field(_text(f"0[xX]({digits})"))(self)  # type: ignore[type-var]

    def to_internal_value(self, data: str) -> bytes:
        digits = [2 * size for size in self.sizes]
        if len(data) - 2 not in digits or not re.fullmatch("0[xX][0-9a-fA-F]*", data):
            raise serializers.ValidationError(f"Expected 0x and {' or '.join(map(str, digits))} hex digits.")
        return bytes.fromhex(data[2:])


@extend_schema_field(_text("[0-9]{1,10}|0[xX][0-9a-fA-F]{64}"))
class BlockField(serializers.Field[int | bytes, str, str, Any]):
    """A block's number, or its hash."""

    def to_internal_value(self, data: str) -> int | bytes:
        if re.fullmatch("0[xX][0-9a-fA-F]{64}", data):
            return bytes.fromhex(data[2:])
        if re.fullmatch("[0-9]{1,10}", data) and int(data) <= keys.MAX_BLOCK:
            return int(data)
        raise serializers.ValidationError(f"Expected a block number up to {keys.MAX_BLOCK}, or a block hash.")


@extend_schema_field(_text("[0-9]{1,78}"))
class Uint256Field(serializers.Field[int, str, str, Any]):
    def to_internal_value(self, data: str) -> int:
        if not re.fullmatch("[0-9]{1,78}", data) or int(data) >> 256:
            raise serializers.ValidationError("Expected a decimal number below 2**256.")
        return int(data)


class NumberField(serializers.IntegerField):
    """A block's number."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(min_value=0, max_value=keys.MAX_BLOCK, **kwargs)


@extend_schema_field(_text("([0-9]{1,78}-){1,2}[0-9a-f]{32}"))
class RankField(serializers.Field[tuple[Any, ...], str, str, Any]):
    """A place among holdings: this many numbers, then an account."""

    def __init__(self, numbers: int, **kwargs: Any) -> None:
        self.numbers = numbers
        super().__init__(**kwargs)

    def to_internal_value(self, data: str) -> tuple[Any, ...]:
        *numbers, account = data.split("-")
        if len(numbers) != self.numbers:
            raise serializers.ValidationError(_NO_CURSOR)
        return *map(Uint256Field().to_internal_value, numbers), HexField(16).to_internal_value(f"0x{account}")


@extend_schema_field(_text("[0-9]{1,17}(-[0-9]{1,17}){2}"))
class PlacesField(serializers.Field[list[int], str, str, Any]):
    """A cursor for each of the three lists that a history merges."""

    def to_internal_value(self, data: str) -> list[int]:
        if not re.fullmatch("[0-9]{1,17}(-[0-9]{1,17}){2}", data):
            raise serializers.ValidationError(_NO_CURSOR)
        return list(map(int, data.split("-")))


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

    block = BlockField(required=False, help_text="A block's number or hash.")
    hash = HexField(32, required=False, help_text="A transaction's hash.")
    address = HexField(20, required=False)
    holder = HexField(20, required=False)
    token_id = Uint256Field(required=False)
    selector = HexField(4, 32, required=False, help_text="Of a function or an error, or an event's first topic.")


class Page(Parameters):
    """A list. Its route answers with `results`, and with the next page's cursor in `next`."""

    limit = serializers.IntegerField(min_value=1, max_value=MAX_LIMIT, default=DEFAULT_LIMIT)
    format = serializers.ChoiceField(
        FORMATS, default="json", help_text="`csv` and `jsonl` stream every row, or the first `limit` if that is given."
    )


class OrderedPage(Page):
    order = serializers.ChoiceField(["desc", "asc"], default="desc", help_text="`desc` gives the newest first.")
    cursor = serializers.IntegerField(min_value=0, max_value=2**keys.CHAIN_SHIFT - 1, required=False, help_text=_CURSOR)


class RangePage(OrderedPage):
    from_block = NumberField(required=False, help_text="The lowest block.")
    to_block = NumberField(required=False, help_text="The highest block.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if attrs.get("from_block", 0) > attrs.get("to_block", keys.MAX_BLOCK):
            raise serializers.ValidationError({"from_block": ["It is above to_block."]})
        return attrs


class HistoryParameters(RangePage):
    cursor = PlacesField(required=False, help_text=_CURSOR)  # type: ignore[assignment]


class ListParameters(RangePage):
    block = BlockField(required=False, help_text="Only this block, by number or hash.")
    address = HexField(20, required=False, help_text="Only what this address took part in.")


class _Directed(Parameters):
    """`from` is a keyword, so it cannot be an attribute."""

    def get_fields(self) -> dict[str, Any]:
        return super().get_fields() | {
            "from": HexField(20, required=False, source="sender"),
            "to": HexField(20, required=False, source="recipient"),
        }


class TransactionParameters(_Directed, ListParameters):
    takes_arguments = True
    function = serializers.CharField(required=False, help_text="A function's name, in the ABI of `address`.")


class InTransaction(ListParameters):
    transaction = HexField(32, required=False, help_text="Only this transaction's.")


class LogParameters(InTransaction):
    takes_arguments = True
    topic0 = HexField(32, required=False)
    topic1 = HexField(32, 20, required=False, help_text="A word, or an address.")
    topic2 = HexField(32, 20, required=False, help_text="A word, or an address.")
    topic3 = HexField(32, 20, required=False, help_text="A word, or an address.")
    event = serializers.CharField(required=False, help_text="An event's name: a standard one, or in the ABI.")


class TransferParameters(_Directed, InTransaction):
    token = HexField(20, required=False)
    token_id = Uint256Field(required=False, help_text="One NFT of `token`.")
    standard = serializers.ChoiceField(list(TokenTransfer.STANDARDS.values()), required=False)


class CorrectionParameters(ListParameters):
    token = HexField(20, required=False)


class InternalParameters(_Directed, InTransaction):
    include_failed = serializers.BooleanField(default=False)


class KeyedPage(Page):
    cursor = HexField(16, 20, required=False, help_text=_CURSOR)


class HolderParameters(Page):
    token_id = Uint256Field(required=False, help_text="One ERC-1155 id.")
    cursor = RankField(1, required=False, help_text=_CURSOR)


class NftParameters(Page):
    cursor = RankField(2, required=False, help_text=_CURSOR)


class AtBlock(Parameters):
    block = BlockField(required=False, help_text="As of this block, by number or hash. By default, the latest.")


class BalanceParameters(AtBlock):
    token_id = Uint256Field(required=False, help_text="Needed for ERC-1155.")


class AtTime(Parameters):
    timestamp = serializers.IntegerField(min_value=0, max_value=2**63 - 1, help_text="Unix seconds.")
    closest = serializers.ChoiceField(["before", "after"], default="before", help_text="Both include that second.")


class AbiVersion(Parameters):
    version = serializers.IntegerField(min_value=1, max_value=2**31 - 1, required=False)


class AbiParameters(Parameters):
    name = serializers.CharField(required=False)
    source = serializers.ChoiceField(ContractAbi.Source.values, default=ContractAbi.Source.PUBLIC.value)  # type: ignore[assignment]
    verified = serializers.BooleanField(default=False)


class Submission(Parameters):
    signature = serializers.CharField()
    selector = serializers.CharField(required=False)
