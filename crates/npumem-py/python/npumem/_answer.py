"""A command's answer, with its JSON keys as attributes."""

import html
import json
import os
from collections.abc import Callable, Iterator, KeysView
from functools import partial
from pathlib import Path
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


class Answer:
    """Prints as the command does, and shows its page in a notebook.

    It is true where the command exits with 0, and false where it exits with 1.
    """

    def __init__(self, is_yes: bool, json_text: str, text: str, page: Callable[[], str | None]) -> None:
        self._is_yes = is_yes
        self._json = json_text
        self._text = text
        self._page = page
        self._fields: Fields = json.loads(json_text, object_hook=Fields)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy cannot draw the page later, so it takes it along."""
        return Answer, (self._is_yes, self._json, self._text, partial(_drawn, self._page()))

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
        return self._is_yes

    def __repr__(self) -> str:
        return self._text

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        plain: dict[str, Any] = json.loads(self._json)
        return plain

    def save_page(self, path: str | os.PathLike[str]) -> None:
        """Writes what `--report` would."""
        page = self._page()
        if page is None:
            raise _native.Error("only the answers of `plan` and `replay` have a page")
        Path(path).write_text(page, encoding="utf-8")

    def _repr_html_(self) -> str | None:
        page = self._page()
        if page is None:
            return None
        style = f"width:100%;height:{FRAME_PIXELS}px;border:0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def _drawn(page: str | None) -> str | None:
    return page


def without_folder(answer: Answer, folder: str) -> Answer:
    """For an answer about temporary files, whose paths mean nothing to its reader."""
    prefix = os.path.join(folder, "")
    lines = [line for line in answer._text.split("\n") if not (line.startswith("Wrote") and prefix in line)]

    def page() -> str | None:
        drawn = answer._page()
        return drawn and drawn.replace(prefix, "")

    text = "\n".join(lines).replace(prefix, "")
    return Answer(bool(answer), answer._json.replace(prefix, ""), text, page)
