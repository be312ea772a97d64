"""Einstein summation."""

import math
import re
import string
from collections.abc import Mapping, Sequence

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import Array
from ...graph.ir import Descriptor, Slot
from ...graph.tensor_info import Shape, Size, TensorInfo, broadcast_shapes, format_shape, merge_sizes
from ...support.errors import Error
from ..builder import Builder
from ..tensor.layout import Permute
from ..tensor.shapes import Reshape
from .matmul import MatMul, get_operand_dtype, narrow_result, widen_operands
from .reduction import Reduce

_TERM_PATTERN = r"([^.,>-]*(?:\.\.\.[^.,>-]*)?)"
_BROADCAST_LABELS = "".join(map(chr, range(0xE000, 0xE040)))
"""Private-use characters that label the axes of an ellipsis."""


@frozen
class Einsum(Descriptor):
    """Evaluate `equation` on one or two operands.

    Only the axes of an ellipsis broadcast. A label that is repeated in the output term produces a diagonal.
    """

    equation: str

    def infer(self, *operands: TensorInfo) -> TensorInfo:
        *input_terms, _ = self._parse_equation(len(operands))
        dtype = get_operand_dtype(*operands)
        if any(x.shape is None and "..." in term for x, term in zip(operands, input_terms)):
            return TensorInfo(None, dtype)
        shapes = [(None,) * len(term) if x.shape is None else x.shape for x, term in zip(operands, input_terms)]
        _, output_term, label_sizes = self._resolve_labels(shapes)
        return TensorInfo([label_sizes[label] for label in output_term], dtype)

    def evaluate(self, *operands: Array) -> Array:
        input_terms, output_term, _ = self._resolve_labels([x.shape for x in operands])
        to_ascii = str.maketrans(dict(zip(dict.fromkeys("".join(input_terms)), string.ascii_letters)))
        unique_labels = "".join(dict.fromkeys(output_term))
        factors = widen_operands(operands[0], operands[-1], operands[0].size * operands[-1].size)[: len(operands)]
        sums = np.einsum(f"{','.join(input_terms)}->{unique_labels}".translate(to_ascii), *factors, optimize=True)
        sums = narrow_result(np.asarray(sums), operands[0].dtype)
        if unique_labels == output_term:
            return sums
        result = np.zeros([sums.shape[unique_labels.index(label)] for label in output_term], sums.dtype)
        np.einsum(f"{output_term}->{unique_labels}".translate(to_ascii), result)[...] = sums
        return result

    def simplify(self, builder: Builder, *operands: Slot) -> Slot | None:
        if not all(x.info.is_static for x in operands):
            return None
        input_terms, output_term, _ = self._resolve_labels([x.info.sizes for x in operands])
        if any(len(set(term)) < len(term) for term in (*input_terms, output_term)):
            return None
        factors = [_LabeledTensor(x, term) for x, term in zip(operands, input_terms)]
        if len(factors) == 1:
            return factors[0].sum_other_axes(builder, output_term).permute_axes(builder, output_term)
        a, b = factors
        a, b = a.sum_other_axes(builder, output_term + b.labels), b.sum_other_axes(builder, output_term + a.labels)
        return _add_contraction(builder, a, b, output_term)

    def _parse_equation(self, operand_count: int) -> tuple[str, ...]:
        """Return the input terms, followed by the output term."""
        pattern = f"{','.join([_TERM_PATTERN] * operand_count)}->{_TERM_PATTERN}"
        is_supported = self.equation.isascii() and operand_count in (1, 2)
        match = is_supported and re.fullmatch(pattern, self.equation.replace(" ", ""))
        if not match:
            raise Error(
                f"{self.equation!r} is not an equation like 'ij,jk->ik' for {operand_count} operands (one or two)"
            )
        return match.groups()

    def _resolve_labels(self, shapes: Sequence[Shape]) -> tuple[list[str], str, dict[str, Size]]:
        """Return the input terms and the output term with each ellipsis expanded, and the size of each label."""
        *input_terms, output_term = self._parse_equation(len(shapes))
        label_sizes: dict[str, Size] = {}
        batch_shapes = []
        for term, shape in zip(input_terms, shapes):
            head, ellipsis, tail = term.partition("...")
            batch_rank = len(shape) - len(head + tail)
            if batch_rank < 0 or (batch_rank and not ellipsis):
                raise Error(f"the term {term!r} does not match an operand of shape {format_shape(shape)}")
            batch_shapes.append(shape[len(head) : len(head) + batch_rank])
            for label, size in zip(head + tail, shape[: len(head)] + shape[len(head) + batch_rank :]):
                label_sizes[label] = merge_sizes(label_sizes.get(label), size, f"the sizes of the label {label!r}")
        batch_shape = broadcast_shapes(*batch_shapes) or ()
        batch_labels = _BROADCAST_LABELS[: len(batch_shape)]
        label_sizes.update(zip(batch_labels, batch_shape))
        if (batch_shape and "..." not in output_term) or not set(output_term.replace("...", "")) <= set(label_sizes):
            raise Error(f"the output of {self.equation!r} must keep the ellipsis, and use only the operands' labels")
        input_terms = [
            term.replace("...", batch_labels[len(batch_shape) - len(shape) :])
            for term, shape in zip(input_terms, batch_shapes)
        ]
        return input_terms, output_term.replace("...", batch_labels), label_sizes


