from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from bctk.neural import stack
from bctk.neural.device import choose_device, running_on
from bctk.neural.stack import Member, Schedule, train
from bctk.neural.weights import dense, dense_weights, from_state, to_state
from bctk.plugin import BctError, Runtime

CPU = Runtime("cpu")
SCHEDULE = Schedule(epochs=6, batch_size=8, learning_rate=0.05, weight_decay=0.1, averaging=0.2)


def regression(seed, n=40, width=3, units=4, validated=True):
    random = np.random.default_rng(seed)
    x = random.normal(size=(n + 10, width))
    y = x.sum(axis=1)
    weights = dense_weights(random, "0", width, units) | dense_weights(random, "1", units, 1)
    validation = {"x": x[n:], "y": y[n:]} if validated else None
    return Member(weights, {"x": x[:n], "y": y[:n]}, seed, validation=validation, dropout={"kept": (units, 0.2)})


def loss(weights, batch):
    # A padded unit's sigmoid is not zero, so its weights would learn unless the trainer holds them.
    hidden = dense(weights, "0", batch["x"]).sigmoid() * batch.get("kept", 1)
    return (dense(weights, "1", hidden)[..., 0] - batch["y"]).square()


def trained(members, schedule=SCHEDULE, function=loss):
    return [weights for _, weights in train(members, function, schedule, CPU)]


def assert_same(first, second, tolerance=1e-4):
    for one, other in zip(first, second, strict=True):
        for name in one:
            np.testing.assert_allclose(one[name], other[name], atol=tolerance)


def test_full_batches_match_a_plain_adamw_loop():
    member = replace(regression(0, n=16, validated=False), dropout={})
    first, second = torch.nn.Linear(3, 4), torch.nn.Linear(4, 1)
    layers = {"0": first, "1": second}
    for name, layer in layers.items():
        layer.load_state_dict(
            from_state({"weight": member.weights[f"{name}.weight"].T, "bias": np.zeros(len(layer.bias))})
        )
    optimiser = torch.optim.AdamW([*first.parameters(), *second.parameters()], 0.05, weight_decay=0.1)
    x, y = (torch.tensor(member.samples[name], dtype=torch.float32) for name in "xy")
    for _ in range(20):
        optimiser.zero_grad()
        (second(first(x).sigmoid())[:, 0] - y).square().mean().backward()
        optimiser.step()
    plain = to_state({f"{name}.{part}": p.t() for name, one in layers.items() for part, p in one.named_parameters()})
    assert_same([plain], trained([member], Schedule(20, 16, 0.05, 0.1)))


@settings(max_examples=8)
@given(
    st.lists(st.tuples(st.integers(3, 60), st.integers(1, 5), st.integers(1, 6), st.booleans()), min_size=2, max_size=4)
)
def test_a_model_does_not_depend_on_its_stack_mates(shapes):
    members = [regression(seed, *shape) for seed, shape in enumerate(shapes)]
    for group in (members, [replace(member, dropout={}) for member in members]):
        assert_same(trained(group), [trained([member])[0] for member in group])


def test_each_model_stops_on_its_own_validation_samples():
    honest = regression(1)
    misled = replace(honest, validation={**honest.validation, "y": -honest.validation["y"]})
    long, short = trained([honest, misled], replace(SCHEDULE, epochs=30))
    assert np.abs(long["0.weight"] - honest.weights["0.weight"]).max() > 0.8
    assert np.abs(short["0.weight"] - honest.weights["0.weight"]).max() < 0.4


def test_every_sample_is_seen_once_an_epoch_and_dropout_has_its_rate():
    seen, kept = [], []

    def recording(weights, batch):
        seen.extend(batch["y"][0].tolist())
        kept.append(batch["kept"].mean().item())
        return loss(weights, batch)

    member = regression(0, n=20, validated=False)
    trained(
        [replace(member, samples={**member.samples, "y": np.arange(20.0)})], replace(SCHEDULE, epochs=20), recording
    )
    epochs = np.reshape(seen, (20, 20))
    assert (np.sort(epochs) == np.arange(20)).all()
    assert len(np.unique(epochs, axis=0)) == 20
    assert np.mean(kept) == pytest.approx(0.8, abs=0.04)


def test_a_stack_too_large_for_memory_splits_itself(monkeypatch):
    members = [regression(seed) for seed in range(5)]
    together, sizes = trained(members), set()

    def cramped(weights, batch):
        if len(batch["x"]) > 2:
            raise torch.OutOfMemoryError
        sizes.add(len(batch["x"]))
        return loss(weights, batch)

    assert_same(trained(members, function=cramped), together)
    assert sizes == {1, 2}
    sizes.clear()
    monkeypatch.setattr(stack, "_free_bytes", lambda device: 1000)
    assert_same(trained(members, function=cramped), together)
    assert sizes == {1}


def test_failures_name_the_option_to_change():
    def full(weights, batch):
        raise torch.OutOfMemoryError

    with pytest.raises(BctError, match="--batch-size"):
        trained([regression(0)], function=full)
    with pytest.raises(BctError, match="--learning-rate"):
        trained([regression(0)], function=lambda weights, batch: loss(weights, batch) * torch.inf)


def test_devices_are_named_or_refused():
    assert choose_device(" CPU").type == "cpu"
    assert choose_device("auto").type == ("cuda" if torch.cuda.is_available() else "cpu")
    with pytest.raises(BctError, match="cuda:99 is not there"):
        choose_device("cuda:99")
    with pytest.raises(BctError, match="must be auto, cpu"):
        choose_device("tpu")


def test_a_seed_repeats_and_leaves_the_callers_settings_alone():
    threads, generator = torch.get_num_threads(), torch.get_rng_state()
    draws = []
    for seed in (1, 1, 2):
        with running_on(Runtime("cpu", threads + 1), seed):
            assert torch.get_num_threads() == threads + 1
            draws.append(torch.rand(1).item())
    assert draws[0] == draws[1] != draws[2]
    assert torch.get_num_threads() == threads
    assert torch.equal(torch.get_rng_state(), generator)
