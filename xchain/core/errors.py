"""The base of every failure that is reported as a message, not a traceback."""


class XchainError(Exception):
    """Its text names the cause, and is safe to print, store and serve."""


def one_line(text: object, limit: int = 300) -> str:
    """Foreign text, made fit for a terminal, a log and a text column."""
    line = " ".join(str(text).split(maxsplit=limit)[: limit + 1])
    return "".join(c if c.isprintable() else "?" for c in line[:limit]) + ("..." if len(line) > limit else "")
