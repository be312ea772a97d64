"""A short, seeded subset of the trials of scripts/checks/fuzz.py."""

from collections import Counter

import pytest

import tfparser
from tests.fuzzing.seeds import create_checkpoint_seeds, create_graph_seeds
from tests.fuzzing.trials import FORMS, TrialGenerator
from tests.reference import BACKENDS

MUTANT_COUNT = 300
MIN_RUN_COUNTS = {"GraphDef": 90, "text": 130, "bytes": 10, "input": 140, "tfnet": 60, "checkpoint": 80}
"""Mutants that are all refused by the first check would not exercise the code after it."""
MIN_REFUSAL_COUNT = 90


@pytest.fixture(scope="module")
def trials():
    return TrialGenerator([*create_graph_seeds(), *create_checkpoint_seeds()])


@pytest.mark.parametrize("form", FORMS)
def test_a_mutant_gives_results_or_an_error(trials, form):
    outcomes = Counter()
    for trial_index in range(MUTANT_COUNT):
        trial = trials.create_trial(trial_index, form)
        try:
            trial.run_model(trial.load_model(BACKENDS[-1] if trial_index % 10 == 0 else "numpy"))
            outcomes["ran"] += 1
        except tfparser.Error as error:
            assert "not enough memory" not in str(error)
            outcomes["refused"] += 1
    assert outcomes["ran"] >= MIN_RUN_COUNTS[form]
    assert outcomes["refused"] >= MIN_REFUSAL_COUNT