@frozen
class _LabeledTensor:
    slot: Slot
    labels: str

    @property
    def sizes(self) -> Mapping[str, int]:
        return dict(zip(self.labels, self.slot.info.sizes))

    def sum_other_axes(self, builder: Builder, kept_labels: str) -> _LabeledTensor:
        """Sum over the axes whose labels are not in `kept_labels`."""
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept_labels]
        total = builder.add(Reduce("sum", False), self.slot, axes) if axes else self.slot
        return _LabeledTensor(total, _intersect_labels(self.labels, kept_labels))

    def permute_axes(self, builder: Builder, labels: str) -> Slot:
        return builder.add(Permute(tuple(map(labels.index, self.labels))), self.slot)

    def merge_axes(self, builder: Builder, *groups: str) -> Slot:
        """Permute and reshape the tensor to one axis per group of labels."""
        shape = [math.prod(self.sizes[label] for label in group) for group in groups]
        return builder.add(Reshape(), self.permute_axes(builder, "".join(groups)), shape)


def _intersect_labels(labels: str, other_labels: str) -> str:
    """Return the `labels` that are also in `other_labels`, in their original order."""
    return "".join(label for label in labels if label in other_labels)


def _add_contraction(builder: Builder, a: _LabeledTensor, b: _LabeledTensor, output_term: str) -> Slot:
    """Contract `a` and `b` with one MatMul, ordering the operands so that no tensor's last axis has to move."""
    if output_term and output_term[-1] not in b.labels:
        a, b = b, a
    batch_labels = _intersect_labels(_intersect_labels(output_term, a.labels), b.labels)
    k_labels = "".join(label for label in a.labels if label not in output_term)
    m_labels, n_labels = (
        "".join(label for label in _intersect_labels(output_term, x.labels) if label not in batch_labels)
        for x in (a, b)
    )
    transpose_b = bool(k_labels) and b.labels[-1] in k_labels and b.slot.info.value is None
    left = a.merge_axes(builder, *batch_labels, *([m_labels] if batch_labels or not m_labels else m_labels), k_labels)
    right = b.merge_axes(builder, *batch_labels, *((n_labels, k_labels) if transpose_b else (k_labels, n_labels)))
    product = builder.add(MatMul(False, transpose_b), left, right)
    sizes = [*product.info.sizes[: len(batch_labels)], *[a.sizes[x] for x in m_labels], *[b.sizes[x] for x in n_labels]]
    reshaped = builder.add(Reshape(), product, builder.constant(sizes, np.int64))
    return _LabeledTensor(reshaped, batch_labels + m_labels + n_labels).permute_axes(builder, output_term)
