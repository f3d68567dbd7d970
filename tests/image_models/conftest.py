import pytest


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Options for a tiny timm network, with seeded random weights in a file."""
    import timm
    import torch
    from safetensors.torch import save_file

    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        network = timm.create_model("test_efficientnet")
        # With batch normalisation left at its start, the image would all but vanish on its way through.
        torch.optim.swa_utils.update_bn([torch.randn(32, 3, 32, 32) + torch.randn(32, 1, 1, 1)], network)
    path = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    save_file(network.state_dict(), path)
    return {"model": "test_efficientnet", "weights": path, "size": 32}
