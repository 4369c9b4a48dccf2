"""The examples of docs/pipelines.md gain what they claim to."""

import jax
import pytest

from experiments.pipelines import encoders, feature_map, influence, penalty_weights

KEY = jax.random.key(0)


@pytest.mark.exhaustive
def test_learned_penalty_weights_beat_the_tuned_lasso_on_new_studies():
    errors = penalty_weights.run(KEY)
    assert 1 < errors["learned weights"] < 0.7 * errors["tuned lasso"]


@pytest.mark.exhaustive
def test_encoders_find_what_the_views_share():
    correlations = encoders.run(KEY)
    assert abs(correlations["raw columns"]) < 0.2 < 0.85 < correlations["encoded"]


def test_a_feature_map_explains_what_no_direction_does():
    r2 = feature_map.run(KEY)
    assert r2["raw columns"] < 0.4 < 0.75 < r2["features"]


@pytest.mark.exhaustive
def test_influence_predicts_the_refits():
    assert influence.run(KEY)["relative error"] < 0.1
