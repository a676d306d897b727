"""Whether a program written against one JSON Schema still works against another."""

from functools import reduce
from operator import getitem

_UPPER = ("maximum", "maxLength", "maxItems")
_LOWER = ("minimum", "minLength", "minItems")


class Comparison:
    def __init__(self, old_document, new_document):
        self._old, self._new = old_document, new_document

    def breaks(self, old, new, where, *, is_reply):
        """Each form that could be sent must still be taken; each that comes back must be known."""
        olds, news = _forms(self._old, old), _forms(self._new, new)
        for form in news if is_reply else olds:
            pairs = [(each, form) for each in olds] if is_reply else [(form, each) for each in news]
            found = [list(self._form_breaks(*pair, where, is_reply)) for pair in pairs]
            yield from min(found, key=len)

    def _form_breaks(self, old, new, where, is_reply):
        if "type" in old and new.get("type", old["type"]) != old["type"]:
            yield f"{where}: was {old['type']}, and is {new['type']}"
        if "enum" in new and (gone := set(old.get("enum", ())) - set(new["enum"])):
            yield f"{where}: lacks {gone}"
        was, now = set(old.get("required", ())), set(new.get("required", ()))
        if changed := was - now if is_reply else now - was:
            yield f"{where}: {changed} is {'no longer given' if is_reply else 'now required'}"
        for bound in () if is_reply else old.keys() & new.keys() & {*_UPPER, *_LOWER}:
            if new[bound] < old[bound] if bound in _UPPER else new[bound] > old[bound]:
                yield f"{where}: {bound} went from {old[bound]} to {new[bound]}"
        parts = _parts(new)
        for name, part in _parts(old).items():
            if name in parts:
                yield from self.breaks(part, parts[name], f"{where}.{name}", is_reply=is_reply)
            else:
                yield f"{where}: lacks {name}"


def _parts(schema):
    return schema.get("properties", {}) | ({"[]": schema["items"]} if "items" in schema else {})


def _forms(document, schema):
    if "$ref" in schema:
        return _forms(document, reduce(getitem, schema["$ref"].split("/")[1:], document))
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return [form for each in choices for form in _forms(document, each)]
    return [schema | {"enum": [schema["const"]]} if "const" in schema else schema]
