"""The patient-graph network written the usual way, with stock torch-geometric: the oracle and the peer."""

import torch
from torch_geometric.nn import RGCNConv
from torch_geometric.utils import scatter

from bctk.neural.weights import layer_names
from bctk_plugins.rgcn import NODE_TYPES, RELATIONS
from bctk_plugins.rgcn.network import OUTPUT_SCALE


class StockRgcn(torch.nn.Module):
    """It starts from the weights of one of our networks, whose disciplines must be the first of all four."""

    def __init__(self, weights, conv=RGCNConv):
        super().__init__()
        hidden, n_classes = weights["head.weight"].shape
        self.encoder = torch.nn.Parameter(torch.empty(weights["encoder"].shape))
        self.convs = torch.nn.ModuleList(conv(hidden, hidden, len(RELATIONS), aggr="add") for _ in layer_names(weights))
        self.head = torch.nn.Linear(hidden, n_classes)
        for name, array in weights.items():
            self.part(name, array.shape, "data").copy_(torch.tensor(array))

    def part(self, name, shape, attribute):
        """The `data` or `grad` that stands for our weight of this name."""
        tensor = getattr(self.get_parameter(f"convs.{name}" if name[0].isdigit() else name), attribute)
        return (tensor.T if name == "head.weight" else tensor)[*map(slice, shape)]

    def forward(self, batch):
        x = torch.bmm(batch.x.unsqueeze(1), self.encoder.index_select(0, batch.node_kind)).squeeze(1)
        for conv in self.convs:
            x = conv(x, batch.edge_index, batch.edge_type).relu()
        groups = batch.batch * len(NODE_TYPES) + batch.node_type
        means = scatter(x, groups, dim_size=batch.num_graphs * len(NODE_TYPES), reduce="mean")
        return OUTPUT_SCALE * self.head(means.view(batch.num_graphs, len(NODE_TYPES), -1).sum(dim=1))
