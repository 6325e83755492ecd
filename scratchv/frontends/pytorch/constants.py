"""Constant tensors for decompositions. PyTorch loses a plain one that is made so late."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor


@torch.library.custom_op("scratchv::constant", mutates_args=())
def from_digits(digits: str, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return torch.frombuffer(bytearray.fromhex(digits), dtype=dtype).view(shape).clone()


from_digits.register_fake(lambda digits, shape, dtype: torch.empty(shape, dtype=dtype))


def spelled(tensor: Tensor) -> tuple[str, Sequence[int], torch.dtype]:
    """The arguments for `from_digits`."""
    return tensor.numpy().tobytes().hex(), tensor.shape, tensor.dtype
