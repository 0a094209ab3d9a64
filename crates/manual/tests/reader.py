"""Follows one page as a reader would: in a folder of their own, with one Python session."""

import contextlib
import io
import multiprocessing
import os
import shutil
import subprocess
import sys
import types
from concurrent.futures import ProcessPoolExecutor
from difflib import unified_diff
from pathlib import Path

from pages import ANYTHING, matches, rewritten

ROOT = Path(__file__).parents[3]
PATIENCE_SECONDS = 900
REMEDY = "if this output is right, `cargo xtask pytest manual -- --rewrite` puts it in the page"
# A no, bad input, and unknown.
STATUSES_WITH_A_MESSAGE = (1, 2, 3)


class Reader:
    def __init__(self, page, rewrite):
        self.page = page
        self.lines = page.read_text(encoding="utf-8").splitlines()
        self.edits = [] if rewrite else None
        # Within the checkout, so that cargo finds the workspace.
        self.folder = ROOT / "target/manual" / page.stem
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        for name in ("benches", "crates", "target"):
            (self.folder / name).symlink_to(ROOT / name)
        spawn = multiprocessing.get_context("spawn")
        self.python = ProcessPoolExecutor(1, spawn, initializer=start_session, initargs=[self.folder])

    def follow(self, step):
        assert step.kind != "mistake", step.detail
        if step.kind == "file":
            (self.folder / step.detail).write_text(step.code, encoding="utf-8")
            return
        shown = [self.lines[index] for index in step.shown or ()]
        if step.kind == "console":
            printed = self.run_command(step.code, may_fail=any(line != ANYTHING for line in shown))
        else:
            # Padded, so that a traceback names the page's line.
            code = "\n" * step.line + step.code
            printed = self.python.submit(run_python, code, str(self.page)).result(PATIENCE_SECONDS)
        if step.shown is None:
            return
        printed = [line.rstrip() for line in printed.rstrip().splitlines()]
        if self.edits is not None:
            self.edits.append((step.shown, rewritten(shown, printed)))
        else:
            changes = unified_diff(shown, rewritten(shown, printed), "shown", "printed", lineterm="")
            assert matches(shown, printed), "\n".join([REMEDY, *changes])

    def run_command(self, command, may_fail):
        ran = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command],
            cwd=self.folder,
            env={**os.environ, "CARGO_TERM_QUIET": "true"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=PATIENCE_SECONDS,
            check=False,
        )
        allowed = (0, *STATUSES_WITH_A_MESSAGE) if may_fail else (0,)
        assert ran.returncode in allowed, f"exit status {ran.returncode} from {command}\n{ran.stdout}"
        return ran.stdout

    def close(self):
        self.python.shutdown()
        # It links to the folder that holds it.
        shutil.rmtree(self.folder)
        if self.edits:
            for shown, lines in reversed(self.edits):
                self.lines[shown.start : shown.stop] = lines
            self.page.write_text("\n".join(self.lines) + "\n", encoding="utf-8")


def start_session(folder):
    os.chdir(folder)
    sys.path.insert(0, "")
    sys.modules["__main__"] = types.ModuleType("__main__")


def run_python(code, page):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(code, page, "exec"), vars(sys.modules["__main__"]))  # noqa: S102
    return printed.getvalue()
