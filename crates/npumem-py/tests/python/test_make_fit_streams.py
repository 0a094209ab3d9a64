"""The order of copies and waits, on a device whose side streams do nothing until someone waits for them."""

from contextlib import contextmanager

import architectures
import pytest
import torch
from npumem import _native
from npumem.torch._fit import host, link
from npumem.torch._fit.watcher import quiet
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from training import least_budget, three_steps, train

GARBAGE = 0xFF


class Event:
    def __init__(self, stream):
        self.stream, self.place = stream, len(stream.work)

    def synchronize(self):
        while self.stream.done < self.place:
            work, self.stream.work[self.stream.done] = self.stream.work[self.stream.done], None
            self.stream.done += 1
            with quiet, _disable_current_modes():
                work()


class Stream:
    def __init__(self, *_):
        self.work, self.done = [], 0

    def record_event(self):
        return Event(self)

    def wait_event(self, event):
        self.work.append(event.synchronize)

    def wait_stream(self, _):
        """The kernels' stream is never behind."""


class Kernels:
    def wait_event(self, event):
        event.synchronize()


class Deferring(TorchDispatchMode):
    """A copy has only addresses, as on a card. If their bytes were given back before it runs, that is a fault."""

    def __init__(self, stream, driver):
        super().__init__()
        self.stream, self.driver = stream, driver

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        target, source = args[:2]
        target.fill_(GARBAGE)
        here, there = (source, target) if host.is_on_host(target) else (target, source)
        alive = torch.multiprocessing.reductions.StorageWeakRef(here.untyped_storage())

        def copy():
            assert not alive.expired(), "a copy outlived its bytes on the device"
            here = link.bytes_in(torch.UntypedStorage._new_with_weak_ptr(alive.cdata))
            there.copy_(here) if is_store else here.copy_(there)

        is_store = there is target
        self.stream.work.append(copy)
        self.driver.most_pending = max(self.driver.most_pending, len(self.stream.work) - self.stream.done)
        return target


class Driver:
    Stream = Stream
    most_pending = 0
    current = Kernels()

    def current_stream(self, _):
        return self.current

    @contextmanager
    def stream(self, stream):
        with Deferring(stream, self):
            yield


@pytest.fixture
def driver(monkeypatch):
    driver, begin, decide = Driver(), link.Link.__init__, _native.make_fit

    def with_streams(self, *arguments):
        begin(self, *arguments)
        self._driver = driver

    monkeypatch.setattr(link.Link, "__init__", with_streams)
    monkeypatch.setattr(link.Link, "speed", lambda *_: 2e10)
    monkeypatch.setattr(_native, "make_fit", lambda survey, job: decide(survey, {**job, "device": "npu"}))
    torch.set_num_threads(1)
    return driver


@pytest.mark.parametrize("name", ["gpt2", "resnet", "in place"])
def test_no_kernel_runs_ahead_of_its_copy(name, driver):
    build = architectures.ALL[name]
    eager, least = train(build), least_budget(build)
    for budget in (least, (least + eager.peak) // 2 if name != "gpt2" else 2 * least):
        run = train(build, budget)
        assert run.peak <= budget
        run.assert_like(eager)
    assert driver.most_pending > 1


def accumulating(model, loss, optimizer):
    for _ in range(3):
        optimizer.zero_grad()
        for _ in range(2):
            loss(model).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()


@pytest.mark.parametrize("is_frozen", [False, True])
def test_gradients_state_and_frozen_weights_travel_beside_the_kernels(is_frozen, driver, monkeypatch):
    def build():
        layers = [torch.nn.Linear(128, 128).requires_grad_(not is_frozen or at % 8 == 0) for at in range(32)]
        return torch.nn.Sequential(*layers), lambda model: model(torch.randn(8, 128)).square().mean()

    def fetch(self, stored):
        were_ahead.append(stored in self._coming)
        return real_fetch(self, stored)

    were_ahead, real_fetch = [], link.Link.fetch
    monkeypatch.setattr(link.Link, "fetch", fetch)
    settings = {"loop": accumulating, "optimizer": torch.optim.AdamW}
    budget = (1 << 20) * (2 if is_frozen else 3)
    run = train(build, budget, **settings)
    run.assert_like(train(build, **settings))
    last_step = were_ahead[-len(were_ahead) // 8 :]
    assert is_frozen or run.peak <= budget
    assert sum(were_ahead) > len(were_ahead) / 2
    assert sum(last_step) > len(last_step) / 2


def test_what_a_model_does_on_another_stream_is_left_alone(driver, monkeypatch):
    class Aside(torch.nn.Module):
        def forward(self, x):
            main, driver.current = driver.current, Kernels()
            y = x.tanh().tanh().tanh()
            driver.current = main
            return y

    def store_into(self, *arguments):
        streams.add(driver.current)
        real(self, *arguments)

    def build():
        layers = (it for _ in range(4) for it in (torch.nn.Linear(64, 64), torch.nn.GELU(), Aside()))
        return torch.nn.Sequential(*layers), lambda model: model(torch.randn(512, 64)).square().mean()

    streams, real = set(), link.Link.store_into
    monkeypatch.setattr(link.Link, "store_into", store_into)
    run = train(build, budget := least_budget(build))
    run.assert_like(train(build))
    assert run.peak <= budget and streams == {Driver.current}


def test_this_device_notices_a_missing_wait(driver, monkeypatch):
    def loop(model, loss, optimizer):
        loss(model).backward()
        monkeypatch.setattr(link.Link, "wait", lambda *_: None)
        three_steps(model, loss, optimizer)

    build = architectures.ALL["in place"]
    budget = 2 * least_budget(build)
    with pytest.raises(AssertionError):
        train(build, budget, loop=loop).assert_like(train(build, loop=loop))
