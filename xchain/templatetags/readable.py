"""Filters that the console and the explorer's pages share."""

import time
from datetime import datetime

from django import template
from django.utils.html import format_html

from xchain.core import formats

register = template.Library()
register.filter("duration", formats.duration)
register.filter("moment", formats.moment)
register.filter("short", formats.shortened)


@register.filter
def grouped(number: int | str | None) -> str:
    return "\N{EN DASH}" if number is None or number == "" else f"{int(number):,}"


@register.filter
def foreign(text: object, limit: int = 80) -> str:
    """Text from a chain."""
    return format_html("<bdi>{}</bdi>", formats.visible(str(text), limit))


@register.filter
def ago(when: float | datetime | str | None) -> str:
    if when is None or when == "":
        return "never"
    when = datetime.fromisoformat(when) if isinstance(when, str) else when
    seconds = when.timestamp() if isinstance(when, datetime) else when
    age = time.time() - seconds
    text = f"{formats.duration(age)} ago" if age >= 1 else "just now" if age > -60 else "in the future"
    return format_html('<time title="{}">{}</time>', formats.moment(seconds), text)
