from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from neuroCombat import neuroCombat

from bctk.errors import BctError
from bctk.plugin import Features, Target, Training
from bctk_plugins.combat import Combat


def scanners(n_patients=90, n_features=20, seed=0):
    """Features that depend on age and grade, shifted and stretched by three sites of unequal size."""
    random = np.random.default_rng(seed)
    site = np.resize([0, 0, 0, 1, 1, 2], n_patients)
    age, grade = random.integers(35, 70, n_patients) + 5.0 * site, random.integers(3, size=n_patients)
    noise = random.standard_normal((n_patients, n_features)) * random.uniform(0.5, 2, (3, n_features))[site]
    values = noise + random.normal(0, 2, (3, n_features))[site] + (0.1 * age + grade)[:, None]
    context = pd.DataFrame({"site": np.array(list("ABC"))[site], "age": age, "grade": np.array(list("xyz"))[grade]})
    return pd.DataFrame(values, index=[f"P{i:04}" for i in range(n_patients)]).add_prefix("f"), context


def features_of(frame, context):
    return replace(Features.from_frame(frame), context={name: context[name].to_numpy() for name in context})


def harmonised(frame, context, rows=slice(None), **options):
    plugin, features = Combat(**options), features_of(frame, context)
    state = plugin.fit(replace(Training.of(features), rows=np.arange(len(frame))[rows]))
    block = plugin.transform(state, features)
    return pd.DataFrame(block.values, frame.index, block.names)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"covariates": ("age", "grade")}, {"continuous_cols": ["age"], "categorical_cols": ["grade"]}),
        ({"mean_only": True}, {"mean_only": True}),
        ({"empirical_bayes": False}, {"eb": False}),
        ({"reference": "B", "covariates": ("age",)}, {"ref_batch": "B", "continuous_cols": ["age"]}),
    ],
)
def test_matches_neurocombat(ours, theirs, monkeypatch):
    monkeypatch.setattr(np, "int", int, raising=False)  # neuroCombat's reference option predates its removal.
    frame, context = scanners()
    expected = neuroCombat(frame.to_numpy().T, context, "site", **theirs)["data"].T
    np.testing.assert_allclose(harmonised(frame, context, **ours), expected, atol=1e-4)


def test_held_out_patients_lose_the_site_effect_and_keep_the_covariates():
    frame, context = scanners(1800)
    frame = frame.mask(np.random.default_rng(1).random(frame.shape) < 0.03)
    after = harmonised(frame, context, slice(900), covariates=("age", "grade"))
    assert after.isna().equals(frame.isna())

    def site_gap(table):
        residual = table.sub(0.1 * context.age.to_numpy(), axis=0)[900:]
        return residual.groupby(context.site.to_numpy()[900:]).mean().std().mean()

    assert site_gap(frame) > 1
    assert site_gap(after) < 0.2


@given(st.integers(0, 10_000), st.floats(1e-6, 1e6), st.floats(-100, 100))
def test_units_do_not_matter(seed, scale, offset):
    frame, context = scanners(24, 4, seed)
    converted = harmonised((frame + offset) * scale, context) / scale - offset
    np.testing.assert_allclose(converted, harmonised(frame, context), atol=1e-6)


def test_columns_that_cannot_be_adjusted_pass_through():
    frame, context = scanners()
    at_c = (context.site == "C").to_numpy()
    odd = frame.assign(flat=3.0, stuck=frame.f0.mask(at_c, 1), absent=frame.f1.mask(at_c), text=["u", "v"] * 45)
    after = harmonised(odd, context)
    pd.testing.assert_frame_equal(after[["flat", "stuck", "absent"]], odd[["flat", "stuck", "absent"]])
    assert after.text.tolist() == [0, 1] * 45
    pd.testing.assert_frame_equal(after[frame.columns], harmonised(frame, context))


def test_lesions_stay_rows_and_the_report_shows_the_effect():
    frame, context = scanners()
    features = features_of(frame, context)
    twice = replace(features.blocks[0].take(np.repeat(np.arange(90), 2)), owners=np.repeat(np.arange(90), 2))
    features, plugin = replace(features, blocks=(twice,)), Combat()
    state = plugin.fit(Training.of(features))
    assert plugin.transform(state, features).owners.tolist() == twice.owners.tolist()
    tables = plugin.describe(state, features, None)[0].tables
    assert tables["Sites"].patients.tolist() == [45, 30, 15]
    shares = tables["Share of variance explained by site"]
    assert shares.after.max() < 0.01 < 0.2 < shares.before.median()


def test_numbered_sites_are_the_same_as_text_or_numbers():
    frame, context = scanners()
    numbers = context.site.map({"A": 1.5, "B": 3.0, "C": 7.0})
    plugin = Combat(reference="3")
    state = plugin.fit(Training.of(features_of(frame, context.assign(site=numbers))))
    as_text = features_of(frame, context.assign(site=numbers.map("{:g}".format)))
    np.testing.assert_allclose(plugin.transform(state, as_text).values, harmonised(frame, context, reference="B"))


def test_unusable_sites_and_covariates_are_named():
    frame, context = scanners()
    moved = context.assign(site=[*context.site[:-1], "D"])
    with pytest.raises(BctError, match=r"no patient whose 'site' is D \(patients P0089\)"):
        harmonised(frame, moved, slice(80))
    with pytest.raises(BctError, match="Only one training patient"):
        harmonised(frame, moved)
    with pytest.raises(BctError, match="missing for P0089"):
        harmonised(frame, context.assign(site=[*context.site[:-1], None]))
    with pytest.raises(BctError, match="confounded"):
        harmonised(frame, context.assign(vendor=context.site == "A"), covariates=("vendor",))
    with pytest.raises(BctError, match="--reference"):
        harmonised(frame, context, reference="Z")
    labelled = Training.of(features_of(frame, context), Target.from_labels(context.grade, "clinical:grade"))
    with pytest.raises(BctError, match="is the label"):
        Combat(covariates=("grade",)).fit(labelled)
