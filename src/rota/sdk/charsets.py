"""A response's bytes as text."""

import codecs
import json
import re
from contextlib import suppress
from typing import Any

import webencodings

# How far a browser looks for a page's own label.
_LABELLED_WITHIN = 1024
_LABEL = re.compile(r"""(?:<\?xml[^>]*encoding|charset)\s*=\s*["']?\s*([\w:.-]+)""", re.IGNORECASE)
# Python's codecs of these names lack characters that a browser's have.
_WIDER = {"gbk": "gb18030", "euc_jp": "euc_jis_2004", "iso2022_jp": "iso2022_jp_ext"}
# Servers say these whatever they send.
_DEFAULTS = {"utf-8", "utf-16-le", "utf-16-be", "cp1252", "replacement"}
_ISO_2022_SHIFT = b"\x1b$"
_AS_WINDOWS_1252 = "rota.windows-1252"


def decode(body: bytes, content_type: str) -> str:
    """Labels are often wrong, and other text is almost never valid UTF-8 by chance."""
    unicode = json.detect_encoding(body)
    is_valid = body.decode(errors="ignore").encode() == body and _ISO_2022_SHIFT not in body
    places = (body[:_LABELLED_WITHIN].decode("latin-1"), content_type)
    labels = [found[1] for place in places if (found := _LABEL.search(place))]
    texts = []
    for label in () if is_valid or unicode != "utf-8" else labels:
        codec = known.codec_info.name if (known := webencodings.lookup(label)) else label
        with suppress(LookupError, UnicodeError):
            if codec not in _DEFAULTS:
                texts.append(body.decode(_WIDER.get(codec, codec), "replace"))
    best = min(texts, key=lambda text: text.count("\N{REPLACEMENT CHARACTER}"), default=None)
    return best or body.decode(unicode, _AS_WINDOWS_1252)


def _as_windows_1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "ignore"), error.end


codecs.register_error(_AS_WINDOWS_1252, _as_windows_1252)
