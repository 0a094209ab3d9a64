"""An error of the user's code, on its way from the process where it was raised."""

import os
import pickle
import traceback
from dataclasses import dataclass
from typing import NoReturn

from .._native import Error

OUR_FOLDER = os.path.dirname(os.path.dirname(__file__))


class DryRunTraceback(Exception):
    """Shows as the cause of an error, as a traceback cannot leave its process."""


def describe(error: BaseException) -> str:
    """Python's own report, without npumem's frames unless it was raised in one."""
    report = traceback.TracebackException.from_exception(error)
    own = [frame for frame in report.stack[:-1] if not frame.filename.startswith(OUR_FOLDER)]
    report.stack[:-1] = own
    return "".join(report.format())


@dataclass(frozen=True)
class Failure:
    pickled: bytes
    report: str

    @staticmethod
    def of(error: BaseException) -> "Failure":
        # An exit must not end the caller, and a class that the caller lacks must not hide the message.
        kinds = [kind for kind in type(error).__mro__ if kind.__module__ == "builtins"]
        plain = kinds[0] if isinstance(error, Exception) else Error
        try:
            pickled = pickle.dumps(error if isinstance(error, Exception) else Error(repr(error)))
            pickle.loads(pickled)
        except Exception:  # noqa: BLE001
            pickled = pickle.dumps(plain(f"{type(error).__name__}: {error}"))
        return Failure(pickled, describe(error))

    def throw(self) -> NoReturn:
        try:
            error = pickle.loads(self.pickled)
        except (AttributeError, ImportError):
            error = Error(self.report.strip().splitlines()[-1])
        raise error from DryRunTraceback("\n" + self.report)
