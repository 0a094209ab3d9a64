import collections
import random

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


def beams():
    model, _ = models.llama(layers=1)
    prompt = torch.randint(3, 512, (2, 16))
    return lambda: model.eval().generate(
        prompt, max_new_tokens=40, min_new_tokens=40, num_beams=4, pad_token_id=0
    )


def padded_encoding():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 256, batch_first=True), 2).eval()
    inputs, padding = torch.randn(8, 200, 64), torch.arange(200) >= torch.arange(130, 210, 10)[:, None]
    return torch.no_grad()(lambda: model(inputs, src_key_padding_mask=padding))


def transcribing():
    model = nn.Linear(64, 300)
    inputs, targets = torch.randn(200, 16, 64), torch.randint(1, 300, (16, 40))
    return model, lambda: nn.functional.ctc_loss(
        model(inputs).log_softmax(-1), targets, [200] * 16, [40] * 16
    )


def packed():
    model, inputs = nn.GRU(32, 64), torch.randn(50, 16, 32)
    return model, lambda: model(nn.utils.rnn.pack_padded_sequence(inputs, list(range(50, 34, -1))))[1].sum()


def channels_last():
    model = nn.Sequential(nn.Conv2d(3, 64, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 64, 3))
    images = torch.randn(8, 3, 64, 64).to(memory_format=torch.channels_last)
    return model.to(memory_format=torch.channels_last), lambda: model(images).mean()


def lazy():
    model = nn.Sequential(nn.LazyLinear(512), nn.LazyBatchNorm1d())
    model(inputs := torch.randn(256, 512))
    return model, lambda: torch.distributions.Normal(model(inputs), 1.0).log_prob(inputs).sum()


def tied():
    model, ids = nn.Embedding(20000, 64), torch.randint(100, (4,))
    return lambda: (nn.functional.linear(model(ids), model.weight).sum().backward(), model.zero_grad())


def on_scores(work, dtype=torch.float32):
    def make_step():
        scores = torch.randn(512, 2048, dtype=dtype)
        return lambda: work(scores)

    return make_step


def mamba():
    from transformers import MambaConfig

    return models.language_model(MambaConfig(vocab_size=512, hidden_size=64, num_hidden_layers=2), 2, 32)


