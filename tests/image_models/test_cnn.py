import shutil
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from bctk.errors import BctError
from bctk.plugin import Runtime, Target, Training
from bctk.plugin.state import load_state, save_state
from bctk_plugins.cnn import Cnn, backbone
from tests.image_models.backbones import tiny_backbone
from tests.image_models.lesions import cohort, patch, patch_features

CPU = Runtime("cpu")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_backbone(tmp_path_factory.mktemp("weights"))


def held_out_auc(plugin, features, target, n_trained):
    state = plugin.fit(replace(Training.of(features, target), rows=np.arange(n_trained)))
    values = plugin.transform(state, features).values
    model = LogisticRegression().fit(values[:n_trained], target.values[:n_trained])
    return roc_auc_score(target.values[n_trained:], model.decision_function(values[n_trained:]))


def timm_features(network, image):
    form = timm.data.resolve_model_data_config(network)
    mean, sd = (torch.tensor(form[name])[:, None, None] for name in ("mean", "std"))
    with torch.no_grad():
        return network.eval().forward_head(
            network.forward_features((torch.tensor(image / 255).float() - mean)[None] / sd), pre_logits=True
        )[0]


def test_frozen_embedding_is_timms_output_for_each_key_slice(tiny):
    volume = np.random.default_rng(0).integers(256, size=(2, 3, 32, 32), dtype=np.uint8)
    volume[1] = np.array([1, 1, 2])[:, None, None]
    plugin, features = Cnn(CPU, **tiny), patch_features([volume, 255 - volume], owners=[1, 1])
    state = plugin.fit(Training.of(features))
    block = plugin.transform(state, features)
    network = timm.create_model(tiny["model"], checkpoint_path=tiny["weights"])
    np.testing.assert_allclose(block.values[0], timm_features(network, volume[0, 2]), atol=1e-4)
    assert (block.kind, block.owners.tolist()) == ("embedding", [1, 1])
    assert plugin.transform(state, patch_features([], [], 2)).values.shape == (0, len(block.names))


def test_plain_slices_from_another_extractor_are_read_at_their_middle(tiny):
    slices = np.random.default_rng(0).integers(256, size=(3, 20, 20), dtype=np.uint8)
    plugin, features = Cnn(CPU, **tiny), patch_features([slices, slices[1], slices[0]])
    stack, middle, first = plugin.transform(plugin.fit(Training.of(features)), features).values
    assert (stack == middle).all()
    assert (stack != first).any()


def test_default_weights_are_imagenet_efficientnet_b0():
    volume = np.random.default_rng(0).integers(256, size=(2, 1, 224, 224), dtype=np.uint8)
    plugin, features = Cnn(CPU), patch_features([volume])
    try:
        state = plugin.fit(Training.of(features))
    except BctError as error:
        pytest.skip(str(error))
    expected = timm_features(timm.create_model("efficientnet_b0.ra_in1k", pretrained=True), volume[0, 0])
    np.testing.assert_allclose(plugin.transform(state, features).values[0], expected, atol=1e-3)


@pytest.mark.parametrize("unfreeze", [0, 2])
def test_sigmoid_head_learns_the_classes_but_not_shuffled_labels(tiny, unfreeze):
    features, target = cohort(200)
    plugin = Cnn(CPU, **tiny, views=2, steps=100, unfreeze=unfreeze, epochs=2)
    assert held_out_auc(plugin, features, target, 40) > 0.95
    shuffled = Target.from_labels(np.random.default_rng(0).permutation(target.values))
    assert 0.37 < held_out_auc(plugin, features, shuffled, 40) < 0.63


