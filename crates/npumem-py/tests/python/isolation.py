"""`install` cannot be undone, so each of its tests runs in a fork of a process that has only imported PyTorch."""

import functools
import multiprocessing
import traceback

import pytest

PATIENCE_SECONDS = 300


def start(work, *arguments, **keywords):
    """Runs `work` in a child, and returns a function that waits for its result."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def report():
        try:
            sender.send((work(*arguments, **keywords), None))
        except BaseException:  # noqa: BLE001
            sender.send((None, traceback.format_exc()))

    def wait():
        try:
            assert receiver.poll(PATIENCE_SECONDS), "the child hangs"
            result, failure = receiver.recv()
        except EOFError:
            result = None
            failure = "the child died"
        except BaseException:
            child.kill()
            raise
        child.join()
        if failure or child.exitcode != 0:
            pytest.fail(f"{failure}\nexit status {child.exitcode}", pytrace=False)
        return result

    child = context.Process(target=report)
    child.start()
    sender.close()
    return wait


def in_child(work, *arguments, **keywords):
    return start(work, *arguments, **keywords)()


def isolated(test):
    return functools.wraps(test)(lambda *arguments, **keywords: in_child(test, *arguments, **keywords))
