"""transformers' `generate`, which runs its first tokens and its last, and leaves those between to be continued in a line.

The last tokens are those of a second call, whose prompt is as long as all the text before them. That gives every
kind of cache its true size. What only that long prompt needs is not counted.
"""

from typing import TYPE_CHECKING, Any

import torch
import wrapt

from ... import _private
from ..ledger import Block, Repeat

if TYPE_CHECKING:
    from .. import DryRun

FULL_LENGTH = "Generation runs to its greatest length."
FIRST_TOKENS = 4
LAST_TOKENS = 3
# What has an entry for each token of the prompt.
PER_TOKEN = ("input_ids", "attention_mask", "token_type_ids", "position_ids", "mm_token_type_ids")
# These keep something of every token, or take several tokens in a pass.
OBSTACLES = (
    "output_scores output_logits output_attentions output_hidden_states inputs_embeds past_key_values assistant_model "
    "prompt_lookup_num_tokens custom_generate decoder_input_ids guidance_scale"
)


class Generation:
    def __init__(self, dry_run: "DryRun") -> None:
        self._dry_run = dry_run
        self._ledger = dry_run.ledger
        # The time at which each token of the running call was done.
        self._times: list[int] = []
        self._most: int | None = None

    def start(self, utils: Any) -> None:
        wrapt.wrap_function_wrapper(utils.GenerationMixin, "generate", self._generate)
        wrapt.wrap_function_wrapper(utils.StoppingCriteriaList, "__call__", self._after_token)

    def _after_token(self, real: Any, _criteria: Any, args: Any, kwargs: Any) -> Any:
        is_done = real(*args, **kwargs)
        self._times.append(self._ledger.clock)
        if len(self._times) == self._most:
            with _private.disable_modes():
                self._dry_run.dispatcher.values.keep(
                    is_done, _private.empty((), dtype=torch.bool).fill_(True), False
                )
        return is_done

    def _generate(self, real: Any, model: Any, args: Any, kwargs: Any) -> Any:
        self._ledger.assume(FULL_LENGTH)
        named = dict(kwargs)
        prompt = args[0] if args else named.pop("inputs", None)
        if prompt is not None:
            named[model.main_input_name] = prompt

        def setting(name: str) -> Any:
            configs = (named.get("generation_config"), model.generation_config)
            return next(
                (
                    it
                    for it in (named.get(name), *(getattr(it, name, None) for it in configs))
                    if it is not None
                ),
                None,
            )

        prompt = named.get(model.main_input_name)
        if len(args) > 1 or prompt is None or self._dry_run.trial.is_long_way or self._most:
            return real(*args, **kwargs)
        length = 1 if model.config.is_encoder_decoder else prompt.shape[1]
        tokens = setting("max_new_tokens") or (setting("max_length") or 0) - length
        is_obstructed = any(
            setting(name) is not None and setting(name) is not False for name in OBSTACLES.split()
        )
        if tokens <= FIRST_TOKENS + LAST_TOKENS + 1 or is_obstructed:
            return real(*args, **kwargs)
        try:
            return self._in_two_calls(real, model, named, tokens, setting("decoder_start_token_id") or 0)
        finally:
            self._most = None

    def _call(self, real: Any, named: dict[str, Any], most: int) -> tuple[Any, list[int], list[Block]]:
        """Its result, when it began and ended each token, and the blocks that it made."""
        self._times, self._most = [], most
        began, first = self._ledger.clock, len(self._ledger.blocks)
        return real(**named), [began, *self._times], self._ledger.blocks[first:]

    def _in_two_calls(
        self, real: Any, model: Any, named: dict[str, Any], tokens: int, start_token: int
    ) -> Any:
        ledger = self._ledger
        result, first_times, first_blocks = self._call(real, named, FIRST_TOKENS)
        if len(first_times) != FIRST_TOKENS + 1:
            return result
        del result
        peak, made, began = ledger.peak_bytes, len(ledger.blocks), ledger.clock
        named = _lengthened(named, model, tokens - LAST_TOKENS, start_token)
        for block in ledger.blocks[made:]:
            # A decoder's own prompt is one token.
            ledger.resize(block, block.bytes // (1 + tokens - LAST_TOKENS) * model.config.is_encoder_decoder)
        kernels = len(ledger.kernels)
        self._dry_run.dispatcher.is_measuring = False
        result, times, blocks = self._call(real, named, LAST_TOKENS)
        self._dry_run.dispatcher.is_measuring = True
        del named
        _count_as_before(ledger, first_blocks, first_times, blocks, times)
        ledger.kernels[kernels:] = [
            it._replace(scratch_bytes=0) if it.time <= times[1] else it for it in ledger.kernels[kernels:]
        ]
        ledger.peak_bytes = peak
        ledger.repeats.append(
            Repeat(tuple(first_times[-3:]), tokens - FIRST_TOKENS, tuple(times[-2:]), (began, ledger.clock))
        )
        self._dry_run.skipped_kernels += tokens * (len(ledger.kernels) - kernels) // LAST_TOKENS
        return result


def _lengthened(named: dict[str, Any], model: Any, more: int, start_token: int) -> dict[str, Any]:
    named = {**named, "max_new_tokens": LAST_TOKENS}
    if named.get("min_new_tokens") or model.generation_config.min_new_tokens:
        named["min_new_tokens"] = LAST_TOKENS
    named.pop("max_length", None)
    if model.config.is_encoder_decoder:
        prompt = named[model.main_input_name]
        return {
            **named,
            "decoder_input_ids": prompt.new_full((len(prompt), 1 + more), start_token, dtype=torch.int64),
        }
    for name in PER_TOKEN:
        if (part := named.get(name)) is not None:
            named[name] = torch.cat([part, part[..., -1:].expand(*part.shape[:-1], more)], -1)
    return named


def _count_as_before(
    ledger: Any, first: list[Block], first_times: list[int], blocks: list[Block], times: list[int]
) -> None:
    """What the long prompt left behind has the size that the true one gave it."""

    def lasts(block: Block, times: list[int]) -> bool:
        return block.freed is None or block.freed > times[2]

    sizes: dict[tuple[str, str], list[int]] = {}
    for block in first:
        if block.born <= first_times[1] and lasts(block, first_times):
            sizes.setdefault((block.operator, block.module), []).append(block.bytes)
    for block in blocks:
        if block.born <= times[1]:
            twins = sizes.get((block.operator, block.module)) if lasts(block, times) else None
            ledger.resize(block, twins.pop(0) if twins else 0)
