"""Detects the encoding of a file's text."""

import re
from collections.abc import Iterable

lazy import chardet

# With more candidates, short labels are ambiguous. Any other encoding must be set with `encoding`.
_CANDIDATE_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252", "cp1250", "cp1251")
# The number of bytes from which the encoding of a text file is detected, to bound the cost.
ENCODING_SAMPLE_SIZE = 200_000


def detect_encoding(cells: Iterable[bytes]) -> str:
    """Return the most likely encoding of `cells`."""
    # ASCII cells and duplicates would only lower the detector's confidence.
    sample = b"".join(cell + b"\n" for cell in dict.fromkeys(cells) if not cell.isascii())
    result = chardet.detect(sample, include_encodings=_CANDIDATE_ENCODINGS, compat_names=False)
    return result["encoding"] or "utf-8"


def split_cells(text: bytes) -> list[bytes]:
    """Split `text`, in any ASCII-compatible encoding, at delimiters, line breaks and quotes."""
    return re.split(rb'[,;\t\r\n"]', text)
