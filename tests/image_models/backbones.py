"""A backbone that needs no download."""

import timm
import torch
from safetensors.torch import save_file


def tiny_backbone(folder):
    """`cnn`'s options for a tiny timm network, with seeded random weights in a file."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        network = timm.create_model("test_efficientnet")
        # With batch normalisation left at its start, the image would all but vanish on its way through.
        torch.optim.swa_utils.update_bn([torch.randn(32, 3, 32, 32) + torch.randn(32, 1, 1, 1)], network)
    save_file(network.state_dict(), folder / "tiny.safetensors")
    return {"model": "test_efficientnet", "weights": folder / "tiny.safetensors", "size": 32}
