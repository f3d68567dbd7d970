"""5 × 5 folds of patient-graph networks at TCGA's size: one stack against the usual torch-geometric loop."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch_geometric.loader import DataLoader
from torch_geometric.nn import FastRGCNConv, RGCNConv

from bctk.arrays import Floats, Ints
from bctk.neural.device import running_on
from bctk.neural.nodes import encode_nodes
from bctk.plugin import Features, Runtime, Target
from bctk_plugins.rgcn import Rgcn
from bctk_plugins.rgcn.export import coded_graphs
from bctk_plugins.rgcn.network import initial_weights
from benchmarks.timing import Row, ratio_row, seconds
from tests.neural.simulated import fold_trainings, macro_auc, patient_cohort
from tests.neural.stock import StockRgcn

PATIENTS, FOLDS, REPEATS = 1040, 5, 5
PAPER = Rgcn(preset="paper").options


def stock_fold(
    graphs: list[Any],
    weights: Mapping[str, Floats],
    rows: Ints,
    held_out: Ints,
    conv: type,
    epochs: int,
    runtime: Runtime,
) -> tuple[float, Floats]:
    """The seconds that one network takes to train and predict, and its held-out probabilities."""
    with running_on(runtime) as device:
        start = time.perf_counter()
        model = StockRgcn(weights, conv).to(device)
        optimiser = torch.optim.Adam(model.parameters(), PAPER.learning_rate, fused=True)
        loader = DataLoader([graphs[row] for row in rows], PAPER.batch_size, shuffle=True)
        for _ in range(epochs):
            for batch in loader:
                batch = batch.to(device)
                optimiser.zero_grad()
                torch.nn.functional.cross_entropy(model(batch), batch.y).backward()
                optimiser.step()
        [batch] = DataLoader([graphs[row] for row in held_out], len(held_out))
        probabilities = model(batch.to(device)).softmax(dim=1).detach().cpu().numpy()
        return time.perf_counter() - start, probabilities


def compare(features: Features, target: Target, runtime: Runtime, where: str, aim: float) -> Iterator[Row]:
    trainings, held_out = fold_trainings(features, target, FOLDS, REPEATS)

    def by_repeat(outputs: Sequence[Floats]) -> Floats:
        repeats = (slice(start, start + FOLDS) for start in range(0, len(outputs), FOLDS))
        return np.array([macro_auc(target.values[np.concatenate(held_out[r])], np.vstack(outputs[r])) for r in repeats])

    def ours(**options: Any) -> tuple[float, Floats, list[Any]]:
        model, start = Rgcn(runtime, **options), time.perf_counter()
        states = model.fit_many(trainings)
        outputs = model.predict_many(states, [features.take(rows) for rows in held_out])
        return time.perf_counter() - start, by_repeat(outputs), states

    Rgcn(runtime, epochs=1).fit(trainings[0])
    our_time, our_auc, states = ours(preset="paper")
    graphs = [coded_graphs(state["coding"], features) for state in states]
    for fold in graphs:
        for graph, label in zip(fold, target.values, strict=True):
            graph.y = torch.tensor([label])
            del graph.node_name, graph.patient_id

    def stock(fold: int, conv: type, epochs: int) -> tuple[float, Floats]:
        [inputs] = Rgcn().arrange(states[fold], encode_nodes(states[fold]["coding"], features))
        random = np.random.default_rng([trainings[fold].seed, 0])
        weights = initial_weights(inputs, PAPER.hidden, PAPER.layers, len(target.classes), random)
        return stock_fold(graphs[fold], weights, trainings[fold].rows, held_out[fold], conv, epochs, runtime)

    fastest = min((RGCNConv, FastRGCNConv), key=lambda conv: min(stock(0, conv, 1)[0] for _ in range(2)))
    times, outputs = zip(*(stock(fold, fastest, PAPER.epochs) for fold in range(len(states))), strict=True)
    nodes = np.mean([graph.num_nodes for graph in graphs[0]])
    work = f"`rgcn --preset paper`, 5 × 5 folds, {PATIENTS:,} simulated graphs of {nodes:.0f} nodes, {where}"
    yield ratio_row(work, our_time, f"`DataLoader` + `{fastest.__name__}`", sum(times), aim)
    stock_auc = by_repeat(outputs)
    verdict = f"within 0.01 or better: {'met' if our_auc.mean() > stock_auc.mean() - 0.01 else 'missed'}"
    yield Row(
        "Its macro AUC from the same starting weights, mean ± SD of the repeats",
        f"{our_auc.mean():.3f} ± {our_auc.std(ddof=1):.3f}",
        f"{stock_auc.mean():.3f} ± {stock_auc.std(ddof=1):.3f}",
        f"{(our_auc - stock_auc).mean():+.3f}",
        verdict,
    )
    default_time, default_auc, _ = ours()
    yield Row(
        f"`rgcn` with default options (125 networks), {where}",
        seconds(default_time),
        "",
        f"AUC {default_auc.mean():.3f}",
    )


def run() -> Iterator[Row]:
    features, target = patient_cohort(PATIENTS, n_classes=5)
    threads = min(os.cpu_count() or 1, 2)
    yield from compare(features, target, Runtime("cpu", threads), f"{threads} CPU threads", 5)
    if torch.cuda.is_available():
        yield from compare(features, target, Runtime("cuda", threads), torch.cuda.get_device_name(), 100)
    else:
        yield Row("`rgcn` on a GPU", "unmeasured: no CUDA GPU", "", "", "100×")
