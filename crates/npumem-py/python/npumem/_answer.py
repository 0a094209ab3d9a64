"""A command's answer, with its JSON keys as attributes."""

import html
import json
import os
from collections.abc import Iterator, KeysView
from dataclasses import dataclass
from typing import Any

from . import _native

FRAME_PIXELS = 900


class Fields(dict[str, Any]):
    """A JSON object whose keys are attributes too."""

    def __getattr__(self, key: str) -> Any:
        try:
            return self[key]
        except KeyError:
            raise AttributeError(f"no key `{key}`; there are: {', '.join(self)}") from None


@dataclass(frozen=True)
class _Copy:
    """A reply that can be pickled."""

    is_yes: bool
    json: str
    text: str
    drawn: str | None

    def page(self) -> str | None:
        return self.drawn


class Answer:
    """Prints as the command does, and shows its page in a notebook. It is true only for a yes."""

    def __init__(self, reply: _native.Reply | _Copy) -> None:
        self._reply = reply
        self._fields: Fields = json.loads(reply.json, object_hook=Fields)

    def __reduce__(self) -> tuple[Any, ...]:
        reply = self._reply
        return Answer, (_Copy(reply.is_yes, reply.json, reply.text, reply.page()),)

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_"):
            raise AttributeError(key)
        return Fields.__getattr__(self._fields, key)

    def __getitem__(self, key: str) -> Any:
        return self._fields[key]

    def __contains__(self, key: str) -> bool:
        return key in self._fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def keys(self) -> KeysView[str]:
        """The JSON keys."""
        return self._fields.keys()

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._fields]

    def __bool__(self) -> bool:
        return self._reply.is_yes

    def __repr__(self) -> str:
        return self._reply.text

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        plain: dict[str, Any] = json.loads(self._reply.json)
        return plain

    def save_page(self, path: str | os.PathLike[str]) -> None:
        """Writes what `--report` would."""
        page = self._reply.page()
        if page is None:
            raise _native.Error(
                "only the answers of `plan`, `estimate` and `replay` of a recording have a page"
            )
        _native.write_text(path, page)

    def _repr_html_(self) -> str | None:
        page = self._reply.page()
        if page is None:
            return None
        style = f"width:100%;height:{FRAME_PIXELS}px;border:0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'
