"""Arithmetic on runs of block numbers, which are plain `range` objects."""

from collections.abc import Iterable, Sequence


def merge(spans: Iterable[range]) -> list[range]:
    """The same numbers as the fewest spans, in order."""
    merged: list[range] = []
    for span in sorted(filter(None, spans), key=lambda span: span.start):
        if merged and span.start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, span.stop))
        else:
            merged.append(span)
    return merged


def of(numbers: Iterable[int]) -> list[range]:
    return merge(range(number, number + 1) for number in numbers)


def of_pairs(pairs: Iterable[Sequence[int]]) -> list[range]:
    """From pairs of first and last block."""
    return merge(range(first, last + 1) for first, last in pairs)


def subtract(whole: range, taken: Iterable[range]) -> list[range]:
    left, position = [], whole.start
    for span in merge(taken):
        left.append(range(position, min(span.start, whole.stop)))
        position = max(position, span.stop)
    return list(filter(None, [*left, range(position, whole.stop)]))


def intersect(some: Iterable[range], others: Iterable[range]) -> list[range]:
    others = list(others)
    return merge(range(max(a.start, b.start), min(a.stop, b.stop)) for a in some for b in others)


def without(some: Iterable[range], taken: Iterable[range]) -> list[range]:
    taken = merge(taken)
    return [part for span in merge(some) for part in subtract(span, taken)]


def describe(*spans: range, most: int = 8) -> str:
    """As in "block 7" or "blocks 1-5, 9"."""
    if not spans:
        return "no blocks"
    parts = [f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans[:most]]
    rest = f" and {sum(map(len, spans[most:]))} more" if spans[most:] else ""
    return ("block " if sum(map(len, spans)) == 1 else "blocks ") + ", ".join(parts) + rest
