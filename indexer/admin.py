"""The index in Django's admin, read-only: an edited row would no longer match its hashes."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from django.contrib import admin
from django.db import models
from django.http import HttpRequest
from django.utils.html import format_html
from unfold.admin import ModelAdmin

from indexer import models as index
from indexer.admin_forms import AbiForm, SignatureForm
from indexer.admin_lists import ChainFilter, KeyedList
from indexer.models import Chain
from xchain.core import formats
from xchain.core.fields import BytesField, JsonTextField, json_text
from xchain.core.redaction import redact


def _shown(field: "models.Field[Any, Any]", *, short: bool) -> str | Callable[[models.Model], str | None]:
    if not isinstance(field, BytesField | JsonTextField) and field.name != "timestamp":
        return field.name

    @admin.display(description=str(field.verbose_name))
    def as_text(row: models.Model) -> str | None:
        if (value := getattr(row, field.name)) is None:
            return None
        if field.name == "timestamp":
            return formats.moment(value)
        whole = "0x" + value.hex() if isinstance(value, bytes) else str(json_text(value))
        if short:
            return format_html('<span class="hex" title="{}">{}</span>', whole, formats.shortened(whole))
        return format_html('<span class="hex whole">{}</span>', whole)

    as_text.__name__ = field.name
    return as_text


class ReadOnlyAdmin(ModelAdmin):  # type: ignore[misc]
    """Its list never counts or sorts a whole table."""

    columns: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    searched: tuple[str, ...] = ()  # columns of bytes that lead an index

    actions = None
    list_per_page = 50
    list_select_related = False
    ordering = ["-pk"]
    show_facets = admin.ShowFacets.NEVER
    sortable_by = ()

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        return lookup == "chain"  # others would read a whole table, or spell out the password in rpc_urls

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> Any:
        return KeyedList

    def get_queryset(self, request: HttpRequest) -> Any:
        related = [name for name in self.columns if name in ("chain", "user")]
        return super().get_queryset(request).prefetch_related(*related)

    def get_search_fields(self, request: HttpRequest) -> Any:
        return self.searched

    @cached_property
    def _stored(self) -> dict[str, Any]:
        return {field.name: field for field in self.opts.concrete_fields if field.name not in self.hidden}

    def get_list_display(self, request: HttpRequest) -> Any:
        return [_shown(self._stored[name], short=True) if name in self._stored else name for name in self.columns]

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return self._fields

    get_readonly_fields = get_fields

    @cached_property
    def _fields(self) -> list[Any]:
        stored = {name: _shown(field, short=False) for name, field in self._stored.items()}
        return list((dict(zip(self.columns, self.columns, strict=True)) | stored).values())


@admin.register(Chain)
class ChainAdmin(ReadOnlyAdmin):
    columns = ("chain_id", "profile", "nodes", "head", "error", "halt")
    hidden = ("rpc_urls", "ws_urls")

    def nodes(self, chain: Chain) -> str:
        return ", ".join(map(redact, chain.rpc_urls + chain.ws_urls))


class _OfChainAdmin(ReadOnlyAdmin):
    list_filter = [ChainFilter]


class _BlockRowAdmin(_OfChainAdmin):
    search_help_text = "A hash, an address or a block number"

    def get_search_fields(self, request: HttpRequest) -> Any:
        return self.searched or ["id"]


class _TokenAdmin(ReadOnlyAdmin):
    list_display_links = None  # its keys are bytes, which do not go into a URL


class AddingAdmin(ReadOnlyAdmin):
    adding_form: Any

    def has_add_permission(self, request: HttpRequest) -> bool:
        return admin.ModelAdmin.has_add_permission(self, request)

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return super().get_fields(request, obj) if obj else self.adding_form.Meta.fields

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return super().get_fields(request, obj) if obj else ()

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        return [(None, {"fields": self.get_fields(request, obj)})]

    def render_change_form(self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any) -> Any:
        context |= {"show_save_and_continue": False}
        return super().render_change_form(request, context, *args, **kwargs)

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        return super().get_form(request, obj, change, **kwargs) if obj else self.adding_form

    def save_form(self, request: HttpRequest, form: Any, change: bool) -> Any:
        form.save(commit=False)  # Django expects its side effect
        return form.add()

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        """The form has."""


@admin.register(index.ContractAbi)
class AbiAdmin(AddingAdmin):
    adding_form = AbiForm
    columns = ("address", "chain", "version", "name", "source", "verified")
    searched, search_help_text = ("address",), "An address"


@admin.register(index.Signature)
class SignatureAdmin(AddingAdmin):
    adding_form = SignatureForm
    columns = ("selector", "text", "source")
    searched, search_help_text = ("selector",), "A selector, or an event's first topic"


for _model, _base, _columns, _searched in (
    (index.IndexedRange, _OfChainAdmin, "stage chain first last", ""),
    (index.ParkedBlock, _OfChainAdmin, "number chain reason tried_at", ""),
    (index.Reorg, _OfChainAdmin, "first chain depth old_hash new_hash seen_at", ""),
    (index.Block, _BlockRowAdmin, "number hash miner timestamp transaction_count", "hash miner"),
    (index.Transaction, _BlockRowAdmin, "hash block_number sender recipient value success",
     "hash sender recipient contract_address"),
    (index.Log, _BlockRowAdmin, "block_number log_index address topic0", "address"),
    (index.TokenTransfer, _BlockRowAdmin, "block_number standard token sender recipient value token_id",
     "token sender recipient"),
    (index.Withdrawal, _BlockRowAdmin, "block_number index address amount", "address"),
    (index.InternalTransaction, _BlockRowAdmin, "block_number kind sender recipient value success", "sender recipient"),
    (index.CreatedContract, _BlockRowAdmin, "block_number kind creator address", "creator address"),
    (index.BalanceCorrection, _BlockRowAdmin, "block_number token holder token_id summed actual", "token holder"),
    (index.Token, _TokenAdmin, "address chain standard name symbol decimals total_supply", "key"),
    (index.ProxyLink, _OfChainAdmin, "proxy chain target kind block", "proxy target"),
):  # fmt: skip
    _options = {"columns": tuple(_columns.split()), "searched": tuple(_searched.split())}
    admin.site.register(_model, _base, search_help_text=_base.search_help_text or "An address", **_options)
