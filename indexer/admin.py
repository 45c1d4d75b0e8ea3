"""The index in Django's admin, read-only: an edited row would no longer match its hashes."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

from django.contrib import admin
from django.core.paginator import Paginator
from django.db import models
from django.http import HttpRequest

from indexer import models as index
from indexer.admin_forms import AbiForm, SignatureForm
from indexer.models import BlockRow, Chain
from xchain.core import keys
from xchain.core.fields import BytesField
from xchain.core.redaction import redact

_MOST_COUNTED = 10_000


def _shown(field: "models.Field[Any, Any]") -> str | Callable[[models.Model], str | None]:
    if not isinstance(field, BytesField):
        return field.name

    @admin.display(description=str(field.verbose_name))
    def as_hex(row: models.Model) -> str | None:
        return None if (value := getattr(row, field.name)) is None else "0x" + value.hex()

    as_hex.__name__ = field.name
    return as_hex


class ReadOnlyAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    columns: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    @cached_property
    def _fields(self) -> dict[str, Any]:
        return {field.name: _shown(field) for field in self.opts.concrete_fields if field.name not in self.hidden}

    def get_list_display(self, request: HttpRequest) -> Any:
        return [self._fields.get(name, name) for name in self.columns]

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return list((dict(zip(self.columns, self.columns, strict=True)) | self._fields).values())

    get_readonly_fields = get_fields


@admin.register(Chain)
class ChainAdmin(ReadOnlyAdmin):
    columns = ("chain_id", "profile", "nodes", "head", "error", "halt")
    hidden = ("rpc_urls", "ws_urls")

    def nodes(self, chain: Chain) -> str:
        return ", ".join(map(redact, chain.rpc_urls + chain.ws_urls))

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        return False  # a filter such as rpc_urls__icontains would spell out a password


class _OfChainAdmin(ReadOnlyAdmin):
    list_select_related = True


class _CappedPaginator(Paginator):  # type: ignore[type-arg]
    @cached_property
    def count(self) -> int:
        return int(self.object_list[:_MOST_COUNTED].count())  # type: ignore[attr-defined]


class _ChainFilter(admin.SimpleListFilter):
    title = parameter_name = "chain"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(str(chain.ordinal), str(chain)) for chain in Chain.objects.all()]

    def queryset(self, request: HttpRequest, queryset: models.QuerySet[BlockRow]) -> models.QuerySet[BlockRow]:
        if (chosen := self.value()) in dict(self.lookup_choices):
            return queryset.filter(pk__range=keys.bounds(int(chosen or 0)))
        return queryset


class _BigTableAdmin(ReadOnlyAdmin):
    """Never counts or sorts a whole table."""

    ordering = ["-pk"]
    paginator = _CappedPaginator
    show_facets = admin.ShowFacets.NEVER
    show_full_result_count = False
    sortable_by = ()


class _BlockRowAdmin(_BigTableAdmin):
    list_filter = [_ChainFilter]
    search_fields = ["id"]
    search_help_text = "A hash or an address."

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        if not (term := search_term.strip()):
            return queryset, False
        if not re.fullmatch("0x([0-9a-fA-F]{2})+", term):
            return queryset.none(), False
        indexed = [(own.fields[0], bytes.fromhex(term[2:])) for own in self.opts.indexes]
        return queryset.filter(models.Q(*indexed, _connector=models.Q.OR)) if indexed else queryset.none(), False


class _ListOnlyAdmin(_BigTableAdmin):
    """Its keys are bytes, which do not go into a URL."""

    list_display_links = None


class _AddingAdmin(_BigTableAdmin):
    adding_form: Any

    def has_add_permission(self, request: HttpRequest) -> bool:
        return admin.ModelAdmin.has_add_permission(self, request)

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return super().get_fields(request, obj) if obj else self.adding_form.Meta.fields

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return super().get_fields(request, obj) if obj else ()

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        return super().get_form(request, obj, change, **kwargs) if obj else self.adding_form

    def save_form(self, request: HttpRequest, form: Any, change: bool) -> Any:
        form.save(commit=False)  # Django expects its side effect
        return form.add()

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        """The form has."""


admin.site.register(
    index.ContractAbi,
    _AddingAdmin,
    columns=("chain", "address", "version", "name", "source", "verified"),
    adding_form=AbiForm,
)
admin.site.register(index.Signature, _AddingAdmin, columns=("selector", "text", "source"), adding_form=SignatureForm)
for _model, _base, _columns in (
    (index.IndexedRange, _OfChainAdmin, "chain stage first last"),
    (index.ParkedBlock, _OfChainAdmin, "chain number reason tried_at"),
    (index.Reorg, _OfChainAdmin, "chain first depth seen_at"),
    (index.Block, _BlockRowAdmin, "number hash timestamp transaction_count"),
    (index.Transaction, _BlockRowAdmin, "block_number hash sender recipient value success"),
    (index.Log, _BlockRowAdmin, "block_number log_index address topic0"),
    (index.TokenTransfer, _BlockRowAdmin, "block_number standard token sender recipient value token_id"),
    (index.Withdrawal, _BlockRowAdmin, "block_number index address amount"),
    (index.InternalTransaction, _BlockRowAdmin, "block_number kind sender recipient value success"),
    (index.CreatedContract, _BlockRowAdmin, "block_number kind creator address"),
    (index.BalanceCorrection, _BlockRowAdmin, "block_number token holder token_id summed actual"),
    (index.Token, _ListOnlyAdmin, "chain address standard name symbol decimals total_supply"),
    (index.ProxyLink, _BigTableAdmin, "chain proxy target kind block"),
):
    admin.site.register(_model, _base, columns=tuple(_columns.split()))
