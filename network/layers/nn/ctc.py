"""Connectionist temporal classification (CTC) decoders: from per-step scores to label sequences."""

import heapq
import math
from dataclasses import dataclass, field
from itertools import count, groupby

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import FLOAT64, INT64, Array
from ...graph.ir import Descriptor
from ...graph.tensor_info import Size, TensorInfo, merge_sizes, normalize_axis
from ...support.errors import require
from ...support.limits import check_limit
from ..common.parameters import check_kind
from ..common.sparse_rows import convert_rows_to_sparse, create_sparse_infos
from ..tensor.indexing import check_indices

_LOG_ZERO = -math.inf


def _infer_batch_size(logits: TensorInfo, lengths: TensorInfo) -> Size:
    _, batch, class_count = logits.require_rank(3, "the logits")
    require(class_count != 0, "there must be at least one class")
    check_kind(logits, "f", "the logits")
    check_kind(lengths, "i", "the lengths")
    return merge_sizes(batch, lengths.require_rank(1, "the lengths")[0], "the batch size and the count of lengths")


def _split_sequences(logits: Array, lengths: Array) -> list[Array]:
    check_indices(lengths, len(logits) + 1, "the sequence length")
    return [logits[:length, index] for index, length in enumerate(lengths)]


@frozen
class CtcGreedyDecode(Descriptor):
    """(logits[time, batch, classes], lengths) -> each step's best label (sparse), and the negated score sum."""

    merge_repeated: bool
    blank_index: int

    def infer(self, logits: TensorInfo, lengths: TensorInfo) -> list[TensorInfo]:
        return [*create_sparse_infos(INT64), logits.with_shape((_infer_batch_size(logits, lengths), 1))]

    def evaluate(self, logits: Array, lengths: Array) -> list[Array]:
        blank_index, paths, costs = normalize_axis(self.blank_index, logits.shape[-1]), [], []
        for step_scores in _split_sequences(logits, lengths):
            labels = step_scores.argmax(1)
            is_new = np.diff(labels, prepend=-1) != 0 if self.merge_repeated else True
            paths.append(labels[(labels != blank_index) & is_new].tolist())
            costs.append(-step_scores.max(1).sum())
        return [*convert_rows_to_sparse(paths, INT64), np.array(costs, logits.dtype).reshape(-1, 1)]


@dataclass(eq=False, slots=True)
class _Prefix:
    """A node of the prefix tree, with the log probabilities of its paths that end in a blank, a label, or either."""

    parent: _Prefix | None = None
    label: int = -1
    children: dict[int, _Prefix] = field(default_factory=dict)
    blank_log_prob: float = _LOG_ZERO
    label_log_prob: float = _LOG_ZERO
    log_prob: float = _LOG_ZERO
    previous: tuple[float, float] = (_LOG_ZERO, _LOG_ZERO)
    """`blank_log_prob` and `log_prob` at the previous time step."""

    def get_extension_log_prob(self, label: int) -> float:
        """Return the log probability of the paths that `label` can extend. A repeated label needs a blank first."""
        return self.previous[label != self.label]

    def deactivate(self) -> None:
        self.blank_log_prob = self.label_log_prob = self.log_prob = _LOG_ZERO

    def get_labels(self) -> list[int]:
        prefix, labels = self, []
        while prefix.parent:
            labels.append(prefix.label)
            prefix = prefix.parent
        return labels[::-1]


def _log_add_exp(a: float, b: float) -> float:
    return max(a, b) + math.log1p(math.exp(-abs(a - b))) if min(a, b) > _LOG_ZERO else max(a, b)


def _advance_beam(beam: list[_Prefix], scores: Array, beam_width: int) -> list[_Prefix]:
    """Return `beam`, sorted best first, after one time step with `scores`. The blank is the last class."""
    score_list = scores.tolist()
    for prefix in beam:
        prefix.previous = prefix.blank_log_prob, prefix.log_prob
    for prefix in beam:
        if prefix.parent:
            parent_log_prob = (
                prefix.parent.get_extension_log_prob(prefix.label) if prefix.parent.log_prob > _LOG_ZERO else _LOG_ZERO
            )
            prefix.label_log_prob = _log_add_exp(prefix.label_log_prob, parent_log_prob) + score_list[prefix.label]
        prefix.blank_log_prob = prefix.previous[1] + score_list[-1]
        prefix.log_prob = _log_add_exp(prefix.blank_log_prob, prefix.label_log_prob)
    insertion_order = count()
    heap = sorted([(prefix.log_prob, next(insertion_order), prefix) for prefix in beam])

    def get_threshold() -> float:
        return heap[0][0] if len(heap) == beam_width else _LOG_ZERO

    for prefix in beam:
        if prefix.previous[1] <= get_threshold():
            continue
        candidate_labels = (scores[:-1] > get_threshold() - prefix.previous[1]).nonzero()[0].tolist()
        for label in sorted({*candidate_labels, *prefix.children}):
            child = prefix.children.get(label) or _Prefix(prefix, label)
            if child.log_prob > _LOG_ZERO:
                continue
            if (log_prob := score_list[label] + prefix.get_extension_log_prob(label)) <= get_threshold():
                child.previous = _LOG_ZERO, _LOG_ZERO
                continue
            if len(heap) == beam_width:
                heapq.heappop(heap)[-1].deactivate()
            child.label_log_prob = child.log_prob = log_prob
            prefix.children[label] = child
            heapq.heappush(heap, (log_prob, next(insertion_order), child))
    return [prefix for *_, prefix in sorted(heap, reverse=True)]


@frozen
class CtcBeamSearchDecode(Descriptor):
    """(logits, lengths) -> the sparse indices, values and shapes of the best paths, and their log probabilities."""

    beam_width: int
    path_count: int
    merge_repeated: bool

    def infer(self, logits: TensorInfo, lengths: TensorInfo) -> list[TensorInfo]:
        require(
            0 < self.path_count <= self.beam_width,
            f"a beam of width {self.beam_width} cannot give {self.path_count} paths",
        )
        check_limit("nodes", self.beam_width, "the width of the beam")
        parts = [info for info in create_sparse_infos(INT64) for _ in range(self.path_count)]
        return [*parts, logits.with_shape((_infer_batch_size(logits, lengths), self.path_count))]

    def evaluate(self, logits: Array, lengths: Array) -> list[Array]:
        scores = logits.astype(FLOAT64)
        scores -= np.logaddexp.reduce(scores, -1, keepdims=True)
        beams = [self._search_beam(step_scores) for step_scores in _split_sequences(scores, lengths)]
        sparse_paths = [
            convert_rows_to_sparse([self._decode_labels(beam[rank]) for beam in beams], INT64)
            for rank in range(self.path_count)
        ]
        log_probs = np.array([[prefix.log_prob for prefix in beam] for beam in beams], logits.dtype)
        return [*[part for parts in zip(*sparse_paths) for part in parts], log_probs.reshape(-1, self.path_count)]

    def _search_beam(self, step_scores: Array) -> list[_Prefix]:
        beam = [_Prefix(blank_log_prob=0, log_prob=0)]
        for scores in step_scores:
            beam = _advance_beam(beam, scores, self.beam_width)
        require(len(beam) >= self.path_count, f"{self.path_count} paths were requested, but there are only {len(beam)}")
        return beam[: self.path_count]

    def _decode_labels(self, prefix: _Prefix) -> list[int]:
        return [label for label, _ in groupby(prefix.get_labels())] if self.merge_repeated else prefix.get_labels()
