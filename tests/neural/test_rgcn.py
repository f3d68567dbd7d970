import io
from dataclasses import replace

import numpy as np
import pytest
import torch

from bctk.neural.nodes import encode_nodes, fit_nodes
from bctk.neural.stack import stacked
from bctk.plugin import Runtime, Training
from bctk_plugins.rgcn import NODE_TYPES, RELATIONS, Rgcn, patient_graphs
from bctk_plugins.rgcn.explain import node_contributions, patient_section
from bctk_plugins.rgcn.export import coded_graphs
from bctk_plugins.rgcn.network import graph_logits, initial_weights
from bctk_plugins.rgcn.template import arrange
from tests.neural.simulated import patient_cohort
from tests.neural.stock import StockRgcn


def untrained(features, layers=2, seed=0):
    coding, _ = fit_nodes(features, np.zeros(len(features), int), [np.arange(len(features))], 16, "ranks")
    inputs = arrange(encode_nodes(coding, features), [node["modality"] for node in coding["nodes"]])
    random = np.random.default_rng(seed)
    shapes = initial_weights(inputs, 6, layers, 3, random)
    weights = {name: random.normal(0, 0.3, array.shape) for name, array in shapes.items()}
    return coding, weights, {"values": inputs.values, "gain": np.ones(len(inputs.origins)), **inputs.constants}


@pytest.mark.parametrize("layers", [1, 2, 3])
def test_outputs_and_gradients_equal_stock_rgcnconv(layers):
    from torch_geometric.data import Batch

    features, target = patient_cohort(30)
    # The second model lacks two disciplines, so it is padded in slots, types and relations.
    cohorts = [features, replace(features, blocks=features.blocks[:2])]
    codings, arrays, batches = zip(*(untrained(one, layers, seed) for seed, one in enumerate(cohorts)), strict=True)
    weights = {name: tensor.requires_grad_() for name, tensor in stacked(arrays).items()}
    labels = torch.tensor(target.values)
    logits = graph_logits(weights, stacked(batches))
    sum(torch.nn.functional.cross_entropy(one, labels) for one in logits).backward()

    for model, cohort in enumerate(cohorts):
        stock = StockRgcn(arrays[model])
        expected = stock(Batch.from_data_list(coded_graphs(codings[model], cohort)))
        torch.nn.functional.cross_entropy(expected, labels).backward()
        torch.testing.assert_close(logits[model], expected, atol=1e-4, rtol=1e-4)
        assert len(list(stock.parameters())) == len(weights)
        for name, array in arrays[model].items():
            ours = weights[name].grad[model][*map(slice, array.shape)]
            assert ours.abs().max() > 0
            torch.testing.assert_close(ours, stock.part(name, array.shape, "grad"), atol=1e-4, rtol=1e-3)


def test_a_dropped_test_is_a_missing_test():
    features, _ = patient_cohort(30)
    coding, weights, batch = untrained(features)
    encoded = encode_nodes(coding, features)
    random = np.random.default_rng(0)
    masks = [random.random(node.shape[:2]) < 0.4 for node in encoded]
    kept = np.hstack([random.random((30, 5)) < 0.5, *masks]).astype(float)
    fewer = [node * mask[..., None] for node, mask in zip(encoded, masks, strict=True)]
    missing = arrange(fewer, [node["modality"] for node in coding["nodes"]]).values
    torch.testing.assert_close(
        graph_logits(stacked([weights]), stacked([{**batch, "kept": kept}])),
        graph_logits(stacked([weights]), stacked([{**batch, "values": missing}])),
    )


