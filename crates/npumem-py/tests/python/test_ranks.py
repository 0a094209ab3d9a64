"""Estimates of one rank of many, beside real tensors on PyTorch's fake process group."""

import contextlib

import models
import pytest
import torch
from npumem.torch import estimate
from torch import distributed, nn
from torch.distributed._composable import replicate
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import CPUOffloadPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.testing._internal.distributed.fake_pg import FakeStore

RANKS = 8


@pytest.fixture(scope="module", autouse=True)
def mesh():
    distributed.init_process_group("fake", rank=0, world_size=RANKS, store=FakeStore())
    yield init_device_mesh("cpu", (RANKS,))
    distributed.destroy_process_group()


def llama():
    return models.llama(batch=1, length=32)


def shard(model, mesh, **settings):
    for part in [*model.model.layers, model]:
        fully_shard(part, mesh=mesh, **settings)


def sharded(mesh, **settings):
    return models.training(llama, lambda model: shard(model, mesh, **settings))


@pytest.mark.parametrize("settings", [{}, {"reshard_after_forward": 2}])
def test_a_rank_under_fsdp2_is_within_two_percent_of_a_real_one(mesh, settings):
    step = sharded(mesh, **settings)
    assert estimate(step, "cpu").peak_live_bytes == pytest.approx(models.real_peak(step), rel=0.02)


def test_a_rank_holds_its_share_on_any_device(mesh):
    rank = estimate(sharded(mesh), "cpu")
    whole = estimate(models.training(llama), "cpu")
    state = whole.by_category["optimizer_state"]
    assert rank.by_category["optimizer_state"] * RANKS == pytest.approx(state, rel=0.01)
    assert estimate(sharded(mesh)).by_category.optimizer_state * RANKS == pytest.approx(state, rel=0.01)
    on_cards = models.training(llama, lambda model: shard(model, init_device_mesh("cuda", (RANKS,))))
    # This step makes its mesh, which has a number for each rank.
    assert estimate(on_cards, "cpu").peak_live_bytes == rank.peak_live_bytes + 4 * RANKS


def test_what_is_offloaded_is_not_on_the_card(mesh):
    offloaded = estimate(sharded(mesh, offload_policy=CPUOffloadPolicy()), "cuda")
    on_card = estimate(sharded(mesh), "cuda")
    assert offloaded.by_category.optimizer_state == 0
    assert offloaded.needed_bytes < on_card.needed_bytes - on_card.by_category.optimizer_state


def test_fsdp2s_streams_have_pools_of_their_own(mesh):
    assert estimate(sharded(mesh)).replay.streams > 1


def test_the_verdict_names_a_model_that_is_too_large_before_it_is_sharded(mesh):
    def built_on(device):
        with torch.device(device):
            model = nn.Sequential(*(nn.Linear(4096, 4096, bias=False) for _ in range(16)))
        for part in [*model, model]:
            fully_shard(part, mesh=mesh)
        model.to_empty(device="npu")
        return torch.no_grad()(lambda: model(torch.randn(1, 4096)))

    whole = estimate(lambda: built_on("npu"), capacity="1GiB")
    assert (
        whole.build_peak_bytes >= 1 << 30
        and whole.fits is False
        and "building the model" in whole.verdict_text
    )
    lazy = estimate(lambda: built_on("meta"), capacity="1GiB")
    assert lazy.build_peak_bytes == (1 << 30) // RANKS and lazy.verdict_text.startswith("Fits")


@pytest.mark.parametrize(("unsynced_batches", "settings"), [(0, {}), (2, {"fused": True})])
@pytest.mark.parametrize("is_view", [False, True])
def test_a_rank_under_ddp_is_within_two_percent_of_a_real_one(is_view, unsynced_batches, settings):
    def replicated():
        model = DistributedDataParallel(models.mlp(1)[0], gradient_as_bucket_view=is_view)
        # The fake group's own reduction returns nothing.
        model.register_comm_hook(None, noop_hook)
        inputs = torch.randn(256, 256)

        def loss():
            for _ in range(unsynced_batches):
                with model.no_sync():
                    model(inputs).sum().backward()
            return model(inputs).sum()

        return model, loss

    step = models.training(replicated, **settings)
    assert estimate(step, "cpu").needed_bytes == pytest.approx(models.real_peak(step), rel=0.02)


def synchronised(model):
    model = DistributedDataParallel(nn.SyncBatchNorm.convert_sync_batchnorm(model))
    assert model.process_group.size() == RANKS
    return model.to(model.device)


@pytest.mark.parametrize("wrap", [replicate, synchronised])
def test_other_ways_to_replicate_count_as_ddp_does(wrap):
    def peak(wrap):
        def build():
            model = wrap(nn.Sequential(nn.Linear(512, 512), nn.BatchNorm1d(512)))

            def loss():
                with getattr(model, "join", contextlib.nullcontext)():
                    return model(torch.randn(64, 512)).sum()

            return model, loss

        return estimate(models.training(build)).peak_live_bytes

    assert peak(wrap) == peak(DistributedDataParallel)


@pytest.mark.skipif(not hasattr(distributed, "all_gather_single"), reason="this fake group leaves zeros")
def test_collectives_give_the_values_of_the_fake_group(capsys):
    def communicate():
        mine = torch.tensor([5, 6])
        parts = [torch.zeros_like(mine) for _ in range(RANKS)]
        distributed.all_gather(parts, mine)
        joined = mine.new_zeros(2 * RANKS)
        distributed.all_gather_single(joined, mine)
        swapped = torch.zeros_like(joined)
        distributed.all_to_all_single(swapped, joined)
        share = torch.zeros_like(mine)
        distributed.reduce_scatter_single(share, joined)
        objects = [None] * RANKS
        distributed.all_gather_object(objects, {"loss": 1.5})
        print([objects, *(tensor.tolist() for tensor in [*parts, joined, swapped, share])])

    communicate()
    answer = estimate(lambda: communicate)
    seen = capsys.readouterr().out.splitlines()
    assert "[5, 6]" in seen[0] and seen[1] == seen[0]
    assert "Every other rank sends the same" in str(answer)


def test_a_received_value_is_said_to_be_made_up():
    def receive():
        distributed.recv(length := torch.tensor(3), 1)
        length.item()

    assert "only real data would give" in str(estimate(lambda: receive))
