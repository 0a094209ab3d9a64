"""The scripts that the tests estimate and launch, and their real peaks."""

import json
import subprocess
import sys
from pathlib import Path

import transformers

HERE = Path(__file__).parent
LOOPS, RANKS, SPREAD, TRAINER = (
    str(HERE / f"scripts/{name}.py") for name in ("loops", "ranks", "spread", "trainer")
)
MEASURE = """
import runpy, sys, torch
from training import peak_of
sys.argv = sys.argv[1:]
run = runpy.run_module if sys.argv[0] == "npumem" else runpy.run_path
print(peak_of(lambda: run(sys.argv[0], run_name="__main__") and None)[0])
"""


def real_run(*command):
    """The peak by PyTorch's profiler, and what the script printed."""
    code = f"import sys; sys.path.append({str(HERE)!r}){MEASURE}"
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, command)], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    printed, _, peak = done.stdout.strip().rpartition("\n")
    return int(peak), printed


def command_line(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "npumem", *map(str, arguments)], capture_output=True, text=True, check=False
    )
    return (
        done.returncode,
        json.loads(done.stdout) if "--json" in arguments and done.stdout else done.stdout,
        done.stderr,
    )


def small_llama(folder, has_weights=True, **sizes):
    sizes = {
        "hidden_size": 128,
        "intermediate_size": 352,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
        "vocab_size": 8000,
        **sizes,
    }
    config = transformers.LlamaConfig(**sizes)
    (transformers.LlamaForCausalLM(config) if has_weights else config).save_pretrained(folder)
    return str(folder)
