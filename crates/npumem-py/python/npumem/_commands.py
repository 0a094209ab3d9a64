"""The commands as functions. Their flags are keywords."""

import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence

from . import _native
from ._answer import Answer

File = str | os.PathLike[str]
Scalar = str | int | float | os.PathLike[str]
Flag = Scalar | bool | None | Sequence[Scalar] | Mapping[str, Scalar]

FLAG = re.compile(r"(?<![^\s'`(])--(?P<name>[a-z][a-z-]*)( <[^>]+>)?")
PAIR_FLAGS = ("dim", "shape", "value")


def _text(value: Scalar) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _arguments(flags: Mapping[str, Flag]) -> Iterator[str]:
    for keyword, value in flags.items():
        flag = "--" + keyword.replace("_", "-")
        if value is None or value is False:
            continue
        if value is True:
            yield flag
        elif isinstance(value, Mapping):
            yield from (f"{flag}={name}={_text(bound)}" for name, bound in value.items())
        elif isinstance(value, Sequence) and not isinstance(value, str):
            yield from (f"{flag}={_text(each)}" for each in value)
        else:
            yield f"{flag}={_text(value)}"


def _with_keywords(usage_error: str) -> str:
    without_shell_tips = re.sub(r"\n.*(as a value, use|For more information).*", "", usage_error)
    return FLAG.sub(lambda flag: flag["name"].replace("-", "_"), without_shell_tips).strip()


def _with_translation(message: str) -> str:
    """The message may quote the input or a whole command, so its own words stay."""
    names = dict.fromkeys(flag["name"] for flag in FLAG.finditer(message))
    keywords = [
        f'--{name} A=B is {name}={{"A": "B"}}'
        if name in PAIR_FLAGS
        else f"--{name} is {name.replace('-', '_')}=..."
        for name in names
    ]
    return f"{message}\nIn Python, {'; '.join(keywords)}" if keywords else message


def _check_keyword(command: str, keyword: str) -> None:
    """For one that is off, and so gives no flag. With `--help`, the command parses and does not run."""
    try:
        _native.reply([*command.split(), *_arguments({keyword: True}), "--help"])
    except TypeError as error:
        if str(error).startswith("unexpected argument"):
            raise


def _run(command: str, files: Sequence[File | None], flags: Mapping[str, Flag]) -> Answer:
    paths = [os.fspath(file) for file in files if file is not None]
    try:
        for keyword, value in flags.items():
            if not any(_arguments({keyword: value})):
                _check_keyword(command, keyword)
        reply = _native.reply([*command.split(), *_arguments(flags), "--", *paths])
    except TypeError as error:
        kind = _native.Error if str(error).startswith("invalid value") else TypeError
        raise kind(_with_keywords(str(error))) from None
    except _native.Error as error:
        raise _native.Error(_with_translation(str(error))) from None
    for warning in reply.warnings:
        warnings.warn(_with_translation(warning), stacklevel=3)
    return Answer(reply.is_yes, reply.json, reply.text, reply.page)


def plan(input: File, **flags: Flag) -> Answer:
    """Plans a model, a graph, lifetimes or a recording: `plan("m.onnx", dim={"batch": 8}, capacity="16GiB")`."""
    return _run("plan", [input], flags)


def check(input: File, plan: File | None = None, **flags: Flag) -> Answer:
    """Verifies a plan."""
    return _run("check", [input, plan], flags)


def fit(model: File, **flags: Flag) -> Answer:
    """Finds the largest value of a dimension that fits: `fit("m.onnx", capacity="16GiB", max="batch")`."""
    return _run("fit", [model], flags)


def replay(trace: File, **flags: Flag) -> Answer:
    """Says why a recorded job needed its memory, and what other allocators would need.

    Without a capacity, the answer is true, even if the job ran out of memory.
    """
    return _run("replay", [trace], flags)


def scan(dump: File, **flags: Flag) -> Answer:
    """Finds where the first NaN or infinity arose. The answer is true if there is none."""
    return _run("dump scan", [dump], flags)


def diff(first: File, second: File, **flags: Flag) -> Answer:
    """Finds the first tensor that differs between two dumps. The answer is true if none does."""
    return _run("dump diff", [first, second], flags)
