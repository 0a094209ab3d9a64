"""The commands as functions. Their flags are keywords."""

import os
import pickle
import traceback
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from . import _native
from ._answer import Answer

File = str | os.PathLike[str]
Scalar = str | int | float | os.PathLike[str]
Flag = Scalar | bool | None | Sequence[Scalar] | Mapping[str, Scalar]


def plain(value: Any) -> Any:
    """Paths, and numbers such as NumPy's, as the native part reads them."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def plan(input: File, **flags: Flag) -> Answer:
    """Plans a model, a graph, lifetimes or a recording: `plan("m.onnx", dim={"batch": 8}, card="910B")`."""
    return Answer(_native.plan(plain({"input": input, **flags})))


def check(input: File, plan: File | None = None, **flags: Flag) -> Answer:
    """Verifies a plan."""
    return Answer(_native.check(plain({"input": input, "plan": plan, **flags})))


def fit(model: File, **flags: Flag) -> Answer:
    """Finds the largest value of a dimension that fits: `fit("m.onnx", card="910B", max="batch")`."""
    return Answer(_native.fit(plain({"input": model, **flags})))


def replay(trace: File | Iterable[File], *more: File, **flags: Flag) -> Answer:
    """Says why a job ran out of memory or needed so much, from its log, its recording, or those of many ranks."""
    first = [trace] if isinstance(trace, str | os.PathLike) else trace
    return Answer(_native.replay(plain({"trace": [*first, *more], **flags})))


def diagnose(evidence: str | BaseException | bytes | dict[str, Any], **flags: Flag) -> Answer:
    """`replay` of what is in memory: a log's text, an error, a file's bytes, or the dict of `_snapshot()`."""
    if isinstance(evidence, BaseException):
        evidence = "".join(traceback.format_exception(evidence))
    if isinstance(evidence, str):
        name, content = "the error", evidence.encode(errors="replace")
    elif isinstance(evidence, bytes):
        name, content = "the recording", evidence
    else:
        name, content = "the snapshot", pickle.dumps(evidence, protocol=4)
    return Answer(_native.diagnose(name, content, plain(flags)))


def scan(dump: File, **flags: Flag) -> Answer:
    """Finds where the first NaN or infinity arose. The answer is true if there is none."""
    return Answer(_native.scan(plain({"input": dump, **flags})))


def diff(first: File, second: File, **flags: Flag) -> Answer:
    """Finds the first tensor that differs between two dumps. The answer is true if none does."""
    return Answer(_native.diff(plain({"a": first, "b": second, **flags})))


def cards() -> Answer:
    """Lists the cards that `card=` takes."""
    return Answer(_native.cards({}))