def test_folds_share_the_backbones_work_and_equal_single_fits(tiny, monkeypatch):
    features, target = cohort(18, n_classes=3, n_slices=3, seed=3)
    seen, forward = [], backbone.Backbone.forward
    monkeypatch.setattr(backbone.Backbone, "forward", lambda self, x: seen.append(len(x)) or forward(self, x))
    plugin, whole = Cnn(CPU, **tiny, views=2, steps=20), Training.of(features, target)
    trainings = [replace(whole, rows=np.delete(np.arange(18), slice(k, k + 6)), seed=k) for k in (0, 6, 12)]
    blocks = [plugin.transform(state, features) for state in plugin.fit_many(trainings)]
    assert sum(seen) == 18 * (3 + 1)
    assert blocks[0].values.shape == (18, 16)
    assert 0 < blocks[0].values.min() < blocks[0].values.max() < 1

    backbone._outputs.cache_clear()
    alone = plugin.fit(Training.of(trainings[1].features, trainings[1].target, seed=6))
    np.testing.assert_allclose(plugin.transform(alone, features).values, blocks[1].values, atol=1e-5)


def test_fine_tuning_changes_only_the_last_stages_and_no_other_fold(tiny):
    plugin, training = Cnn(CPU, **tiny, views=0, steps=5, unfreeze=1, epochs=1), Training.of(*cohort(8))
    first, second = (state["backbone"] for state in plugin.fit_many([training, training]))
    pretrained = load_file(tiny["weights"])
    floats = {name: array for name, array in first["weights"].items() if array.dtype.kind == "f"}
    changed = [name for name, array in floats.items() if (array != pretrained[name].numpy()).any()]
    assert "conv_head.weight" in changed
    assert all(name.startswith(("blocks.4", "conv_head", "bn2")) and "running" not in name for name in changed)
    assert first["digest"] == second["digest"]


def test_a_saved_model_needs_no_weights_file(tiny, tmp_path):
    features, target = cohort(8)
    plugin = Cnn(CPU, **tiny | {"weights": shutil.copy(tiny["weights"], tmp_path)}, views=1, steps=5)
    state = plugin.fit(Training.of(features, target))
    before = plugin.transform(state, features).values
    save_state(state, tmp_path / "state")
    plugin.options.weights.unlink()
    backbone._outputs.cache_clear()
    np.testing.assert_array_equal(plugin.transform(load_state(tmp_path / "state"), features).values, before)


def test_weights_that_cannot_be_had_are_never_replaced_by_random_ones(tiny, tmp_path):
    training = Training.of(patch_features([patch(0, np.random.default_rng(0))]))
    weights = load_file(tiny["weights"])
    torch.save(weights, tmp_path / "whole.pth")
    digests = {
        Cnn(CPU, **tiny | {"weights": path}).fit(training)["backbone"]["digest"]
        for path in (tiny["weights"], tmp_path / "whole.pth")
    }
    assert len(digests) == 1

    del weights["conv_head.weight"]
    torch.save(weights, tmp_path / "partial.pth")
    (tmp_path / "text.pth").write_text("not weights")
    for options, message in [
        (tiny | {"weights": tmp_path / "partial.pth"}, r"1 of its \d+ tensors are missing"),
        (tiny | {"weights": tmp_path / "text.pth"}, "not a safetensors or PyTorch file"),
        ({"model": "efficientnet_b0.no_such_tag"}, "could not be had"),
        ({"model": "efficientnet_b8_cspx"}, "timm has no model"),
        (tiny | {"unfreeze": 1}, "--target"),
    ]:
        with pytest.raises(BctError, match=message):
            Cnn(CPU, **options).fit(training)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_model_fine_tuned_on_a_gpu_embeds_on_a_cpu(tiny):
    features, target = cohort(80)
    plugin = Cnn(Runtime("cuda"), **tiny, views=2, unfreeze=2)
    assert held_out_auc(plugin, features, target, 40) > 0.95
    state = plugin.fit(Training.of(features, target))
    on_cpu = Cnn(CPU, **tiny).transform(state, features).values
    np.testing.assert_allclose(on_cpu, plugin.transform(state, features).values, atol=2e-2)
