"""Numbers, times and hashes as people read them. Amounts never pass through a float."""

import unicodedata
from datetime import UTC, datetime

_DIGITS = 6  # of a fraction that is shown
_UNITS = (("year", 365 * 86400), ("day", 86400), ("h", 3600), ("min", 60), ("s", 1))
_LAST_TIME = 253402300799  # the end of the year 9999
_HIDDEN = {"Cc", "Cf", "Cs", "Zl", "Zp"}


def exact(raw: int, decimals: int) -> str:
    whole, fraction = divmod(raw, 10**decimals)
    return f"{whole:,}.{fraction:0{decimals}}".rstrip("0").rstrip(".")


def rounded(raw: int, decimals: int) -> str:
    """Cut, never rounded up, to a few digits. What is left out shows as an ellipsis, so no amount looks like zero."""
    whole, _, fraction = exact(raw, decimals).partition(".")
    if len(whole) > 23:
        digits = whole.replace(",", "")
        return f"{digits[0]}.{digits[1:4]}…e{len(digits) - 1}"
    zeros = len(fraction) - len(fraction.lstrip("0")) if whole == "0" else 0
    if zeros >= 12:
        return f"{fraction[zeros]}{'…' * (len(fraction) > zeros + 1)}e-{zeros + 1}"
    kept = max(zeros + 3, _DIGITS) if whole == "0" else 2 if "," in whole else 4
    return f"{whole}.{fraction[:kept]}{'…' * (len(fraction) > kept)}" if fraction else whole


def compact(number: float) -> str:
    """Three digits, for measures that need not be exact."""
    number = float(f"{number:.3g}")
    for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.3g}"


def duration(seconds: float) -> str:
    name, size = next((unit for unit in _UNITS if seconds >= unit[1]), _UNITS[-1])
    count = int(seconds // size)
    return f"{count:,} {name}{'s' * (size >= 86400 and count != 1)}"


def moment(seconds: float, layout: str = "%Y-%m-%d %H:%M:%S UTC") -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime(layout) if seconds <= _LAST_TIME else f"Unix time {seconds}"


def shortened(hexed: str) -> str:
    return f"{hexed[:8]}…{hexed[-6:]}" if len(hexed) > 18 else hexed


def visible(text: str, limit: int) -> str:
    """Foreign text, without the characters that hide themselves or turn their neighbours round."""
    if not (shown := text[:limit]).isprintable():
        shown = "".join("\ufffd" if unicodedata.category(c) in _HIDDEN and c != "\n" else c for c in shown)
    return shown + "…" * (len(text) > limit)
