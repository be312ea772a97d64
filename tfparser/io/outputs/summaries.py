"""One-line summaries of results."""

from collections.abc import Mapping

import numpy as np

from ...network.graph.dtypes import STRING, Array
from ...network.graph.tensor_info import TensorInfo
from ..arrays import widen_bfloat16
from ..labels import Labels, Prediction

_MAX_PRINTED_ELEMENTS = 32


def describe_array(array: Array) -> str:
    """Return the type of `array`, followed by its values if it is small, or else by their statistics."""
    info, values = TensorInfo(array.shape, array.dtype), widen_bfloat16(array)
    if not array.size:
        return f"{info}  empty"
    if array.dtype == STRING:
        text = ", ".join(repr(item[:80].decode(errors="replace")) for item in array.flat[:_MAX_PRINTED_ELEMENTS])
        return f"{info}  {text}{', ...' * (array.size > _MAX_PRINTED_ELEMENTS)}"
    if array.size <= _MAX_PRINTED_ELEMENTS:
        text = np.array2string(values, 1 << 20, separator=", ", formatter={"float_kind": "{:.6g}".format})
        return f"{info}  {' '.join(text.split())}"
    values = np.abs(values) if values.dtype.kind == "c" else values
    finite_values = values[np.isfinite(values)]
    parts = []
    if finite_values.size:
        minimum, mean, maximum = (
            float(finite_values.min()),
            finite_values.mean(dtype=np.float64),
            float(finite_values.max()),
        )
        parts.append(f"min {minimum:.4g}, mean {mean:.4g}, max {maximum:.4g}")
    if array.size == array.shape[-1]:
        parts.append(f"largest at index {values.argmax()}")
    if finite_values.size < array.size:
        parts.append(f"{array.size - finite_values.size:,} NaN or infinite")
    return f"{info}  {', '.join(parts)}"


def format_prediction(prediction: Prediction) -> str:
    return prediction.label if prediction.score is None else f"{prediction.label} ({prediction.score:.4g})"


def summarize_results(results: Mapping[str, Array], labels: Labels | None) -> str:
    if labels:
        return "; ".join(
            ", ".join(map(format_prediction, row)) for rows in labels.get_predictions(results).values() for row in rows
        )
    return "; ".join(f"{name} {describe_array(array)}" for name, array in results.items())
