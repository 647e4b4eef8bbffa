"""Runs PyTorch Geometric's SAGEConv on a whole graph: `geometric_sage.py MODEL.npz SCORES.npy`."""

import sys

import numpy as np
import torch
from torch_geometric.nn import SAGEConv

model = {name: torch.from_numpy(array) for name, array in np.load(sys.argv[1]).items()}
targets = torch.repeat_interleave(model["indptr"].diff())
edges = torch.stack([model["indices"], targets])
h = model["features"]
for depth in range(2):
    own, neighbours, bias = (model[f"{part}{depth}"] for part in ("own", "neighbours", "bias"))
    layer = SAGEConv(*own.shape, aggr="mean")
    layer.load_state_dict({"lin_r.weight": own.T, "lin_l.weight": neighbours.T, "lin_l.bias": bias})
    h = layer(h.relu() if depth else h, edges)
np.save(sys.argv[2], h.detach().numpy())