STEPS = {
    "beam search": beams,
    "padded encoder": padded_encoding,
    "ctc": models.training(transcribing),
    "packed sequence": models.training(packed),
    "channels last": models.training(channels_last),
    "lazy modules and a distribution": models.training(lazy),
    "tied weights": tied,
    "mamba": models.training(mamba),
    "logsumexp": on_scores(lambda scores: scores.logsumexp(-1)),
    "softmax of a slice": on_scores(lambda scores: scores[:, 1:].softmax(-1)),
    "one_hot": on_scores(lambda scores: nn.functional.one_hot(torch.arange(512), 4096)),
    "attention in float64": on_scores(
        lambda scores: nn.functional.scaled_dot_product_attention(*[scores.view(4, 1024, 256)] * 3),
        torch.float64,
    ),
    "torch.func": on_scores(torch.func.vmap(torch.func.grad(lambda row: row.sin().sum()))),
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
    if device == "cuda":
        pytest.importorskip("transformers", "5", "before 5, GPT-2 without a cache has a dense mask")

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
    assert 0 < tight.recomputation.extra_percent < 20
    [fitted] = [it for it in tight.remedies if it.name == "make_fit"]
    assert fitted.fits and fitted.needed_bytes < tight.usable_bytes and "make_fit(model, " in fitted.change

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

    # Live bytes alone would allow more, and the allocator does not.
    assert estimate(lambda: make_step(found.max + 1)).needed_bytes < found.usable_bytes

    def positions(n):
        table = nn.Embedding(100, 8)
        return lambda: table(torch.arange(n)).sum().backward()

    by_model = fit(positions, "1GiB")
    assert (by_model.max, by_model.limited_by) == (100, "model")


def test_fit_halves_its_way_to_a_limit_of_the_model_and_logs_nothing(capsys):
    def make_step(n):
        print(n)
        return lambda: torch.ones(n, 64) + torch.ones(512, 64)[:n]

    found = fit(make_step, "8GiB")
    assert (found.max, found.limited_by) == (512, "model") and "n=513" in found.why
    printed = capsys.readouterr()
    assert len(printed.out.split()) <= 25 and not printed.err


def test_fit_starts_above_a_size_that_the_model_refuses():
    def make_step(n):
        model = nn.Sequential(nn.Linear(4096, 4096), nn.BatchNorm1d(4096))
        return lambda: model(torch.ones(n, 4096)).sum().backward()

    assert fit(make_step, "1GiB").max > 1000


def after_a_step(action, wrap=lambda model: model):
    def make_step():
        model = wrap(nn.Linear(32, 32))
        return lambda: action(model, model(torch.ones(4, 32)).sum())

    return estimate(make_step)


def test_a_loss_can_be_formatted_or_given_to_numpy(capsys):
    def log(_, loss):
        print([f"{loss:.3f}", loss.detach().cpu().numpy().tolist(), torch.arange(3).cpu().numpy().tolist()])

    assert "only real data would give" in str(after_a_step(log))
    assert capsys.readouterr().out.splitlines() == ["['1.000', 1.0, [0, 1, 2]]"] * 2


def test_a_notebook_shows_the_text_and_the_page():
    answer = after_a_step(lambda _, loss: loss.backward())
    assert "A steady step" in answer._repr_html_() and "<iframe" in answer._repr_html_()
    assert "A steady step" in estimate(lambda: lambda: None)._repr_html_()


def test_make_fit_is_offered_only_where_it_works():
    offers = lambda answer: [it.name for it in answer.remedies if "make_fit" in it.name]
    optimiser_bound = models.training(lambda: models.mlp(1), foreach=True)
    capacity = estimate(optimiser_bound, "cpu").needed_bytes * 0.95
    assert not offers(estimate(optimiser_bound, "cpu", capacity="6MiB"))
    assert not offers(estimate(encoding, "cpu", capacity="2MiB"))
    assert offers(estimate(optimiser_bound, "cpu", capacity=capacity, reserve=0))


def test_a_step_under_make_fit_is_estimated_as_it_runs():
    step = models.training(models.llama, lambda model: npumem.torch.make_fit(model, "24MiB"))
    answer = estimate(step, "cpu")
    assert answer.needed_bytes == pytest.approx(models.real_peak(step), rel=0.03)
    assert answer.recipe.make_fit.extra_percent > 0 and "make_fit" in str(answer)


def test_make_fit_is_estimated_with_ascend_as_the_default_device():
    def job():
        torch.set_default_device("npu")
        model = npumem.torch.make_fit(torch.nn.Linear(64, 64), "1GiB")
        return lambda: model(torch.randn(8, 64)).sum().backward()

    assert estimate(job, "npu").recipe.make_fit.on_host == "nothing"


def test_what_a_dry_run_cannot_know_makes_the_verdict_unknown():
    def verdict(step, capacity="1GiB"):
        return estimate(lambda: step, capacity=capacity).fits

    # A size that depends on data counts at its largest, which settles a yes and no no.
    places = lambda: torch.randn(1 << 24).nonzero()
    assert [verdict(places, capacity) for capacity in ("1GiB", "128MiB", "32MiB")] == [True, None, False]
    assert verdict(lambda: torch.ones(int(torch.randn(1 << 20).sum()), 1 << 20)) is None
    assert verdict(lambda: nn.Embedding(9, 9, sparse=True)(torch.arange(3)).sum().backward()) is None

    def converge():
        kept = []
        while not torch.randn(100_000).sum() < 0:
            kept.append(torch.ones(1000))

    assert verdict(converge) is None
    with pytest.raises(npumem.Error, match="must return a function"):
        estimate(lambda: nn.Linear(2, 2).weight)


def test_an_operator_with_no_size_is_named():
    def make_step():
        import torch_npu

        return lambda: torch_npu.npu_mystery(torch.ones(4))

    answer = estimate(make_step, card="910B")
    assert answer.fits is None and not answer and "npu_mystery" in answer.verdict_text


def test_a_pytorch_that_lacks_a_name_gets_an_error_that_says_so(monkeypatch):
    monkeypatch.delitem(vars(_private), "swap_contents", raising=False)
    monkeypatch.delattr("torch._C._swap_tensor_impl")
    with pytest.raises(npumem.Error, match="lacks `torch._C._swap_tensor_impl`"):
        _ = _private.swap_contents


def with_loss(action):
    def make_step():
        model, loss = models.mlp(8)
        optimizer = torch.optim.AdamW(model.parameters())
        return lambda: action(loss, optimizer)

    return estimate(make_step, card="910B")


def train(loss, optimizer):
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


@pytest.mark.parametrize(
    "trains",
    [
        lambda loss: loss < 1e4,
        lambda loss: loss.item() < 0.5,
        lambda loss: not loss > 0.5,
        lambda loss: random.random() < 0.01,
        lambda loss: torch.rand(()) < 0.01,
    ],
)
def test_the_branch_that_trains_is_taken(trains):
    plain = with_loss(lambda loss, optimizer: train(loss(), optimizer))
    guarded = with_loss(lambda loss, optimizer: trains(value := loss()) and train(value, optimizer))
    assert guarded.fits and guarded.by_category.optimizer_state == plain.by_category.optimizer_state > 0


def test_an_optimiser_that_never_runs_leaves_the_verdict_unknown():
    assert with_loss(lambda loss, _: loss().backward()).fits is None


def test_a_closure_counts_as_the_same_passes_would():
    plain = with_loss(lambda loss, optimizer: train(loss(), optimizer))
    closed = with_loss(
        lambda loss, optimizer: (optimizer.step(lambda: loss().backward()), optimizer.zero_grad())
    )
    assert closed.by_phase.passes == plain.by_phase.passes


def test_lbfgs_counts_with_its_history():
    def make_step():
        model, loss = models.mlp(8)
        optimizer = torch.optim.LBFGS(model.parameters(), history_size=50)

        def closure():
            optimizer.zero_grad()
            (value := loss()).backward()
            return value

        return lambda: optimizer.step(closure)

    answer = estimate(make_step, capacity="256MiB")
    assert 100 < answer.needed_bytes / answer.by_category.parameters < 150 and not answer


def test_a_leak_is_a_no_with_its_step_and_its_line_and_a_queue_is_none():
    def keeping(kept):
        return estimate(lambda: lambda: kept.append(torch.zeros(25 << 20)), capacity="64GiB")

    leak = keeping([])
    assert leak.fits is False and f"iteration {leak.usable_bytes // (100 << 20) + 1}." in leak.verdict_text
    assert "test_estimate.py" in leak.verdict_text
    queue = keeping(collections.deque(maxlen=100))
    assert queue.fits and queue.needed_bytes == 101 * (100 << 20)


def test_a_build_counts_where_the_code_puts_it_on_the_card():
    def built_on(device):
        model = nn.Linear(1 << 14, 1 << 14, device=device).half()
        return torch.no_grad()(lambda: model(torch.ones(1, 1 << 14).half()))

    assert estimate(lambda: built_on(None), capacity="1GiB").fits
    named = estimate(lambda: built_on("npu"), capacity="1GiB")
    assert named.fits is False and "building the model" in named.verdict_text and named.needed_bytes < 1 << 30


def test_a_tensor_on_the_host_is_not_on_the_card():
    def step():
        torch.ones(1 << 20, device="cpu")
        torch.ones(1000).cpu().repeat(1000)

    assert estimate(lambda: step).peak_live_bytes == 4000


def test_on_a_card_an_lstm_keeps_its_gates():
    def make_step():
        model = nn.LSTM(8, 32)
        return lambda: model(torch.ones(5, 512, 8))[0].sum().backward()

    assert estimate(make_step).peak_live_bytes > 4 * (5 * 512 * 32 * 4)


def test_a_kernel_that_is_too_large_to_run_is_measured_on_a_part():
    wide = lambda: torch.no_grad()(lambda: nn.Conv2d(3, 64, 3)(torch.ones(32, 3, 224, 224)))
    assert estimate(wide, "cpu").needed_bytes == pytest.approx(models.real_peak(wide), rel=0.02)


def test_code_may_name_a_card_by_its_number():
    def step():
        torch.cuda.set_device(0)
        torch.ones(1000, device=0).pin_memory().to(torch.cuda.current_device())
        torch.cuda.synchronize()

    assert estimate(lambda: step, torch.device("cuda", 0)).peak_live_bytes == 4000


@pytest.mark.parametrize("name", ["mse_loss", "smooth_l1_loss", "binary_cross_entropy"])
def test_a_reduced_loss_counts_with_the_bytes_that_it_keeps(name):
    """CUDA's kernels size their results as the CPU's do."""

    def make_step():
        guess = torch.rand(1 << 20, requires_grad=True)
        return lambda: [getattr(nn.functional, name)(guess, guess.detach()) for _ in range(4)]

    on_cpu = estimate(make_step, "cpu")
    assert on_cpu.needed_bytes == pytest.approx(models.real_peak(make_step), rel=0.02)
    assert estimate(make_step, "cuda").peak_live_bytes == pytest.approx(on_cpu.peak_live_bytes, rel=0.02)


@pytest.mark.parametrize("make", ["tensor", "as_tensor", "LongTensor"])
def test_a_batch_from_a_list_counts_until_it_is_sent_to_the_host(make):
    def step():
        on_host = getattr(torch, make)([7] * 1000).cpu()
        return on_host, getattr(torch, make)([7] * 2000)

    assert estimate(lambda: step).peak_live_bytes == 16_000


def test_a_slice_of_a_tensor_from_outside_keeps_its_values():
    lengths = torch.tensor([1 << 10, 1 << 20])
    answer = estimate(lambda: lambda: torch.empty(int(lengths[1:][0]), dtype=torch.uint8))
    assert answer.peak_live_bytes == 1 << 20


def test_compiled_code_keeps_what_inductors_own_partitioner_keeps():
    from functorch.compile import aot_module, min_cut_rematerialization_partition, nop
    from torch._inductor.decomposition import select_decomp_table

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = nn.Parameter(torch.ones(256))
            self.gate, self.up, self.down = nn.Linear(256, 1024), nn.Linear(256, 1024), nn.Linear(1024, 256)

        def forward(self, x):
            wide = x.float()
            normal = (wide * wide.pow(2).mean(-1, keepdim=True).rsqrt()).type_as(x) * self.gain
            return x + self.down(nn.functional.silu(self.gate(normal)) * self.up(normal))

    def holding(compile):
        """Holds the graph, and then something that is larger than all else."""

        def make_step():
            model = compile(nn.Sequential(Block(), Block()).bfloat16())
            inputs = torch.ones(4096, 256, dtype=torch.bfloat16, requires_grad=True)
            return lambda: (
                loss := model(inputs).sum(),
                torch.empty(1 << 26).sum(),
                loss.backward(),
                model.zero_grad(),
            )

        return make_step

    settings = {"partition_fn": min_cut_rematerialization_partition, "decompositions": select_decomp_table()}
    real = models.real_peak(holding(lambda model: aot_module(model, nop, **settings))) - (4 << 26)
    ours, eager = (
        estimate(holding(it), "cpu").needed_bytes - (4 << 26)
        for it in (lambda model: torch.compile(model), lambda model: model)
    )
    assert ours == pytest.approx(real, rel=0.03) and eager > 1.3 * real


def test_the_check_for_a_users_own_card_passes_on_the_cpu(capsys):
    from npumem.torch import check

    assert check.main(["--device", "cpu"]) == 0
    assert capsys.readouterr().out.count("%") >= 4


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_results_that_share_a_storage_count_once(device):
    def halves(x):
        return tuple(x.new_empty(2 * len(x)).chunk(2))

    def make_step():
        library = torch.library.Library("shared", "DEF")
        library.define("halves(Tensor x) -> (Tensor, Tensor)")
        library.impl("halves", halves, "CompositeExplicitAutograd")
        x = torch.randn(1 << 20)
        return lambda: library and torch.ops.shared.halves(x)

    assert estimate(make_step, device).peak_live_bytes == 12 << 20
