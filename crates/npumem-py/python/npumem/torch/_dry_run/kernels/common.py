"""Rules that hold on every card."""

from typing import Any

import torch

from ..._operands import bytes_of
from .recipes import Rule


def grouped_product(self: torch.Tensor, mat2: torch.Tensor, offs: Any = None, **named: Any) -> torch.Tensor:
    """The product of experts. PyTorch's own rule refuses float32, which the kernels take."""
    shape = [self.shape[-2], mat2.shape[-1]]
    if self.dim() == mat2.dim():
        shape.insert(0, self.shape[0] if self.dim() == 3 else offs.shape[0])
    return self.new_empty(shape, dtype=named.get("out_dtype"))


def histogram(self: torch.Tensor, bins: int = 100, **_: Any) -> torch.Tensor:
    """PyTorch's own rule refuses integers, which a card takes."""
    return self.new_empty(bins)


RESULTS: dict[str, Rule] = {"_grouped_mm": grouped_product, "histc": histogram}


def copies(*tensors: torch.Tensor | None) -> int:
    """A kernel that needs its operands dense copies the others first."""
    return bytes_of([tensor for tensor in tensors if tensor is not None and not _is_dense(tensor)])


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() or (
        tensor.dim() == 4 and tensor.is_contiguous(memory_format=torch.channels_last)
    )


def matrix_copies(*matrices: torch.Tensor) -> int:
    """A product takes rows or columns, as long as one of them is dense."""

    def is_taken(matrix: torch.Tensor) -> bool:
        (rows, columns), (row_step, column_step) = matrix.shape[-2:], matrix.stride()[-2:]
        return (
            1 in (rows, columns)
            or (column_step == 1 and row_step >= columns)
            or (row_step == 1 and column_step >= rows)
        )

    return bytes_of([matrix for matrix in matrices if not is_taken(matrix)])


def _cast_first(self: torch.Tensor, dtype: torch.dtype | None = None, **_: Any) -> int:
    """A sum casts its operand first, unless that is from half precision to float32."""
    wanted = dtype or (self.dtype if self.is_floating_point() or self.is_complex() else torch.int64)
    is_read_as_it_is = wanted == self.dtype or (wanted == torch.float32 and self.element_size() == 2)
    return 0 if is_read_as_it_is else self.numel() * wanted.itemsize


def _sorting(self: torch.Tensor, **_: Any) -> int:
    """Its keys and indices, once more."""
    return bytes_of(self) + 8 * self.numel()


# What a kernel holds while it runs, beside its results, where that can be as large as an operand.
SCRATCH: dict[str, Rule] = {
    "logsumexp": lambda self, **_: bytes_of(self),
    "_softmax": lambda self, **_: copies(self),
    "_log_softmax": lambda self, **_: copies(self),
    "_safe_softmax": lambda self, **_: self.numel(),
    "_softmax_backward_data": lambda grad_output, output, **_: copies(grad_output, output),
    "_log_softmax_backward_data": lambda grad_output, output, **_: copies(grad_output, output),
    "native_layer_norm": lambda input, **_: copies(input),
    "native_layer_norm_backward": lambda grad_out, input, **_: copies(grad_out, input),
    "convolution": lambda input, weight, **_: copies(input, weight),
    "convolution_backward": lambda grad_output, input, **_: copies(grad_output, input),
    "embedding_dense_backward": lambda grad_output, **_: copies(grad_output),
    "mm": lambda self, mat2, **_: matrix_copies(self, mat2),
    "bmm": lambda self, mat2, **_: matrix_copies(self, mat2),
    "addmm": lambda mat1, mat2, **_: matrix_copies(mat1, mat2),
    "sum": _cast_first,
    "cumsum": _cast_first,
    "sort": _sorting,
    "multinomial": lambda self, **_: bytes_of(self),
}


def math_attention(
    query: Any, key: Any, value: Any, mask: Any, dropout: float, is_causal: bool, **options: Any
) -> Any:
    """The separate operations, which keep the scores in float32."""
    if mask is not None and mask.dtype == torch.bool:
        mask = additive(mask, query.dtype)
    return torch.ops.aten._scaled_dot_product_attention_math(
        query, key, value, mask, dropout, is_causal, **options
    )[0]


def additive(mask: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_like(mask, dtype=dtype).masked_fill_(mask, 0)


def dropout(tensor: torch.Tensor, p: float, train: bool) -> Any:
    return (
        torch.ops.aten.native_dropout(tensor, p, train)[0] if train and 0 < p and tensor.numel() else tensor
    )


def one_hot(tensor: torch.Tensor, num_classes: int = -1) -> torch.Tensor:
    """While it is watched, PyTorch compares with every class, which takes a mask as well."""
    classes = int(tensor.max()) + 1 if num_classes < 0 else num_classes
    return tensor.new_zeros(*tensor.shape, classes).scatter_(-1, tensor.unsqueeze(-1), 1)
