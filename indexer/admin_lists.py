"""The admin's lists: paged by key and searched by index, so that they open at once at any size."""

import re
from typing import Any

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import ChangeList
from django.db.models import QuerySet
from django.http import HttpRequest

from indexer.models import BlockRow, Chain, Transaction
from xchain.core import keys
from xchain.core.fields import BytesField

_BEFORE = "before"


class ChainFilter(admin.SimpleListFilter):
    title = parameter_name = "chain"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(str(chain.ordinal), str(chain)) for chain in Chain.objects.all()]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if (chosen := self.value()) is None or chosen not in dict(self.lookup_choices):
            return queryset
        if issubclass(queryset.model, BlockRow):
            return queryset.filter(pk__range=keys.bounds(int(chosen)))
        return queryset.filter(chain=chosen)


class KeyedList(ChangeList):
    """The newest first. It stands in for its own paginator."""

    template_name = "admin/keyed_pages.html"
    model_admin: Any

    def get_filters_params(self, params: Any = None) -> Any:
        return {name: value for name, value in super().get_filters_params(params).items() if name != _BEFORE}

    def get_query_string(self, new_params: Any = None, remove: Any = None) -> str:
        return super().get_query_string({_BEFORE: None} | (new_params or {}), remove)

    def get_queryset(self, request: HttpRequest, exclude_parameters: Any = None) -> Any:
        term, self.query = self.query, ""  # Django would look for it as text
        rows = super().get_queryset(request, exclude_parameters).order_by("-pk")
        self.query = term
        return rows

    def get_results(self, request: HttpRequest) -> None:
        rows, size, before = self.queryset, self.list_per_page, request.GET.get(_BEFORE)
        self.filter_params.pop(_BEFORE, None)  # a new search starts at the top
        if before:
            rows = rows.filter(pk__lt=self._key(before))
        if term := self.query.strip():
            rows = rows.filter(pk__in=sorted(self._matching(rows, term, size + 1), reverse=True)[: size + 1])
        found = list(rows[: size + 1])
        last = found[size - 1].pk if len(found) > size else None
        self.older = last and self.get_query_string({_BEFORE: last.hex() if isinstance(last, bytes) else last})
        self.newest = before and self.get_query_string()
        self.result_list = found[:size]
        self.result_count = self.full_result_count = len(self.result_list)
        self.show_full_result_count = self.show_admin_actions = self.can_show_all = self.multi_page = False
        self.paginator = self

    def _key(self, text: str) -> int | bytes:
        if isinstance(self.opts.pk, BytesField) and re.fullmatch("([0-9a-f]{2}){1,40}", text):
            return bytes.fromhex(text)
        if not isinstance(self.opts.pk, BytesField) and re.fullmatch("[0-9]{1,19}", text) and not int(text) >> 63:
            return int(text)
        raise IncorrectLookupParameters

    def _matching(self, rows: QuerySet[Any], term: str, count: int) -> set[Any]:
        """One short walk for each index, where OR would collect every match before sorting."""
        return {key for walk in self._walks(rows, term) for key in walk.values_list("pk", flat=True)[:count]}

    def _walks(self, rows: QuerySet[Any], term: str) -> list[QuerySet[Any]]:
        chains, columns = Chain.objects.all(), self.model_admin.searched
        of_blocks = issubclass(self.model, BlockRow)
        if of_blocks and re.fullmatch("[0-9]{1,10}", term) and (number := int(term)) <= keys.MAX_BLOCK:
            return [rows.filter(pk__range=chain.bounds(number, number)) for chain in chains]
        if not (found := re.fullmatch("(?:0[xX])?((?:[0-9a-fA-F]{2}){4,32})", term)):
            return []
        value = bytes.fromhex(found[1])
        if "key" in columns:
            return [rows.filter(pk__in=[chain.address_key(value) for chain in chains])]
        if not of_blocks:  # these indexes start with the chain
            rows = rows.filter(chain__in=list(chains)) if hasattr(self.model, "chain") else rows
        elif len(value) == 32 and "hash" in columns:
            return [rows.filter(hash=value).order_by()]
        elif len(value) == 32 and hasattr(self.model, "transaction"):
            sent = Transaction.objects.filter(hash=value).values_list("pk", "block_id")
            return [rows.filter(pk__range=(block, block | keys.MAX_POSITION), transaction=key) for key, block in sent]
        return [rows.filter(**{column: value}) for column in columns if column != "hash"]
