import re

import models
import npumem
import pytest
import torch
from npumem.torch import _private, estimate, fit
from torch import nn


def freeze_but_the_last_layer(model):
    model.requires_grad_(False)
    model.model.layers[-1].requires_grad_(True)


class Lora(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base = base
        self.down = nn.Linear(base.in_features, 4, bias=False)
        self.up = nn.Linear(4, base.out_features, bias=False)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x))


def add_lora(model):
    model.requires_grad_(False)
    for layer in model.model.layers:
        layer.self_attn.q_proj = Lora(layer.self_attn.q_proj)


def accumulating():
    model, loss = models.gpt2(layers=2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    def step():
        optimizer.zero_grad()
        for _ in range(3):
            loss().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    return step


def generating():
    model, _ = models.llama(layers=2)
    prompt = torch.randint(3, 512, (4, 100))
    return lambda: model.eval().generate(prompt, max_new_tokens=3, min_new_tokens=3, pad_token_id=0)


def guarded():
    model, loss = models.mlp(8)
    optimizer = torch.optim.AdamW(model.parameters())
    scaler = torch.amp.GradScaler("cpu")

    def step():
        if torch.isfinite(value := loss()):
            scaler.scale(value).backward()
            scaler.step(optimizer)
            scaler.update()
        optimizer.zero_grad()

    return step


def built_on_meta():
    with torch.device("meta"):
        model = nn.Linear(512, 512)
    model.to_empty(device="cpu")
    return model, lambda: model(torch.ones(4, 512)).sum()


def wide_convolutions():
    model = nn.Sequential(nn.Conv2d(3, 128, 3), nn.ReLU(), nn.Conv2d(128, 128, 3))
    images = torch.randn(4, 3, 48, 48)
    return model, lambda: model(images).mean()


def lstm():
    model = nn.LSTM(32, 64, num_layers=2, bidirectional=True, batch_first=True)
    inputs = torch.randn(16, 50, 32)
    return model, lambda: model(inputs)[0].mean()


def encoding(batch=8, length=200):
    layer = nn.TransformerEncoderLayer(64, 4, 256, batch_first=True)
    model = nn.TransformerEncoder(layer, 2).eval()
    inputs = torch.randn(batch, length, 64)
    return torch.no_grad()(lambda: model(inputs))


STEPS = {
    "lstm": models.training(lstm),
    "fused encoder": encoding,
    "experts": models.training(models.mixtral),
    "scratch": models.training(wide_convolutions),
    "guarded against overflow": guarded,
    "meta": models.training(built_on_meta),
    "mlp": models.training(models.mlp),
    "gpt2": models.training(models.gpt2),
    "llama": models.training(models.llama),
    "resnet": models.training(models.resnet),
    "autocast": models.training(models.gpt2, autocast="cpu"),
    "bfloat16": models.training(models.llama, lambda model: model.to(torch.bfloat16)),
    "checkpointing": models.training(models.llama, lambda model: model.gradient_checkpointing_enable()),
    "frozen": models.training(models.llama, freeze_but_the_last_layer),
    "lora": models.training(models.llama, add_lora),
    "foreach": models.training(lambda: models.mlp(1), foreach=True),
    "accumulation": accumulating,
    "generating": generating,
}


@pytest.mark.parametrize("name", STEPS)
def test_on_the_cpu_it_is_within_two_percent_of_a_real_run(name):
    answer = estimate(STEPS[name], device="cpu")
    assert answer.needed_bytes == pytest.approx(models.real_peak(STEPS[name]), rel=0.02)
    assert sum(answer.by_category.values()) == sum(answer.by_module.values()) == answer.peak_live_bytes


def test_categories_and_modules_are_those_of_a_sum_by_hand():
    weight = 4 * 1000 * 1000

    def make_step():
        model = nn.Sequential(nn.Linear(1000, 1000, bias=False), nn.Linear(1000, 1000, bias=False)).to("npu")
        optimizer = torch.optim.Adam(model.parameters())
        inputs = torch.zeros(1, 1000, device="npu")

        def step():
            model(inputs).sum().backward()
            optimizer.step()
            optimizer.zero_grad()

        return step

    answer = estimate(make_step)
    # On a card, Adam takes the square roots of all its state at once.
    by_hand = {"parameters": 2, "gradients": 2, "optimizer_state": 4, "activations": 0, "temporaries": 2}
    assert {name: round(size / weight) for name, size in answer.by_category.items()} == by_hand
    assert round(answer.by_module["Sequential.1"] / weight) == 4


def test_on_a_card_attention_keeps_no_scores_even_with_dropout():
    def make_step():
        query = torch.randn(1, 2, 4096, 16, requires_grad=True)
        return lambda: (
            nn.functional.scaled_dot_product_attention(query, query, query, dropout_p=0.1).sum().backward()
        )

    scores = 2 * 4096 * 4096 * 4
    assert estimate(make_step, "npu").peak_live_bytes < scores / 20
    assert estimate(make_step, "cpu").peak_live_bytes > scores


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_gpt2s_activations_grow_in_a_line_only_on_a_card(device):
    def activations(length):
        """At the end of the forward pass. A whole step peaks at different moments for different lengths."""

        def make_step():
            _, loss = models.gpt2(length=length, layers=2)
            return torch.autocast(device, torch.bfloat16)(loss)

        return estimate(make_step, device).by_category["activations"]

    # What grows with the square of the length, in bfloat16 score matrices of both layers.
    squares = (activations(240) - 2 * activations(160) + activations(80)) / 2 / (2 * 4 * 4 * 80 * 80 * 2)
    assert squares == 0 if device == "cuda" else squares >= 2


def test_the_verdict_leaves_the_reserve_and_offers_recomputation(tmp_path):
    step = models.training(lambda: models.llama(batch=64))
    needed = estimate(step).needed_bytes
    tight = estimate(step, capacity=needed)
    assert not tight and tight.reserve_bytes > needed / 16 and "less a reserve of" in str(tight)
    assert 0 < tight.recomputation.extra_percent < 20 and "Recomputation would reach" in str(tight)
    assert "Recomputation cannot help" in estimate(step, capacity="16MiB").verdict_text

    tight.save_recording(tmp_path / "step.pickle")
    replayed = npumem.replay(tmp_path / "step.pickle")
    assert replayed.peak_live_bytes == needed and "modeling_llama.py" in replayed.owners[0].name
    tight.save_graph(tmp_path / "step.json")
    planned = npumem.plan(tmp_path / "step.json", donate_inputs=True, profile="exact")
    assert planned.total_bytes == pytest.approx(needed, rel=0.03)


def test_fit_finds_the_boundary_and_says_what_limits_it():
    make_step = lambda n: models.training(lambda: models.mlp(n))()
    found = fit(make_step, "128MiB")
    assert found.limited_by == "capacity"
    assert found.estimate and not estimate(
        models.training(lambda: models.mlp(found.max + 1)), capacity="128MiB"
    )
    assert fit(make_step, "16MiB").max == 0

    headline = str(found).splitlines()[0]
    assert f"live bytes fit is {found.max}. By the allocator's models, it runs out" in headline
    smaller = int(re.search(r"n=(\d+) fits with", headline)[1])
    replay = estimate(lambda: make_step(smaller), capacity="128MiB").replay
    assert smaller < found.max and (replay.torch_npu_model.fits or replay.torch_npu_expandable_model.fits)

    def positions(n):
        table = nn.Embedding(100, 8)
        return lambda: table(torch.arange(n)).sum().backward()

    by_model = fit(positions, "1GiB")
    assert (by_model.max, by_model.limited_by) == (100, "model")


def test_fit_halves_its_way_to_a_limit_of_the_model_and_logs_nothing(caplog, monkeypatch):
    monkeypatch.setattr(_private.fake_tensor_log, "handlers", [caplog.handler])
    tried = []

    def make_step(n):
        tried.append(n)
        if len(tried) > 25:
            pytest.fail(f"too many trials: {tried}")
        return lambda: torch.ones(n, 64) + torch.ones(512, 64)[:n]

    found = fit(make_step, "8GiB")
    assert (found.max, found.limited_by) == (512, "model") and "n=513" in found.why
    assert not caplog.records


def after_a_step(action, wrap=lambda model: model):
    def make_step():
        model = wrap(nn.Linear(32, 32))
        return lambda: action(model, model(torch.ones(4, 32)).sum())

    return estimate(make_step)


def test_saving_is_skipped_and_works_again_afterwards(tmp_path):
    from safetensors.torch import save_file
    from torch import save
    from torch.distributed import checkpoint

    def make_step():
        model, _ = models.llama(layers=1)

        def step():
            save(model.state_dict(), path)
            save_file(model.state_dict(), path)
            model.save_pretrained(tmp_path)
            checkpoint.save(model.state_dict(), checkpoint_id=tmp_path)
            checkpoint.async_save(model.state_dict(), checkpoint_id=tmp_path).result()

        return step

    (path := tmp_path / "model.safetensors").write_text("precious")
    assert sum("was skipped" in line for line in estimate(make_step).assumptions) == 5
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "precious"
    models.llama(layers=1)[0].save_pretrained(tmp_path)
    assert path.stat().st_size > 1 << 19
    save(torch.ones(3), tmp_path / "ones.pt")
    assert torch.load(tmp_path / "ones.pt").sum() == 3


def test_a_loss_can_be_formatted_or_given_to_numpy():
    seen = []

    def log(_, loss):
        seen[:] = [f"{loss:.3f}", loss.detach().cpu().numpy().tolist(), torch.arange(3).numpy().tolist()]

    assert "read 4 values" in str(after_a_step(log))
    assert seen == ["1.000", 1.0, [0, 1, 2]]


def test_compiled_code_is_said_to_count_as_eager():
    backward = lambda _, loss: loss.backward()
    assert "not compiled" in str(after_a_step(backward, torch.compile))
    assert "not compiled" not in str(after_a_step(backward))


def test_a_notebook_shows_the_text_and_the_page():
    answer = after_a_step(lambda _, loss: loss.backward())
    assert "A steady step" in answer._repr_html_() and "<iframe" in answer._repr_html_()
    assert "A steady step" in estimate(lambda: lambda: None)._repr_html_()


def test_the_backend_is_not_advised_for_recurrent_layers():
    def stack():
        model = nn.GRU(16, 32, num_layers=3)
        return model, lambda: model(torch.ones(6, 256, 16))[0].mean()

    step = models.training(stack)
    verdict = estimate(step, "cpu", capacity=0.8 * estimate(step, "cpu").needed_bytes).verdict_text
    assert "does not compile RNN" in verdict and "backend(" not in verdict


def test_recomputation_is_not_offered_where_it_cannot_help():
    optimiser_bound = models.training(lambda: models.mlp(1), foreach=True)
    capacity = estimate(optimiser_bound, "cpu").needed_bytes - 1
    assert (
        "outside its forward and backward pass"
        in estimate(optimiser_bound, "cpu", capacity=capacity).verdict_text
    )
    assert "no backward pass" in estimate(encoding, "cpu", capacity="2MiB").verdict_text


def test_what_a_dry_run_cannot_know_is_said(monkeypatch):
    with pytest.raises(npumem.Error, match="depends on data"):
        estimate(lambda: lambda: torch.randn(1000).nonzero())
    with pytest.raises(npumem.Error, match="must return a function"):
        estimate(lambda: nn.Linear(2, 2).weight)

    def converge():
        while not torch.randn(1000).sum() < 0:
            pass

    with pytest.raises(npumem.Error, match="fixed length"):
        estimate(lambda: converge)
    kept = []
    assert "more behind" in str(estimate(lambda: lambda: kept.append(torch.zeros(1000))))
    monkeypatch.delitem(vars(_private), "FakeTensorMode")
    monkeypatch.delattr("torch._subclasses.fake_tensor.FakeTensorMode")
    with pytest.raises(npumem.Error, match="install torch 2.14"):
        estimate(STEPS["mlp"])


def test_a_step_that_skips_its_optimiser_or_is_sparse_is_refused():
    def skipping():
        model, loss = models.mlp(8)
        optimizer = torch.optim.AdamW(model.parameters())
        return lambda: loss().item() < 0.5 and optimizer.step()

    with pytest.raises(npumem.Error, match="did not run its AdamW"):
        estimate(skipping)
    with pytest.raises(npumem.Error, match="sparse"):
        estimate(lambda: lambda: nn.Embedding(9, 9, sparse=True)(torch.arange(3)).sum().backward())


def test_real_tensors_are_left_as_they_were():
    model, loss = models.mlp(8)
    for prepare in (lambda model: None, lambda model: model.to(torch.bfloat16)):
        with pytest.raises(npumem.Error, match="inside make_step.*from_config"):
            estimate(models.training(lambda: (model, loss), prepare))
    assert all(type(weight) is nn.Parameter and weight.grad is None for weight in model.parameters())
    batch = torch.ones(1000)
    assert estimate(lambda: lambda: batch.mul_(2).clamp_(0, 1)).peak_live_bytes == batch.nbytes
    assert batch.eq(1).all()


def test_on_a_card_an_lstm_keeps_its_gates():
    def make_step():
        model = nn.LSTM(8, 32)
        return lambda: model(torch.ones(5, 512, 8))[0].sum().backward()

    answer = estimate(make_step)
    assert answer.peak_live_bytes > 4 * (5 * 512 * 32 * 4) and "LSTM is counted as" in str(answer)


def test_a_kernel_that_is_too_large_to_measure_is_named():
    assert "_transformer_encoder_layer_fwd" in str(estimate(lambda: encoding(1, 100_000), "cpu"))
    long_lstm = lambda: lambda: nn.LSTM(8, 32)(torch.ones(2, 1 << 20, 8))
    assert "mkldnn_rnn_layer" in str(estimate(long_lstm, "cpu"))
    wide_convolution = lambda: lambda: nn.Conv2d(3, 64, 3)(torch.ones(64, 3, 224, 224))
    assert "scratch of `convolution`" in str(estimate(wide_convolution, "cpu"))


def test_code_may_name_a_card_by_its_number():
    def step():
        torch.cuda.set_device(0)
        torch.ones(1000, device=0).pin_memory().to(torch.cuda.current_device())
        torch.cuda.synchronize()

    assert estimate(lambda: step, torch.device("cuda", 0)).peak_live_bytes == 4000


def test_a_dry_run_leaves_pytorch_as_it_was():
    def real_loss():
        torch.manual_seed(0)
        return models.training(lambda: models.gpt2(layers=1), autocast="cpu")()()

    before = real_loss()
    estimate(STEPS["autocast"])
    assert real_loss() == before


def test_a_slice_of_a_tensor_from_outside_keeps_its_values():
    lengths = torch.tensor([1 << 10, 1 << 20])
    answer = estimate(lambda: lambda: torch.empty(int(lengths[1:][0]), dtype=torch.uint8))
    assert answer.peak_live_bytes == (1 << 20) + lengths.nbytes
