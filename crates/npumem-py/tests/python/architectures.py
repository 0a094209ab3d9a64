"""Small models of many kinds. Each function gives a model, and a function of the model that gives its loss."""

from functools import partial

import torch
import transformers
from torch import nn
from torch.nn import functional

SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 3, "num_attention_heads": 4}
TOKENS = {"vocab_size": 1200, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
GROUPED = {"num_key_value_heads": 2, "head_dim": 16}
PAIR = {
    "d_model": 64,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 128,
    "decoder_ffn_dim": 128,
}


def tokens(length=96, rows=4):
    ids = torch.randint(3, TOKENS["vocab_size"], (rows, length))
    return {"input_ids": ids, "labels": ids}


def images():
    return {"pixel_values": torch.randn(8, 3, 64, 64), "labels": torch.randint(2, (8,))}


def from_hub(task, name, batch, **settings):
    config = transformers.AutoConfig.for_model(name, **settings)
    model = getattr(transformers, f"AutoModelFor{task}").from_config(config).train()
    return model, lambda model, **sizes: model(**batch(**sizes)).loss


def causal(name, **settings):
    return partial(from_hub, "CausalLM", name, tokens, **{**SIZES, **TOKENS, "use_cache": False, **settings})


def masked(name, **settings):
    return partial(from_hub, "MaskedLM", name, tokens, **SIZES, **TOKENS, **settings)


def vision(name, **settings):
    return partial(from_hub, "ImageClassification", name, images, **settings)


def own(build, *shape):
    def make():
        return build(), lambda model: model(torch.randn(*shape)).square().mean()

    return make


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layers = nn.ModuleList(kind(32, 32, batch_first=True) for _ in range(4))

    def forward(self, x):
        for layer in self.layers:
            x = functional.gelu(layer(x)[0])
        return x


def in_place():
    block = lambda: [
        nn.Conv2d(8, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.Dropout2d(0.2),
    ]
    return nn.Sequential(
        *(layer for _ in range(6) for layer in block()), nn.Upsample(scale_factor=0.5, mode="bilinear")
    )


ALL = {
    "llama": causal("llama", **GROUPED),
    "mistral": causal("mistral", **GROUPED, sliding_window=32),
    "qwen2": causal("qwen2", **GROUPED, tie_word_embeddings=True),
    "qwen3": causal("qwen3", **GROUPED, use_cache=True),
    "gemma2": causal("gemma2", **GROUPED),
    "phi3": causal("phi3", resid_pdrop=0.1),
    "cohere": causal("cohere"),
    "granite": causal("granite", logits_scaling=4.0),
    "mixtral": causal("mixtral", **GROUPED, num_local_experts=4),
    "gpt2": causal("gpt2"),
    "gpt_neox": causal("gpt_neox"),
    "opt": causal("opt", ffn_dim=128, word_embed_proj_dim=64),
    "bloom": causal("bloom"),
    "falcon": causal("falcon"),
    "bert": masked("bert"),
    "albert": masked("albert", embedding_size=32),
    "deberta-v2": masked("deberta-v2"),
    "t5": partial(
        from_hub,
        "Seq2SeqLM",
        "t5",
        tokens,
        d_model=64,
        d_ff=128,
        d_kv=16,
        num_heads=4,
        num_layers=2,
        decoder_start_token_id=0,
        **TOKENS,
    ),
    "bart": partial(from_hub, "Seq2SeqLM", "bart", tokens, **PAIR, **TOKENS),
    "vit": vision("vit", **SIZES, image_size=64, patch_size=8),
    "swin": vision("swin", image_size=64, embed_dim=16, depths=[2, 2], num_heads=[2, 2], window_size=4),
    "resnet": vision("resnet", embedding_size=16, hidden_sizes=[64, 128], depths=[3, 3]),
    "convnext": vision("convnext", num_stages=2, hidden_sizes=[16, 32], depths=[3, 3], drop_path_rate=0.1),
    "mobilenet_v2": vision("mobilenet_v2", depth_multiplier=0.25),
    "encoder": own(
        lambda: nn.Sequential(*(nn.TransformerEncoderLayer(32, 4, 64, batch_first=True) for _ in range(4))),
        8,
        64,
        32,
    ),
    "in place": own(in_place, 16, 8, 32, 32),
    "lstm": own(partial(Recurrent, nn.LSTM), 64, 32, 32),
    "gru": own(partial(Recurrent, nn.GRU), 128, 8, 32),
}
