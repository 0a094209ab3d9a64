"""Runs a toy caching allocator, and pickles its snapshots with Python's own pickler.

usage: snapshots.py FOLDER SEEDS. Prints the true figures of each file as JSON.
"""

import json
import pickle
import random
import sys
from pathlib import Path

SEGMENT = 2 << 20
TORCH = {"filename": "/env/site-packages/torch/nn/modules/linear.py", "line": 125, "name": "forward"}
LINES = [{"filename": "/home/me/net/model.py", "line": line, "name": "forward"} for line in range(1, 6)]


def run(rng):
    """Each event has the state after it: the live bytes by line, and the reserved bytes."""
    segments, live, waiting, events = {}, {}, [], []
    next_address = rng.choice([4096, 1 << 44, (1 << 63) + 4096])

    def note(action, address, size, stream, frames=()):
        by_line = {}
        for block in live.values():
            by_line[block["line"]] = by_line.get(block["line"], 0) + block["size"]
        entry = {"action": action, "addr": address, "size": size, "stream": stream, "frames": list(frames)}
        events.append((entry, by_line, SEGMENT * len(segments)))

    for _ in range(rng.randint(20, 1500)):
        chance = rng.random()
        dropped = [address for address in live if address not in waiting]
        if chance < 0.45:
            stream = rng.choice([0, 1 << 40])
            empty = [address for address, own in segments.items() if own == stream and address not in live]
            if not empty:
                segments[next_address] = stream
                note("segment_alloc", next_address, SEGMENT, stream)
                empty = [next_address]
                next_address += SEGMENT
            frame = rng.choice(LINES)
            live[empty[0]] = {
                "size": rng.randint(1, SEGMENT),
                "line": frame["line"],
                "frames": [TORCH, frame],
            }
            note("alloc", empty[0], live[empty[0]]["size"], stream, [TORCH, frame])
        elif chance < 0.7 and dropped:
            waiting.append(address := rng.choice(dropped))
            note("free_requested", address, live[address]["size"], segments[address])
        elif chance < 0.97 and waiting:
            address = waiting.pop(0)
            note("free_completed", address, live.pop(address)["size"], segments[address])
        else:
            for address in [address for address in segments if address not in live]:
                note("segment_free", address, SEGMENT, segments.pop(address))

    def describe(address):
        block = live.get(address, {"size": 7, "frames": []})
        state = (
            "active_pending_free"
            if address in waiting
            else "active_allocated"
            if address in live
            else "inactive"
        )
        blocks = [
            {
                "address": address,
                "size": SEGMENT,
                "requested_size": block["size"],
                "state": state,
                "frames": block["frames"],
            }
        ]
        return {
            "device": 1,
            "address": address,
            "total_size": SEGMENT,
            "stream": segments[address],
            "segment_pool_id": (0, 0),
            "blocks": blocks,
        }

    return events, [describe(address) for address in segments]


def main():
    truths = {}
    for seed in range(int(sys.argv[2])):
        rng = random.Random(seed)
        events, segments = run(rng)
        cut = rng.randrange(len(events) - 1) if seed % 2 else 0
        states = [(by_line, reserved) for _, by_line, reserved in events[max(0, cut - 1) :]]
        snapshot = {
            "segments": segments,
            "device_traces": [[], [entry for entry, *_ in events[cut:]]],
            "settings": {"share": 0.5, "none": None, "low": -1},
        }
        name = f"{seed}.pickle"
        (Path(sys.argv[1]) / name).write_bytes(pickle.dumps(snapshot, protocol=2 + seed % 4))
        fullest = max((by_line for by_line, _ in states), key=lambda by_line: sum(by_line.values()))
        truths[name] = {
            "peak_live_bytes": sum(fullest.values()),
            "held_before_bytes": sum(states[0][0].values()) if cut else 0,
            "recorded_peak_reserved_bytes": max(reserved for _, reserved in states),
            "owners": None
            if cut
            else {f"net/model.py:{line} (forward)": size for line, size in fullest.items()},
        }
    print(json.dumps(truths))


main()
