"""torch-geometric, imported without its warning about its own use of TorchScript."""

import warnings

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")
    from torch_geometric.data import Data
    from torch_geometric.nn import MessagePassing

__all__ = ["Data", "MessagePassing"]
