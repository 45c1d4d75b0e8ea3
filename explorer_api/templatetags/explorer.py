"""Links and amounts on the explorer's pages. Text from a chain goes through `foreign`."""

import json
import re
from typing import Any

from django import template
from django.middleware.csrf import get_token
from django.template import Context
from django.utils.html import format_html

from explorer_api.presenters import Json
from indexer.evm.transfers import ERC20
from xchain.core import formats
from xchain.templatetags.readable import foreign

register = template.Library()

_LONGEST_VALUE = 4000  # characters
_NOBODY = "0x" + "0" * 40
_NOUNS = {"transfers": "token transfers", "internal": "internal transactions", "held": "tokens", "logs": "events"}
_WITH_AMOUNTS = {
    *(f"{name}(address,uint256)" for name in ("transfer", "approve")),
    *(f"{name}(address,address,uint256)" for name in ("transferFrom", "Transfer", "Approval")),
}


@register.simple_tag(takes_context=True)
def address(context: Context, hexed: str | None, whole: bool = False) -> str:
    if not hexed:
        return "\N{EN DASH}"
    name, link = context["names"].called.get(hexed), f"{context['base']}/address/{hexed}"
    if whole:
        tag = format_html(' <span class="badge">{}</span>', foreign(name, 40)) if name else ""
        return format_html('<a class="hex whole" href="{}">{}</a>{}{}', link, hexed, copy(hexed), tag)
    if hexed == context.get("own"):
        return format_html('<span class="hex quiet" title="{}">{}</span>', hexed, formats.shortened(hexed))
    if name or hexed == _NOBODY:
        return format_html(
            '<a class="named" href="{}" title="{}">{}</a>', link, hexed, foreign(name or "Zero address", 24)
        )
    return format_html('<a class="hex" href="{}" title="{}">{}</a>', link, hexed, formats.shortened(hexed))


@register.simple_tag(takes_context=True)
def tx_link(context: Context, hexed: str) -> str:
    return format_html('<a class="hex" href="{}/tx/{}">{}</a>', context["base"], hexed, formats.shortened(hexed))


@register.simple_tag(takes_context=True)
def block_link(context: Context, number: int) -> str:
    return format_html('<a href="{}/block/{}">{}</a>', context["base"], number, f"{number:,}")


@register.simple_tag
def copy(text: str) -> str:
    return format_html(
        '<button type="button" class="copy" data-copy="{}" aria-label="Copy" title="Copy"></button>', text
    )


@register.simple_tag
def amount(raw: str | int | None, decimals: int, unit: str = "", exact: bool = False) -> str:
    """One that is cut short shows its exact value on hover, and in its place when it is clicked or has the focus."""
    if raw is None:
        return format_html('<span class="quiet">{}</span>', "unknown")
    whole, brief = formats.exact(int(raw), decimals), formats.rounded(int(raw), decimals)
    if exact or whole == brief:
        return format_html('<span class="amount" title="{} raw units">{}</span> {}', raw, whole, unit)
    shown = '<span class="amount cut" tabindex="0" title="{0}"><span>{1}</span><span>{0}</span></span> {2}'
    return format_html(shown, whole, brief, unit)


@register.simple_tag(takes_context=True)
def ether(context: Context, raw: str | int | None, exact: bool = False, decimals: int = 18) -> str:
    return amount(raw, decimals, context["names"].coin, exact)


@register.simple_tag(takes_context=True)
def tokens(
    context: Context, token: str, raw: str | int | None, token_id: str | None = None, exact: bool = False
) -> str:
    """Where the decimals are not known, it says that the units are raw."""
    known = context["names"].tokens.get(token)
    label = (known and known.symbol) or context["names"].called.get(token)
    page = f"{context['base']}/{'token' if known else 'address'}/{token}"
    unit = format_html('<a href="{}" title="{}">{}</a>', page, token, foreign(label or formats.shortened(token), 16))
    if token_id is not None:
        item = format_html('{} <span class="amount" title="{}">#{}</span>', unit, token_id, formats.shortened(token_id))
        return item if str(raw) == "1" else amount(raw, 0, format_html("\N{MULTIPLICATION SIGN} {}", item), exact)
    if known and (known.standard != ERC20 or known.decimals is not None):
        return amount(raw, known.decimals if known.standard == ERC20 else 0, unit, exact)
    return amount(raw, 0, format_html('<span class="quiet">raw units of</span> {}', unit), exact)


@register.simple_tag(takes_context=True)
def argument(context: Context, value: Any) -> str:
    if isinstance(value, str) and re.fullmatch("0x[0-9a-f]{40}", value):
        return address(context, value, whole=True)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return format_html('<code class="whole">{}</code>', foreign(text, _LONGEST_VALUE))


@register.simple_tag(takes_context=True)
def in_units(context: Context, contract: str, decoded: Json, raw: Any) -> str:
    """The last argument of an ERC-20 token's own call or event, as an amount of it."""
    known = context["names"].tokens.get(contract)
    if not (known and known.standard == ERC20 and known.decimals and decoded["signature"] in _WITH_AMOUNTS):
        return ""
    if int(raw) == 2**256 - 1 and "pprov" in decoded["name"]:
        return format_html(' <span class="badge warn">{}</span>', "unlimited")
    return format_html(' <span class="quiet">= {}</span>', tokens(context, contract, raw))


@register.simple_tag(takes_context=True)
def token_name(context: Context, token: str, plain: bool = False) -> str:
    name: str = context["names"].called.get(token, "Unnamed token")
    return name if plain else foreign(name, 40)


@register.filter
def noun(rows: str) -> str:
    return _NOUNS.get(rows, rows)


@register.filter
def pairs(mapping: Json | None) -> list[tuple[str, Any]]:
    """In a template, `.items` would find an argument of that name."""
    return list((mapping or {}).items())


@register.filter
def method(call: Json) -> str:
    if call["decoded"]:
        return foreign(call["decoded"]["name"], 24)
    data = call["input"] or "0x"
    return "Create" if not call["to"] else "Send" if data == "0x" else data[:10]


@register.filter
def standard(name: str | None) -> str:
    return (name or "").replace("erc", "ERC-")


@register.simple_tag(takes_context=True)
def sign_out(context: Context) -> str:
    field = format_html('<input type="hidden" name="csrfmiddlewaretoken" value="{}">', get_token(context["request"]))
    return format_html('<form method="post" action="/logout">{}<button class="plain">Sign out</button></form>', field)
