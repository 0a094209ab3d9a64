"""A card's autocast. PyTorch's own casts only tensors that really lie on one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ... import _private
from ..._operands import map_tensors, tensors_in
from ..memory import is_meta

IN_HALF = """
    _convolution _convolution.deprecated conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d.input
    conv_transpose3d.input convolution prelu addmm addmv addr matmul einsum mm mv linear addbmm baddbmm bmm chain_matmul
    linalg_multi_dot lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell scaled_dot_product_attention
"""
IN_FLOAT32 = """
    acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan pow.Tensor_Scalar pow.Tensor_Tensor
    pow.Scalar softplus layer_norm native_layer_norm group_norm frobenius_norm.dim nuclear_norm nuclear_norm.dim
    cosine_similarity poisson_nll_loss cosine_embedding_loss nll_loss nll_loss2d hinge_embedding_loss kl_div l1_loss
    smooth_l1_loss huber_loss mse_loss margin_ranking_loss multilabel_margin_loss soft_margin_loss triplet_margin_loss
    multi_margin_loss binary_cross_entropy_with_logits dist pdist cdist renorm logsumexp
"""
# By their `dtype`, unless the caller gives one.
TO_FLOAT32 = """
    prod prod.dim_int softmax.int log_softmax.int cumprod cumsum linalg_vector_norm linalg_matrix_norm
    linalg_matrix_norm.str_ord sum sum.dim_IntList
"""
IN_WIDEST = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put tensordot scatter_add"

# cuDNN's recurrent layers cast as a whole.
ON_CUDA_IN_HALF = "linalg_vecdot lstm.input lstm.data gru.input gru.data"
ON_CUDA_IN_FLOAT32 = """
    rms_norm upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d _upsample_bilinear2d_aa upsample_trilinear3d
    upsample_bicubic2d _upsample_bicubic2d_aa
"""

# The functions of `torch` that take the type of a device.
SWITCHES = ("is_autocast_enabled", "set_autocast_enabled", "get_autocast_dtype", "set_autocast_dtype")


class Autocast:
    """Every name of the card shares the switch of "cuda"."""

    def __init__(self, library: torch.library.Library, device: str, names: tuple[str, ...]) -> None:
        self._names = names
        self._casts: dict[torch.Tensor, torch.Tensor] = {}
        self._dtype = partial(torch.get_autocast_dtype, "cuda")
        is_cuda = device == "cuda"
        policies: list[tuple[str, Any]] = [
            (f"{IN_HALF} {ON_CUDA_IN_HALF * is_cuda}", lambda *all: self._cast_all(self._dtype(), *all)),
            (f"{IN_FLOAT32} {ON_CUDA_IN_FLOAT32 * is_cuda}", partial(self._cast_all, torch.float32)),
            (TO_FLOAT32, _with_dtype),
            (IN_WIDEST, self._cast_to_widest),
        ]
        for operators, policy in policies:
            for name in operators.split():
                packet, _, overload = name.partition(".")
                op = getattr(getattr(torch.ops.aten, packet), overload or "default")
                library.impl(op, partial(_run, op, policy), "AutocastCUDA")
        for name in SWITCHES:
            setattr(torch, name, self._for_card(getattr(torch, name)))
        clear_own = torch.clear_autocast_cache

        def clear() -> None:
            self._casts.clear()
            clear_own()

        torch.clear_autocast_cache = clear
        self._rename_in_context()

    def _for_card(self, switch: Callable[..., Any]) -> Callable[..., Any]:
        def renamed(*args: Any, **kwargs: Any) -> Any:
            if "device_type" in kwargs:
                args = (kwargs.pop("device_type"), *args)
            return switch(*(("cuda", *args[1:]) if args and args[0] in self._names else args), **kwargs)

        return renamed

    def _rename_in_context(self) -> None:
        initialise = torch.autocast.__init__

        def on_card(context: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
            if device_type in self._names:
                dtype = dtype or (torch.bfloat16 if device_type == "cpu" else None)
                device_type = "cuda"
            initialise(context, device_type, dtype, *args, **kwargs)

        torch.autocast.__init__ = on_card  # type: ignore[method-assign, assignment]

    def _cast_all(self, dtype: torch.dtype, args: Any, kwargs: Any) -> tuple[Any, Any]:
        return map_tensors(partial(self._cast, dtype), args), kwargs

    def _cast_to_widest(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        is_wide = any(_is_eligible(tensor) and tensor.dtype == torch.float32 for tensor in tensors_in(args))
        return self._cast_all(torch.float32 if is_wide else self._dtype(), args, kwargs)

    def _cast(self, dtype: torch.dtype, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.dtype == dtype or not _is_eligible(tensor):
            return tensor
        is_weight = (
            tensor.requires_grad and tensor.is_leaf and tensor.dtype == torch.float32 and tensor._base is None
        )
        if not is_weight or not torch.is_autocast_cache_enabled() or torch.is_inference_mode_enabled():
            return tensor.to(dtype)
        if tensor not in self._casts:
            with torch.enable_grad():
                self._casts[tensor] = tensor.to(dtype)
        return self._casts[tensor]


def _is_eligible(tensor: torch.Tensor) -> bool:
    return bool(is_meta(tensor)) and tensor.is_floating_point() and tensor.dtype != torch.float64


def _with_dtype(args: Any, kwargs: Any) -> tuple[Any, Any]:
    has_dtype = any(isinstance(value, torch.dtype) for value in [*args, *kwargs.values()])
    return args, {**kwargs, "dtype": torch.float32} if _is_eligible(args[0]) and not has_dtype else kwargs


def _run(op: Any, policy: Callable[..., tuple[Any, Any]], *args: Any, **kwargs: Any) -> Any:
    with _private.without_autocast():
        args, kwargs = policy(args, kwargs)
        return op(*args, **kwargs)
