"""The patient-graph network written the usual way, with stock torch-geometric: the oracle and the peer."""

import torch
from torch_geometric.nn import RGCNConv
from torch_geometric.utils import scatter

from bctk_plugins.rgcn import NODE_TYPES, RELATIONS
from bctk_plugins.rgcn.network import ENCODER_SD, OUTPUT_SCALE


class StockRgcn(torch.nn.Module):
    def __init__(self, n_kinds, n_values, hidden, n_classes, layers=2, conv=RGCNConv):
        super().__init__()
        self.encoder = torch.nn.Parameter(ENCODER_SD * torch.randn(n_kinds, n_values, hidden))
        self.convs = torch.nn.ModuleList(conv(hidden, hidden, len(RELATIONS), aggr="add") for _ in range(layers))
        self.head = torch.nn.Linear(hidden, n_classes)

    def forward(self, batch):
        x = torch.bmm(batch.x.unsqueeze(1), self.encoder.index_select(0, batch.node_kind)).squeeze(1)
        for conv in self.convs:
            x = conv(x, batch.edge_index, batch.edge_type).relu()
        groups = batch.batch * len(NODE_TYPES) + batch.node_type
        means = scatter(x, groups, dim_size=batch.num_graphs * len(NODE_TYPES), reduce="mean")
        return OUTPUT_SCALE * self.head(means.view(batch.num_graphs, len(NODE_TYPES), -1).sum(dim=1))
