"""Generated traces of a decoder that grows its cache by concatenation."""

import random
from pathlib import Path

TOKEN_BYTES = 1024
LOGIT_BYTES = 100_000


class Trace:
    def __init__(self) -> None:
        self.rows: list[list[int]] = []
        self.clock = 0

    def alloc(self, size: int) -> int:
        self.clock += 1
        self.rows.append([self.clock, 0, size])
        return len(self.rows) - 1

    def free(self, *rows: int) -> None:
        for row in rows:
            self.clock += 1
            self.rows[row][1] = self.clock

    def generate(self, rng: random.Random, layers: int, small: int, is_short: bool) -> str:
        """Adds one request of random size, and describes it."""
        batch = rng.choice([1, 2, 4, 8, 16])
        prompt = rng.randint(1, 24) if is_short else rng.randint(50, 2000)
        new = rng.randint(20, 160 if is_short else 100)
        cache: dict[tuple[int, str], int] = {}
        logits: list[int] = []
        for step in range(new + 1):
            tokens = batch * (1 if step else prompt)
            hidden = self.alloc(tokens * TOKEN_BYTES)
            for layer in range(layers):
                projected = self.alloc(3 * tokens * TOKEN_BYTES)
                for _ in range(small + rng.randrange(2)):
                    self.free(self.alloc(tokens * 64))
                for kind in "kv":
                    grown = self.alloc(batch * (prompt + step) * TOKEN_BYTES)
                    if step:
                        self.free(cache[layer, kind])
                    cache[layer, kind] = grown
                scores = self.alloc(tokens * (prompt + step) * 8)
                weighted = self.alloc(tokens * (prompt + step) * 16)
                self.free(scores)
                result = self.alloc(tokens * TOKEN_BYTES)
                self.free(projected, weighted, hidden)
                hidden = result
            newest = self.alloc(batch * LOGIT_BYTES)
            self.free(hidden, *logits)
            logits = [newest]
        self.free(*cache.values(), *logits)
        return f"{batch}x{prompt}+{new}"


def write(seed: int, folder: Path, is_short: bool = False) -> Path:
    """The file's name gives the layers, and each request as batch x prompt + new tokens.

    A short one has few layers and prompts of a few tokens, so that its logits are as large as its cache.
    """
    rng = random.Random(seed)
    layers = rng.choice([1, 2, 3, 4] if is_short else [6, 12, 24, 32])
    small = rng.randint(0, 20)
    trace = Trace()
    weights = [trace.alloc(TOKEN_BYTES * TOKEN_BYTES) for _ in range(layers)]
    requests = [trace.generate(rng, layers, small, is_short) for _ in range(rng.randint(1, 3))]
    trace.free(*weights)
    path = folder / f"{layers} layers, {' '.join(requests)}.csv"
    rows = (f"{name},{lower},{upper},{size}" for name, (lower, upper, size) in enumerate(trace.rows))
    path.write_text("\n".join(["id,lower,upper,size", *rows, ""]))
    return path
