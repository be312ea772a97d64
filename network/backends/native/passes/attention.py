"""Matches MatMul, elementwise layers, Softmax and MatMul as one Attention layer, which only this backend has."""

from collections import Counter
from typing import NamedTuple

from ....frozen import frozen
from ....graph.dtypes import BOOL, FLOAT32
from ....graph.ir import Descriptor, Layer, Network, Slot
from ....graph.symbolic import are_identical, is_symbolic
from ....graph.tensor_info import TensorInfo
from ....layers.math.elementwise import Elementwise
from ....layers.math.matmul import MatMul
from ....layers.nn.softmax import Softmax
from ..codegen.expression import ElementwiseExpression
from .fusion import FusionGroup

_MAX_DEPTH = 256
"""The kernel keeps a block of queries and a block of results on the stack."""
_MAX_SCORE_LAYER_COUNT = 16


@frozen
class Attention(Descriptor):
    """softmax(expression(query @ key, *operands)) @ value, where `key` is transposed if `transpose_key` is true."""

    transpose_key: bool
    expression: ElementwiseExpression
    info: TensorInfo

    def infer(self, query: TensorInfo, key: TensorInfo, value: TensorInfo, *operands: TensorInfo) -> TensorInfo:
        return self.info


class AttentionMatch(NamedTuple):
    descriptor: Attention
    inputs: list[Slot]


def find_attention(network: Network, lanes: int) -> dict[Layer, AttentionMatch]:
    """Return the replacement of the last MatMul of each attention block."""
    use_counts = network.count_uses()
    return {layer: match for layer in network.layers if (match := _match_attention(layer, use_counts, lanes))}


def _match_attention(layer: Layer, use_counts: Counter[Slot], lanes: int) -> AttentionMatch | None:
    if layer.descriptor != MatMul(False, False) or layer.infos[0].dtype != FLOAT32:
        return None
    weights, value = layer.inputs
    if weights.layer.descriptor != Softmax(log=False) or use_counts[weights] > 1:
        return None
    shape = weights.info.sizes
    chain = _find_score_layers(weights.layer.inputs[0], use_counts, _MAX_SCORE_LAYER_COUNT)
    if not chain or not are_identical(shape[:-1], layer.infos[0].sizes[:-1]):
        return None
    *elementwise, product = chain
    query, key = product.inputs
    depths = query.info.sizes[-1], value.info.sizes[-1]
    if is_symbolic(*depths) or not all(lanes <= depth <= _MAX_DEPTH for depth in depths):
        return None
    expression, (_, *operands) = FusionGroup(chain[0], shape, elementwise, product).build_expression()
    if any(slot.info.dtype not in (FLOAT32, BOOL) for slot in operands):
        return None
    assert isinstance(product.descriptor, MatMul)
    descriptor = Attention(product.descriptor.transpose_b, expression, layer.infos[0])
    return AttentionMatch(descriptor, [query, key, value, *operands])


def _find_score_layers(scores: Slot, use_counts: Counter[Slot], max_count: int) -> list[Layer] | None:
    """Return the elementwise layers that compute `scores` from a MatMul, last first, and then that MatMul."""
    layer = scores.layer
    if use_counts[scores] > 1 or scores.info.dtype != FLOAT32 or not max_count:
        return None
    if isinstance(layer.descriptor, MatMul) and not layer.descriptor.transpose_a:
        return [layer]
    for slot in layer.inputs if isinstance(layer.descriptor, Elementwise) else ():
        if are_identical(slot.info.shape, scores.info.shape) and (
            chain := _find_score_layers(slot, use_counts, max_count - 1)
        ):
            return [layer, *chain]
    return None
