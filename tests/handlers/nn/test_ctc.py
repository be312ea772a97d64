import numpy as np

from tests.handlers.raw_ops import add_raw_op
from tests.reference import assert_refused, choose_one, compare_with_tensorflow, covers, repeat_with_seeds, sample_array


def sample_inputs(rng):
    step_count = rng.integers(4, 25)
    return sample_array(rng, (step_count, 3, choose_one(rng, 3, 5, 12))) * choose_one(rng, 1, 3), rng.integers(
        3, step_count + 1, 3, np.int32
    )


@covers("CTCGreedyDecoder")
@repeat_with_seeds(4)
def test_greedy_decoder(rng):
    attrs = {"merge_repeated": choose_one(rng, False, True), "blank_index": choose_one(rng, -1, 0, -2)}
    logits, lengths = sample_inputs(rng)
    lengths[1] = 0
    compare_with_tensorflow(lambda *inputs: add_raw_op("CTCGreedyDecoder", *inputs, **attrs), logits, lengths)


@covers("CTCBeamSearchDecoder")
@repeat_with_seeds(12)
def test_beam_search(rng):
    beam_width = choose_one(rng, 1, 3, 8, 100)
    attrs = {
        "beam_width": beam_width,
        "top_paths": min(beam_width, choose_one(rng, 1, 3)),
        "merge_repeated": choose_one(rng, False, True),
    }
    compare_with_tensorflow(
        lambda *inputs: add_raw_op("CTCBeamSearchDecoder", *inputs, **attrs), *sample_inputs(rng), shapes=["dynamic"]
    )


def test_sequence_length_greater_than_step_count_is_refused(rng):
    inputs = sample_array(rng, (4, 1, 3)), np.int32([5])
    assert_refused(lambda *inputs: add_raw_op("CTCGreedyDecoder", *inputs), *inputs, match="length 5 is out of range")
