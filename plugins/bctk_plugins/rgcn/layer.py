"""The relational graph convolution, for a stack of models on a batch of padded patient graphs."""

from functools import cache

import torch
from torch import Tensor

from bctk_plugins.rgcn.geometric import MessagePassing
from bctk_plugins.rgcn.template import relations


class StackedRgcnConv(MessagePassing):  # type: ignore[misc]
    """What `RGCNConv(aggr="add")` computes, with weights that are given and have a first axis of models.

    All nodes of a type have the same neighbours, and a relation's weight distributes over a sum. So messages
    pass between the sums of the types, one message per relation, however many tests a patient has.
    """

    def __init__(self) -> None:
        super().__init__(aggr="add", node_dim=1)

    def forward(self, x: Tensor, types: Tensor, weight: Tensor, root: Tensor, bias: Tensor) -> Tensor:
        """`x` is models × slots × patients × channels, zero where a node is missing; `types` is one-hot."""
        models, slots, patients, _ = x.shape
        sums = torch.bmm(types, x.flatten(2)).unflatten(2, (patients, -1))
        received = self.propagate(_edges(types.shape[1] // 2, x.device), x=sums, weight=weight)
        received += bias[:, None, None]
        own = torch.bmm(x.flatten(1, 2), root).view(models, slots, -1)
        return torch.baddbmm(own, types.mT, received.flatten(2)).view(models, slots, patients, -1)

    def message(self, x_j: Tensor, weight: Tensor) -> Tensor:
        return x_j @ weight

    def aggregate(self, inputs: Tensor, index: Tensor, dim_size: int) -> Tensor:
        # Whole slices, added in order: the stock element-wise scatter is slower, and unordered on a GPU.
        return inputs.new_zeros(len(inputs), dim_size, *inputs.shape[2:]).index_add_(1, index, inputs)


@cache
def _edges(n_disciplines: int, device: torch.device) -> Tensor:
    return torch.tensor(relations(n_disciplines), device=device).T.contiguous()
