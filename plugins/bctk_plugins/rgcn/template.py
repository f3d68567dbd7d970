"""The one padded graph of which every patient's is a part.

Node types are the patient (0) and, for the d-th discipline, its latent node (2d + 1) and its tests (2d + 2).
Edges join the patient to each latent node and that node to each of its tests, both ways. A relation is the
pair of types at an edge's ends.
"""

from collections.abc import Sequence

import numpy as np

from bctk.arrays import Floats
from bctk.neural.classifier import Inputs
from bctk.plugin import State
from bctk.readers.columns import Modality


def relations(n_disciplines: int) -> list[tuple[int, int]]:
    """Each relation's source and target type. Fewer disciplines give a prefix of the list."""
    pairs = [pair for latent in range(1, 2 * n_disciplines, 2) for pair in ((0, latent), (latent + 1, latent))]
    return [ends for pair in pairs for ends in (pair, pair[::-1])]


def arrange(nodes: Sequence[Floats], modalities: Sequence[Modality]) -> Inputs:
    """Every patient on the template: the patient's slot, the latent nodes' slots, then a slot per test or lesion.

    `values` is patients × slots × values, and its first value says whether the node is there. `types` (types ×
    slots) and `encoders` (slots × encoders) are one-hot: a view's lesions share an encoder, and all else has its own.
    """
    disciplines, n_patients = list(dict.fromkeys(modalities)), len(nodes[0])
    hub = np.ones((n_patients, 1, 1), np.float32)
    parts = [hub] * (1 + len(disciplines)) + list(nodes)
    types = [0, *range(1, 2 * len(disciplines), 2), *(2 * disciplines.index(own) + 2 for own in modalities)]
    encoders = np.repeat(range(len(parts)), [part.shape[1] for part in parts])
    values = np.zeros((n_patients, len(encoders), max(part.shape[2] for part in parts)), np.float32)
    for encoder, part in enumerate(parts):
        values[:, encoders == encoder, : part.shape[2]] = part
    slot_types = np.array(types)[encoders]
    for d in range(len(disciplines)):
        values[:, 1 + d, 0] = values[:, slot_types == 2 * d + 2, 0].max(axis=1)
    one_hot = np.eye(1 + 2 * len(disciplines), dtype=np.float32)[:, slot_types]
    origins = np.maximum(encoders - 1 - len(disciplines), -1)
    return Inputs(values, origins, {"types": one_hot, "encoders": np.eye(len(parts), dtype=np.float32)[encoders]})


def slot_names(inputs: Inputs, nodes: Sequence[State]) -> list[str]:
    """What each slot holds, given the coding of the nodes that were arranged."""
    names = ["patient", *dict.fromkeys(node["modality"] for node in nodes), *(node["name"] for node in nodes)]
    return [names[encoder] for encoder in inputs.constants["encoders"].argmax(axis=1)]