def test_exported_graphs_are_trees_of_what_each_patient_has():
    features, target = patient_cohort(40)
    graphs = patient_graphs(features, target)
    for row, graph in enumerate(graphs):
        one = features.take(np.array([row]))
        tests = [name for block in one.blocks[:3] for name in np.array(block.names)[np.isfinite(block.values[0])]]
        tests += ["cnn"] * len(one.blocks[3].owners)
        disciplines = [block.modalities[0] for block in one.blocks if np.isfinite(block.values).any()]
        assert sorted(graph.node_name) == sorted(["patient", *disciplines, *tests])
        assert graph.num_edges == 2 * (graph.num_nodes - 1)
        assert graph.is_undirected()
        assert not graph.has_isolated_nodes()
        ends = [tuple(NODE_TYPES[t] for t in graph.node_type[edge]) for edge in graph.edge_index.T]
        assert ends == [RELATIONS[relation] for relation in graph.edge_type]
        assert (graph.patient_id, graph.y.item()) == (features.patients[row], target.values[row])
    assert max(graph.node_name.count("cnn") for graph in graphs) == 2


def test_exported_values_come_from_the_patients_they_are_fitted_on():
    features, _ = patient_cohort(40)
    training = features.take(np.arange(30))
    alone = patient_graphs(features.take(np.array([35])), fitted_on=training)[0]
    assert torch.equal(alone.x, patient_graphs(features, fitted_on=training)[35].x)
    assert not torch.equal(alone.x, patient_graphs(features)[35].x)


@pytest.fixture(scope="module")
def fitted():
    features, target = patient_cohort(60)
    model = Rgcn(Runtime("cpu"), networks=2, epochs=25, hidden=16)
    return model, model.fit(Training.of(features, target)), features, target


def test_a_contribution_is_the_change_when_that_value_is_blanked(fitted):
    model, state, features, _ = fitted
    patient = features.take(np.flatnonzero(np.isfinite(features.blocks[0].values).all(axis=1))[:1])
    table, best, probability = node_contributions(model, state, patient)

    def log_odds(blanked):
        values = patient.blocks[0].values.copy()
        values[0, blanked] = np.nan
        blocks = (replace(patient.blocks[0], values=values), *patient.blocks[1:])
        p = model.predict(state, replace(patient, blocks=blocks))[0, best]
        return np.log(p / (1 - p))

    contributions = table.set_index(["discipline", "node"])["contribution"].to_dict()
    assert probability == pytest.approx(model.predict(state, patient).max(), abs=1e-5)
    assert contributions["clinical", "clinical2"] == pytest.approx(log_odds([]) - log_odds([2]), abs=1e-4)
    assert contributions["clinical", ""] == pytest.approx(log_odds([]) - log_odds([0, 1, 2, 3]), abs=1e-4)
    assert abs(contributions["clinical", ""]) > 1e-3


def test_the_report_has_a_panel_per_discipline_and_the_asked_patient(fitted):
    _, state, features, target = fitted
    odd = replace(target, classes=("$a_{$", "_b", "<c>"))
    states, patient = Rgcn(explain="P00007").describe(state, features, odd)
    [figure] = states.figures.values()
    titles = [axes.get_title().split()[0] for axes in figure.axes]
    assert titles == ["Patient", "Clinical", "Pathology", "Genomic", "Radiology"]
    assert f"({len(set(features.blocks[3].owners))} patients)" in figure.axes[4].get_title()
    assert [text.get_text() for text in figure.legends[0].get_texts()] == list(odd.classes)
    assert "P00007" in patient.text
    assert "P000" not in patient_section(Rgcn(), state, features, target, None).text
    for one in (figure, *patient.figures.values()):
        one.savefig(io.BytesIO(), format="svg")
    few = np.arange(3)
    assert "not in this run" in Rgcn(explain="nobody").describe(state, features.take(few), target.take(few))[1].text


def test_the_papers_preset_yields_to_given_options():
    options = Rgcn(preset="paper", hidden=48).options
    assert (options.epochs, options.batch_size, options.learning_rate, options.networks) == (35, 50, 0.01, 1)
    assert (options.hidden, options.node_dropout, options.early_stopping) == (48, 0, False)
    assert Rgcn(**options.model_dump()).options == options
    assert "35 epochs" in Rgcn(preset="paper").method()
