"""Plans a lifetime CSV with omnimalloc and prints the peak as JSON.

Usage: run_omnimalloc.py FILE omni | FILE supermalloc SECONDS
"""

import json
import sys

import omnimalloc
from omnimalloc.allocators import SupermallocAllocator
from omnimalloc.io import load_allocation

# With fewer threads supermalloc never tries the max load, whatever the number of cores.
THREADS = 12


def main() -> None:
    pool = load_allocation(sys.argv[1])
    if sys.argv[2] == "omni":
        peak = omnimalloc.allocate(pool, allocator="omni").size
    else:
        peak = (
            SupermallocAllocator(timeout=float(sys.argv[3]), num_threads=THREADS).solve(pool.allocations).peak
        )
    print(json.dumps({"peak_bytes": peak}))


if __name__ == "__main__":
    main()
