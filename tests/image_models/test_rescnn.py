from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

from bctk.errors import BctError
from bctk.neural import image_training
from bctk.plugin import Features, Runtime, Target, Training
from bctk.plugin.state import load_state, save_state
from bctk_plugins.rescnn import ResCnn
from bctk_plugins.rescnn.network import Lesions, residual_network
from tests.image_models.lesions import cohort, patch, patch_features

CPU = Runtime("cpu")


@pytest.fixture(scope="module")
def trained():
    plugin = ResCnn(CPU, epochs=25, batch_size=16)
    return plugin, plugin.fit(Training.of(*cohort(48, n_classes=3)))


def test_feature_maps_are_those_of_the_papers_table():
    maps, shapes = torch.zeros(2, 3, 64, 64), []
    for layer in residual_network(4, 0.5, torch.device("cpu")):
        maps = layer(maps)
        if type(layer).__name__ in ("Conv2d", "_Residual", "Linear"):
            shapes.append(tuple(maps.shape[1:]))
    assert shapes == [(8, 32, 32), (16, 16, 16), *[(32, 8, 8)] * 2, *[(64, 4, 4)] * 3, (16,), (8,), (4,)]


def test_learns_three_classes_and_predicts_the_same_when_reloaded(trained, tmp_path):
    plugin, state = trained
    features, target = cohort(70, n_classes=3, seed=1)
    probabilities = plugin.predict(state, features)
    assert roc_auc_score(target.values, probabilities, multi_class="ovr") > 0.95
    save_state(state, tmp_path / "state")
    np.testing.assert_array_equal(plugin.predict(load_state(tmp_path / "state"), features), probabilities)


def test_learns_from_volumes():
    plugin = ResCnn(CPU, epochs=20, batch_size=8)
    state = plugin.fit(Training.of(*cohort(24, n_slices=5)))
    features, target = cohort(30, n_slices=7, seed=1)
    assert roc_auc_score(target.values, plugin.predict(state, features)[:, 1]) > 0.95


def test_lesions_are_averaged_and_a_patient_without_any_gets_the_prevalence(trained):
    plugin, state = trained
    random = np.random.default_rng(2)
    patches = [patch(0, random), patch(1, random, 4), patch(2, random)]
    alone = np.vstack([plugin.predict(state, patch_features([one])) for one in patches])
    together = plugin.predict(state, patch_features(patches, owners=[0, 0, 2]))
    np.testing.assert_allclose(together, [alone[:2].mean(axis=0), [1 / 3] * 3, alone[2]], atol=1e-5)
    np.testing.assert_allclose(plugin.predict(state, patch_features([], [], 2)), 1 / 3)


def test_the_middle_plane_is_the_key_slice_and_masking_blanks_the_rest():
    volume = np.zeros((2, 8, 64, 64), np.uint8)
    volume[0] = 20 * np.arange(8)[:, None, None]
    volume[1, :, 16:48, 16:48] = np.where(np.arange(8) == 2, 2, 1)[:, None, None]
    for masked, corner in [(False, 40), (True, 0)]:
        lesions = Lesions([volume], masked, torch.device("cpu"))
        planes = lesions.view(torch.tensor([0]), lesions.place(np.array([0]), np.eye(3, 4, dtype=np.float32)[None]))
        np.testing.assert_allclose(planes[0, :, 32, 32] * 255, [20, 40, 60], atol=0.01)
        assert planes[0, 1, 0, 0] * 255 == pytest.approx(corner, abs=0.01)


def test_rare_classes_are_doubled_and_weighted_and_an_absent_one_stays_possible(monkeypatch):
    features, _ = cohort(20)
    target = Target("subtype", np.repeat([0, 2], [16, 4]), ("A", "B", "C"))
    calls, steps = [], image_training.training_steps
    monkeypatch.setattr(image_training, "training_steps", lambda *args: calls.append(args[3:5]) or steps(*args))
    plugin = ResCnn(CPU, epochs=1, batch_size=12)
    state = plugin.fit(Training.of(features, target))
    [(labels, weights)] = calls
    assert np.bincount(labels).tolist() == [16, 8]
    np.testing.assert_allclose(np.bincount(labels, weights), [12, 12])

    # A network that cannot tell the classes apart is then as good as knowing their prevalence.
    *_, weight, bias = state["weights"].values()
    weight[:], bias[:] = 0, 0
    np.testing.assert_allclose(plugin.predict(state, features)[0], np.array([16, 0.5, 4]) / 20.5)


def test_a_fit_depends_on_its_seed_and_options_but_not_on_held_out_patients_or_threads():
    features, target = cohort(12)
    training = replace(Training.of(features, target), rows=np.arange(8))
    other = patch_features([*features.blocks[0].arrays[:8], *cohort(4, n_slices=3, seed=5)[0].blocks[0].arrays])

    def kernels(training, runtime=CPU, **options):
        return ResCnn(runtime, epochs=2, batch_size=4, **options).fit(training)["weights"]["0.weight"]

    usual = kernels(training)
    np.testing.assert_array_equal(kernels(replace(Training.of(other, target), rows=np.arange(8))), usual)
    np.testing.assert_array_equal(kernels(training, Runtime("cpu", 2)), usual)
    assert (kernels(replace(training, seed=1)) != usual).any()
    for option in [{"averaging": 0}, {"augment": False}, {"masked": True}]:
        assert (kernels(training, **option) != usual).any()
    assert np.square(kernels(training, l2=1e3)).sum() < np.square(usual).sum()


def test_unusable_input_is_named():
    features, target = cohort(6)
    with pytest.raises(BctError, match="bct extract patches"):
        ResCnn().fit(Training.of(Features.from_frame(pd.DataFrame({"age": range(6)})), target))
    with pytest.raises(BctError, match="two classes"):
        ResCnn().fit(replace(Training.of(features, target), rows=np.array([0, 2])))
    with pytest.raises(BctError, match="int16"):
        ResCnn().fit(Training.of(patch_features([np.zeros((8, 8), np.int16)] * 6), target))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_gpu_fit_repeats_and_predicts_on_a_cpu():
    plugin, training = ResCnn(Runtime("cuda"), epochs=20, batch_size=8), Training.of(*cohort(24, n_slices=5))
    features, target = cohort(30, n_slices=5, seed=1)
    state = plugin.fit(training)
    probabilities = plugin.predict(state, features)
    assert roc_auc_score(target.values, probabilities[:, 1]) > 0.95
    np.testing.assert_array_equal(plugin.predict(plugin.fit(training), features), probabilities)
    np.testing.assert_allclose(ResCnn(CPU).predict(state, features), probabilities, atol=1e-2)
