"""The `npumem` command."""

import signal
import sys
from functools import partial

from . import _launch, _native
from ._estimate import as_dry_run, jobs

BAD_INPUT = 2


def main() -> None:
    try:
        if options := _native.launch_options(["npumem", *sys.argv[1:]]):
            return _launch.launch(**options)
    except _native.Error as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    if "estimate" not in sys.argv[1:3]:
        # Python's own handler would hold Ctrl-C back until the command has ended.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    with jobs.runner() as run:
        try:
            status = _native.command_line(["npumem", *sys.argv[1:]], as_dry_run(partial(jobs.observe, run)))
        except KeyboardInterrupt:
            status = 128 + signal.SIGINT
    sys.exit(status)


if __name__ == "__main__":
    main()
