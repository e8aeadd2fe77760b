"""Count words as `len(text.split())` does, without making a string of each."""

_WIDE_SPACES = "\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
_SPACE_OR_X = bytes(ord(" " if chr(byte).isspace() and byte < 128 else "x") for byte in range(256))


def count_words(text: str) -> int:
    if not text.isascii() and any(map(text.__contains__, _WIDE_SPACES)):
        return len(text.split())
    shape = text.encode("utf-8", "surrogatepass").translate(_SPACE_OR_X)
    return shape.count(b" x") + shape.startswith(b"x")
