"""Seeded streams of requests whose input shapes vary."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from scripts.harness.cases import Case, Feeds

TOKEN_ID_RANGE = (1_000, 20_000)
"""Ordinary tokens in the vocabulary of every model."""
SAMPLE_RATE = 16_000

type RequestGenerator = Callable[[np.random.Generator, Case], Feeds]


@dataclass(frozen=True)
class Stream:
    title: str
    case_name: str
    request_count: int
    generate_request: RequestGenerator
    carried_state: Mapping[str, str] = field(default_factory=dict)
    """Maps an input to the output of the previous request that feeds it. The case has the initial value."""

    @property
    def checked_indices(self) -> tuple[int, ...]:
        """The requests whose outputs are compared with TensorFlow's."""
        return 0, self.request_count // 2, self.request_count - 1

    def generate_requests(self, case: Case) -> Iterator[Feeds]:
        """Yield the same requests on every call, without the inputs in `carried_state`."""
        rng = np.random.default_rng(0)
        for _ in range(self.request_count):
            yield self.generate_request(rng, case)


def generate_tokens(rng: np.random.Generator, case: Case, lengths: np.ndarray) -> Feeds:
    """Return a batch of token sequences of `lengths`, padded to the longest, with the masks that `case` takes."""
    mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int32)
    masks = {"attention_mask": mask, "token_type_ids": np.zeros_like(mask)}
    token_ids = rng.integers(*TOKEN_ID_RANGE, mask.shape, np.int32) * mask
    return {name: masks.get(name, token_ids) for name in case.input_names}


def generate_sentence(rng: np.random.Generator, case: Case) -> Feeds:
    """Return one sentence of 4 to 200 tokens. Lengths are log-normal, with a median of 27."""
    return generate_tokens(rng, case, rng.lognormal(np.log(27), 0.8, 1).round().clip(4, 200).astype(int))


def generate_sentence_batch(rng: np.random.Generator, case: Case) -> Feeds:
    """Return 2 to 16 sentences, padded to a length of 8 to 63 tokens."""
    batch_size, max_length = rng.integers((2, 8), (17, 64))
    return generate_tokens(rng, case, np.append(max_length, rng.integers(4, max_length + 1, batch_size - 1)))


def generate_next_token(rng: np.random.Generator, case: Case) -> Feeds:
    """Return a random token. A predicted one could differ between runtimes where two logits nearly tie."""
    return {"input_ids": rng.integers(*TOKEN_ID_RANGE, (1, 1), np.int32)}


def generate_tensor(rng: np.random.Generator, case: Case, shape: tuple[int | range, ...]) -> Feeds:
    """Return values in [-1, 1) for the only input of `case`. Each range in `shape` is a dimension to sample."""
    (input_name,) = case.input_names
    sizes = [rng.integers(size.start, size.stop) if isinstance(size, range) else size for size in shape]
    return {input_name: 2 * rng.random(sizes, np.float32) - 1}


generate_audio = partial(generate_tensor, shape=(1, range(SAMPLE_RATE * 3 // 4, SAMPLE_RATE * 3)))
generate_rows = partial(generate_tensor, shape=(range(1, 300), 48))
generate_image = partial(generate_tensor, shape=(1, range(96, 400), range(96, 400), 3))

STREAMS = {
    "minilm_sentences": Stream("MiniLM, 300 sentences of 4-200 tokens", "minilm", 300, generate_sentence),
    "minilm_batches": Stream("MiniLM, 50 batches of 2-16 by 8-63 tokens", "minilm", 50, generate_sentence_batch),
    "distilbert": Stream("DistilBERT classifier, 100 sentences", "distilbert_sst2", 100, generate_sentence),
    "distilgpt2": Stream(
        "distilgpt2, 150 tokens with a key/value cache",
        "distilgpt2_cached",
        150,
        generate_next_token,
        carried_state={"past": "present"},
    ),
    "wav2vec2": Stream("wav2vec2, 20 clips of 0.75-3 s", "wav2vec2", 20, generate_audio),
    "lstm_tagger": Stream("Bidirectional LSTM tagger, 500 sentences", "lstm_tagger", 500, generate_sentence),
    "mlp": Stream("MLP, 1,000 batches of 1-299 rows", "mlp_dynamic", 1000, generate_rows),
    "mobilenet_v2": Stream("MobileNetV2, 60 images with sides of 96-399", "mobilenet_v2_dynamic", 60, generate_image),
}
