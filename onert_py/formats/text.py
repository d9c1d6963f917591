"""Text files as editors save them."""

import json


def decode(data: bytes) -> str:
    """UTF-8, -16 or -32, with or without a byte order mark."""
    return data.decode(json.detect_encoding(data), errors="replace")


def lines_of(data: bytes) -> list[str]:
    return [" ".join(line.split()) for line in decode(data).rstrip().splitlines()]
