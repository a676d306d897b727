"""What a handler's process prints, as text with no secret, even one that comes in parts."""

import codecs
from collections.abc import Collection

from rota.core.limits import KB, MAX_LOG_BYTES
from rota.core.secrets import hide

# The most that text grows when it is escaped for JSON or a URL.
_ESCAPED = 12
_LONGEST_LINE = 64 * KB


class Output:
    def __init__(self) -> None:
        self.tail = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._held = ""

    def add(self, printed: bytes) -> None:
        self._held += self._decoder.decode(printed)

    def take(self, secrets: Collection[str], *, is_last: bool = False) -> str:
        """All that is new, but for an end that could be the start of a secret."""
        text: str = hide(self._held + self._decoder.decode(b"", is_last), secrets)
        end = len(text)
        if secrets and not is_last:
            lines = 1 + max(secret.strip().count("\n") for secret in secrets)
            whole_lines, *rest = text.rsplit("\n", lines)
            end = len(whole_lines) + 1 if len(rest) == lines else 0
            end = max(end, len(text) - _LONGEST_LINE - _ESCAPED * max(map(len, secrets)))
        text, self._held = text[:end], text[end:]
        tail = (self.tail + text)[-MAX_LOG_BYTES:]
        self.tail = tail.encode()[-MAX_LOG_BYTES:].decode(errors="ignore")
        return text
