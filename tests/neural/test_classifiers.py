from dataclasses import dataclass, replace

import numpy as np
import optuna
import pytest
import torch
from sklearn.metrics import log_loss

from bctk.plugin import BctError, Features, Runtime, Target, Training
from bctk_plugins.cnn1d import Cnn1d
from bctk_plugins.mlp import Mlp
from bctk_plugins.rgcn import Rgcn
from tests.neural.simulated import fold_trainings, macro_auc, one_view, patient_cohort

CPU = Runtime("cpu")
every_network = pytest.mark.parametrize("network", [Rgcn, Mlp, Cnn1d])


def held_out(model, features, target, n_training):
    state = model.fit(Training.of(features.take(np.arange(n_training)), target.take(np.arange(n_training))))
    return target.values[n_training:], model.predict(state, features.take(np.arange(n_training, len(features))))


@every_network
@pytest.mark.parametrize("options", [{"networks": 2, "epochs": 20}, {"preset": "paper", "epochs": 12}])
def test_a_planted_signal_is_learned(network, options):
    assert macro_auc(*held_out(network(CPU, **options), *patient_cohort(400), 200)) > 0.88


@every_network
def test_folds_of_other_sizes_and_columns_share_nothing(network):
    features, target = patient_cohort(90)
    cohorts = [features, replace(features, blocks=features.blocks[1:3]), features.take(np.arange(40))]
    trainings = [Training.of(one, target.take(np.arange(len(one))), seed) for seed, one in enumerate(cohorts)]
    model = network(CPU, networks=1, epochs=8)
    for state, training, cohort in zip(model.fit_many(trainings), trainings, cohorts, strict=True):
        alone = model.predict(model.fit(training), cohort)
        assert alone.std(axis=0).min() > 0.003
        np.testing.assert_allclose(model.predict(state, cohort), alone, atol=5e-4)


def test_the_number_of_threads_changes_nothing():
    features, target = patient_cohort(90)
    trainings, _ = fold_trainings(features, target, 4)
    models = [Rgcn(Runtime("cpu", threads), epochs=3) for threads in (1, 3)]
    np.testing.assert_array_equal(*(model.predict_many(model.fit_many(trainings), [features] * 4) for model in models))


@pytest.mark.parametrize("network", [Rgcn, Mlp])
def test_noise_earns_no_confidence_and_class_weights_leave_the_prevalence(network):
    random = np.random.default_rng(0)
    target = Target.from_labels(np.arange(600) % 5 == 0)
    model = network(CPU, networks=3, class_weights="balanced")
    labels, probabilities = held_out(model, one_view(random.normal(size=(600, 300))), target, 200)
    assert probabilities[:, 1].mean() == pytest.approx(0.2, abs=0.04)
    assert log_loss(labels, probabilities) < log_loss(labels, np.full(400, 0.2)) + 0.03


def test_a_few_informative_genes_are_found_among_thousands():
    labels = np.arange(240) % 2
    values = np.random.default_rng(0).normal(size=(240, 8000)).astype(np.float32)
    values[:, 5000:5004] += 1.2 * labels[:, None]
    model = Rgcn(CPU, networks=1, epochs=20)
    assert macro_auc(*held_out(model, one_view(values, kind="expression"), Target.from_labels(labels), 140)) > 0.85


@dataclass(frozen=True, eq=False)
class SelectingSource:
    """A learned view: the ten columns that best follow the training patients' labels."""

    features: Features
    labels: np.ndarray

    @property
    def patients(self):
        return self.features.patients

    def prepare(self, training_sets):
        pass

    def cohort(self, rows):
        [block] = self.features.blocks
        scores = np.abs((self.labels[rows] - self.labels[rows].mean()) @ block.values[rows])
        return replace(self.features, blocks=(block.select(np.sort(np.argsort(-scores)[:10])),))


def test_columns_selected_from_noise_earn_no_confidence():
    labels = np.arange(400) % 2
    source = SelectingSource(one_view(np.random.default_rng(0).normal(size=(400, 4000))), labels)
    training, model = Training(source, Target.from_labels(labels), np.arange(100)), Mlp(CPU, networks=2, epochs=40)
    state, new = model.fit(training), training.cohort.take(np.arange(100, 400))
    assert log_loss(labels[100:], model.predict(state, new)) < 0.72
    assert log_loss(labels[100:], model.predict({**state, "slope": 1.0}, new)) > 0.8


@every_network
@pytest.mark.parametrize("n", [2, 7])
def test_a_tiny_fold_that_lacks_a_class_still_gives_probabilities(network, n):
    features, target = patient_cohort(30)
    rows = np.flatnonzero(target.values < 2)[:n]
    model = network(CPU, epochs=3)
    probabilities = model.predict(model.fit(Training.of(features.take(rows), target.take(rows))), features)
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert probabilities[:, 2].min() > 0
    assert probabilities.mean(axis=0).argmin() == 2


@every_network
@pytest.mark.parametrize("width", [0, 30])
def test_a_fold_with_nothing_to_learn_from_predicts_the_prevalence(network, width):
    target = Target.from_labels(np.arange(60) % 5 == 0)
    _, probabilities = held_out(network(CPU, networks=1, epochs=5), one_view(np.ones((60, width))), target, 50)
    assert probabilities[:, 1] == pytest.approx([0.2] * 10, abs=0.05)


@every_network
def test_drawn_options_are_valid_and_vary(network):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    assert len({network(**network().suggest(study.ask())).options for _ in range(10)}) == 10


def test_the_stacked_convolution_is_torchs():
    model, random = Cnn1d(filters=3, kernel=5, stride=3), np.random.default_rng(0)
    weight, bias, values = (torch.tensor(random.normal(size=shape)) for shape in ((2, 5, 3), (2, 3), (2, 4, 12)))
    ours = model.front({"convolution.weight": weight, "convolution.bias": bias}, values)
    for k in range(2):
        padded = torch.nn.functional.pad(values[k], (0, 2)).unsqueeze(1)
        expected = torch.nn.functional.conv1d(padded, weight[k].T.unsqueeze(1), bias[k], stride=3).relu()
        torch.testing.assert_close(ours[k], expected.mT.flatten(1))


def test_a_stride_may_not_skip_values():
    with pytest.raises(BctError, match="--stride"):
        Cnn1d(kernel=4, stride=5)


@every_network
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_gpu_repeats_itself_and_its_models_predict_on_a_cpu(network):
    features, target = patient_cohort(200)
    trainings, _ = fold_trainings(features, target, 3)

    def predictions(device):
        states = network(Runtime(device), networks=2, epochs=8).fit_many(trainings)
        return np.array([network(CPU).predict(state, features) for state in states])

    first = predictions("cuda")
    np.testing.assert_array_equal(first, predictions("cuda"))
    np.testing.assert_allclose(first, predictions("cpu"), atol=0.02)
