"""`{secret: name}` values: finding them in a config, and keeping what they stand for out of it."""

from collections.abc import Callable, Collection, Iterator
from typing import Annotated, Any, TypeGuard
from urllib.parse import quote

from pydantic import Field

from rota.core.payloads import to_json
from rota.core.values import Model, one_of

HIDDEN = "[secret]"
# Hiding every "1" would wreck a log and protect nothing.
_SHORTEST_HIDDEN = 4


class SecretRef(Model):
    secret: str = Field(pattern=r"^[A-Za-z0-9]+([_.-][A-Za-z0-9]+)*$", max_length=100)


def _text_or_secret(value: object) -> type[SecretRef] | None:
    if isinstance(value, dict):
        return SecretRef
    if not isinstance(value, str) or not 0 < len(value) <= 2000:
        raise ValueError("should be text of up to 2,000 characters, or {secret: name}")
    return None


TextOrSecret = Annotated[str | SecretRef, one_of(_text_or_secret)]
Path = tuple[str | int, ...]


def _is_ref(value: object) -> TypeGuard[dict[str, Any]]:
    return isinstance(value, dict) and value.keys() == {"secret"}


def find_refs(value: object, path: Path = ()) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Each `{secret: name}` beneath the top of a config, with the keys that lead to it."""
    if path and _is_ref(value):
        yield path, value
    elif isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from find_refs(child, (*path, key))


def fill_refs(config: dict[str, Any], reveal: Callable[[SecretRef], str]) -> dict[str, Any]:
    def fill(value: object) -> object:
        if _is_ref(value):
            return reveal(SecretRef.read(value))
        if isinstance(value, dict):
            return fill_refs(value, reveal)
        return [fill(child) for child in value] if isinstance(value, list) else value

    return {key: fill(value) for key, value in config.items()}


def hide(value: Any, secrets: Collection[str]) -> Any:
    """JSON or text with each secret struck out, also where it is escaped for a URL or JSON."""
    if not secrets:
        return value
    if isinstance(value, str):
        for form in _forms(secrets):
            value = value.replace(form, HIDDEN)
    elif isinstance(value, dict):
        return {hide(key, secrets): hide(child, secrets) for key, child in value.items()}
    elif isinstance(value, list):
        return [hide(child, secrets) for child in value]
    return value


def _forms(secrets: Collection[str]) -> list[str]:
    forms = {
        form
        for secret in secrets
        if len(secret) >= _SHORTEST_HIDDEN
        for form in (secret, quote(secret, safe=""), to_json(secret)[1:-1], repr(secret)[1:-1])
    }
    return sorted(forms, key=len, reverse=True)
