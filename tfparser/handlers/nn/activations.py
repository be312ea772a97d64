"""Activations and their gradients, composed of elementwise functions."""

from ...importer.registry import handles
from ...network.graph.ir import Slot
from ...network.layers.builder import Builder
from ...network.layers.math.broadcasting import CheckSameShape
from ..formulas import Term, wrap_terms

_SELU_SCALE = 1.0507009873554805
_SELU_ALPHA = 1.6732632423543772


@handles("Relu")
def parse_relu(builder: Builder, features: Slot) -> Slot:
    return builder.apply("maximum", features, 0)


@handles("Relu6")
def parse_relu6(builder: Builder, features: Slot) -> Slot:
    return builder.apply("minimum", parse_relu(builder, features), 6)


@handles("LeakyRelu")
def parse_leaky_relu(builder: Builder, features: Slot, *, alpha: float = 0.2) -> Slot:
    return builder.apply("prelu", features, alpha)


@handles("Elu")
def parse_elu(builder: Builder, features: Slot) -> Slot:
    x = Term(builder, features)
    return (x.apply("maximum", 0) + x.apply("minimum", 0).apply("expm1")).slot


@handles("Selu")
def parse_selu(builder: Builder, features: Slot) -> Slot:
    x = Term(builder, features)
    return ((x.apply("maximum", 0) + x.apply("minimum", 0).apply("expm1") * _SELU_ALPHA) * _SELU_SCALE).slot


@handles("Softplus")
def parse_softplus(builder: Builder, features: Slot) -> Slot:
    """Compute log(1 + exp(x)) in a form that does not overflow."""
    x = Term(builder, features)
    return (x.apply("maximum", 0) + (-abs(x)).apply("exp").apply("log1p")).slot


@handles("Softsign")
def parse_softsign(builder: Builder, features: Slot) -> Slot:
    x = Term(builder, features)
    return (x / (abs(x) + 1)).slot


@handles("ReluGrad")
def parse_relu_grad(builder: Builder, gradients: Slot, features: Slot) -> Slot:
    gradient, x = wrap_terms(builder, gradients, builder.add(CheckSameShape(), features, gradients))
    return (gradient * (x > 0).cast(gradients.info.dtype)).slot


@handles("SigmoidGrad")
def parse_sigmoid_grad(builder: Builder, y: Slot, dy: Slot) -> Slot:
    output, gradient = wrap_terms(builder, y, builder.add(CheckSameShape(), dy, y))
    return (gradient * output * (1 - output)).slot


@handles("TanhGrad")
def parse_tanh_grad(builder: Builder, y: Slot, dy: Slot) -> Slot:
    output, gradient = wrap_terms(builder, y, builder.add(CheckSameShape(), dy, y))
    return (gradient * (1 - output * output)).slot
