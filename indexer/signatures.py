"""The signature database: built-in signatures, and those added since."""

from collections.abc import Collection, Iterable
from functools import lru_cache

from indexer.abi import builtin, files
from indexer.abi.types import Fragment, from_text
from indexer.models import Signature

_AT_ONCE = 2000


def add(fragments: Iterable[Fragment], source: str) -> None:
    """Those that are known already keep their first source."""
    rows = [
        Signature(selector=fragment.selector, text=fragment.declaration, source=source)
        for fragment in fragments
        if not fragment.anonymous and len(fragment.declaration) <= files.MAX_SIGNATURE
    ]
    Signature.objects.bulk_create(sorted(rows, key=str), batch_size=_AT_ONCE, ignore_conflicts=True)


def find(selectors: Collection[bytes]) -> dict[bytes, list[Fragment]]:
    """Every candidate for each selector that has any. Parameters are named by position."""
    texts: dict[bytes, set[str]] = {}
    for selector in selectors:
        known = [*builtin.standard().get(selector, ()), *builtin.common().get(selector, ())]
        texts[selector] = {fragment.declaration for fragment in known}
    listed = list(texts)
    for at in range(0, len(listed), _AT_ONCE):
        rows = Signature.objects.filter(selector__in=listed[at : at + _AT_ONCE])
        for selector, text in rows.values_list("selector", "text"):
            texts[selector].add(text)
    return {s: [_parsed(text, len(s)) for text in sorted(found)] for s, found in texts.items() if found}


@lru_cache(1 << 14)
def _parsed(text: str, selector_size: int) -> Fragment:
    return from_text(text, "event" if selector_size == 32 else "function")
