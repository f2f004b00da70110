"""What may be written to a terminal."""


def printable(text: str, keep: str = "") -> str:
    """Text from users and models, without the control characters that would drive a terminal."""
    control = (n for n in (*range(0x20), *range(0x7F, 0xA0)) if chr(n) not in keep)
    return text.translate({n: repr(chr(n))[1:-1] for n in control})
