"""Small models, each as a function that gives the model and a function that gives its loss."""

import gc
import json
import tempfile
from pathlib import Path

import torch
from torch import nn


def mlp(batch=256):
    model = nn.Sequential(
        nn.Linear(256, 1024),
        nn.GELU(),
        nn.Dropout(0.1),
        nn.Linear(1024, 1024),
        nn.ReLU(),
        nn.Linear(1024, 10),
    )
    inputs = torch.randn(batch, 256)
    labels = torch.randint(10, (batch,))
    return model, lambda: nn.functional.cross_entropy(model(inputs), labels)


def language_model(config, batch, length):
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_config(config).train()
    ids = torch.randint(config.vocab_size, (batch, length))
    return model, lambda: model(input_ids=ids, labels=ids, use_cache=False).loss


def gpt2(batch=4, length=128, layers=4):
    from transformers import GPT2Config

    config = GPT2Config(
        n_embd=128, n_layer=layers, n_head=4, vocab_size=512, n_positions=256, bos_token_id=0, eos_token_id=0
    )
    return language_model(config, batch, length)


def llama(batch=4, length=128, layers=4):
    from transformers import LlamaConfig

    config = LlamaConfig(
        hidden_size=128,
        intermediate_size=352,
        num_hidden_layers=layers,
        num_attention_heads=4,
        num_key_value_heads=2,
        vocab_size=512,
    )
    return language_model(config, batch, length)


def mixtral():
    from transformers import MixtralConfig

    config = MixtralConfig(
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        num_local_experts=4,
        vocab_size=512,
    )
    return language_model(config, 4, 128)


def resnet(batch=16):
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(embedding_size=16, hidden_sizes=[64, 128], depths=[3, 3], num_labels=10)
    # Otherwise the first call settles it, and the second is compiled again.
    config.problem_type = "single_label_classification"
    model = ResNetForImageClassification(config).train()
    images = torch.randn(batch, 3, 64, 64)
    labels = torch.randint(10, (batch,))
    return model, lambda: model(pixel_values=images, labels=labels).loss


def training(build, prepare=lambda model: None, autocast=None, **optimizer_settings):
    def make_step():
        model, loss = build()
        prepare(model)
        optimizer = torch.optim.AdamW(
            [p for p in model.parameters() if p.requires_grad], **optimizer_settings
        )

        def step():
            with torch.autocast(autocast or "cpu", torch.bfloat16, enabled=autocast is not None):
                value = loss()
            value.backward()
            optimizer.step()
            optimizer.zero_grad()
            return value.item()

        return step

    return make_step


def profiled_totals(work):
    """What PyTorch's own profiler counts as allocated, after each event and with its time."""
    # Or an earlier test's garbage would be taken off the totals.
    gc.collect()
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        profile.export_chrome_trace(file.name)
        events = json.loads(Path(file.name).read_text())["traceEvents"]
    events = sorted(
        (event for event in events if event.get("name") == "[memory]"), key=lambda event: event["ts"]
    )
    before = events[0]["args"]["Total Allocated"] - events[0]["args"]["Bytes"]
    return [event["args"]["Total Allocated"] - before for event in events]


def real_peak(make_step):
    def work():
        step = make_step()
        step()
        step()

    return max(profiled_totals(work))
