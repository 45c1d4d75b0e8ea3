"""RLP, encoded straight from bytes and integers: a general library takes five times as long as a whole check."""

EMPTY = b"\x80"
EMPTY_LIST = b"\xc0"

_BYTE = [bytes([value]) for value in range(256)]
_SMALL = [EMPTY, *_BYTE[1:128]]


def _prefix(base: int, size: int) -> bytes:
    if size <= 55:
        return _BYTE[base + size]
    width = (size.bit_length() + 7) >> 3
    return _BYTE[base + 55 + width] + size.to_bytes(width)


_TABLED = 2048
_STRING_PREFIX = [_prefix(0x80, size) for size in range(_TABLED)]
_LIST_PREFIX = [_prefix(0xC0, size) for size in range(_TABLED)]


def string(data: bytes) -> bytes:
    size = len(data)
    if size == 1 and data[0] < 128:
        return data
    return (_STRING_PREFIX[size] if size < _TABLED else _prefix(0x80, size)) + data


def integer(value: int) -> bytes:
    if value < 128:
        return _SMALL[value]
    width = (value.bit_length() + 7) >> 3
    return _BYTE[0x80 + width] + value.to_bytes(width)


def sequence(payload: bytes) -> bytes:
    """The list whose encoded items, joined, are `payload`."""
    size = len(payload)
    return (_LIST_PREFIX[size] if size < _TABLED else _prefix(0xC0, size)) + payload


def _extent(data: bytes, at: int) -> tuple[int, int]:
    """Where the payload of the item at `at` starts and ends."""
    if data[at] < 0x80:
        return at, at + 1
    size, start = (data[at] - 0x80) % 64, at + 1
    if size > 55:
        size, start = int.from_bytes(data[start : start + size - 55]), start + size - 55
    if start + size > len(data):
        raise ValueError("an RLP item runs past its end")
    return start, start + size


def payload(item: bytes) -> bytes:
    start, end = _extent(item, 0)
    return item[start:end]


def items(data: bytes) -> list[bytes]:
    """The items of a list, each still encoded."""
    if not data or data[0] < 0xC0 or (extent := _extent(data, 0))[1] != len(data):
        raise ValueError("not an RLP list")
    found, at = [], extent[0]
    while at < len(data):
        end = _extent(data, at)[1]
        found.append(data[at:end])
        at = end
    return found
