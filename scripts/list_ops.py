"""Print the page of supported ops from the handler registry: python scripts/list_ops.py > docs/ops.md"""

from collections import defaultdict

from tfparser.importer.registry import FAMILIES, get_all_handlers

SECTIONS = {
    "Constants, inputs and checks": ("tensor.basic",),
    "Arithmetic, logic and casts": ("math.elementwise",),
    "Activations": ("nn.activations",),
    "Convolution and pooling": ("nn.convolution", "nn.fused", "nn.pooling"),
    "Matrix products and normalization": ("math.matmul", "nn.normalization"),
    "Recurrent cells and CTC": ("nn.recurrent", "nn.ctc"),
    "Shapes": ("tensor.shapes",),
    "Joining, slicing and padding": ("tensor.layout",),
    "Scattering, searching and counting": ("tensor.indexing",),
    "Reductions": ("math.reduction",),
    "Segments, sparse and ragged tensors": ("tensor.sparse", "tensor.ragged"),
    "Linear algebra": ("math.linear_algebra",),
    "Images and detection": ("image.resize", "image.decode", "image.detection"),
    "Signals and audio": ("signal",),
    "Quantization": ("quantization.fake_quant", "quantization.conversion", "quantization.quantized_ops"),
    "Random numbers": ("math.random",),
    "Strings and examples": ("strings.text", "strings.example_parsing"),
    "Control flow": ("control_flow.structured",),
    "Tensor lists and arrays": ("control_flow.lists",),
    "Variables and lookup tables": ("stateful.variables", "stateful.updates", "stateful.lookup"),
}

PAGE_TEMPLATE = """\
# Supported ops

tfparser converts these {count} TensorFlow ops, and both backends run them all. `tfparser ops` lists the same names, and
`tfparser inspect MODEL` says which others a model needs. For one that is missing, see [Adding an op](adding-an-op.md).

| Family | Ops |
| --- | --- |
{rows}

## Where TensorFlow's result is unspecified

| Op | tfparser's result |
| --- | --- |
| `TopK`, `TopKV2` | With `sorted=false`, the order that TensorFlow gives on Linux. NaN ranks below every number. |
| `Svd`, `SelfAdjointEigV2` | The same values, but a vector's sign may differ from TensorFlow's. |
| `TensorScatterUpdate`, `ParallelDynamicStitch` | Of several updates to one index, the last. |
| `Empty`, gaps in `DynamicStitch` | Zeros. |
| `Cast` of a float to 8 or 16 bits | It saturates. NaN and values beyond int32 give the lowest integer. |
| Constant factors and terms | As Grappler rounds them: `x / c` is `x * (1 / c)`, and `x * a * b` is `x * (a * b)`. |
| Random ops | The same distribution, but other numbers. `seed=` makes them repeatable. |

`RaggedTensorToTensor` takes one ragged axis.

The image decoding ops give TensorFlow's pixels or an error. They refuse these files, which TensorFlow decodes:

- JPEG XL, and a GIF or WebP with corrupt pixel data.
- Most progressive JPEGs that lack their last scans.
- A JPEG with rare sampling factors, such as 4x2, under some combinations of `crop_window`, `ratio`, `dct_method` and
  `fancy_upscaling`.

`Stack` with data inputs is read as `Pack`, as Arm NN reads it. TensorFlow's stack of that name is not supported.

`python scripts/list_ops.py > docs/ops.md` writes this page from the handler registry."""


def render_page() -> str:
    titles = {family: family.replace("_", " ").capitalize() for family in FAMILIES}
    titles |= {family: title for title, families in SECTIONS.items() for family in families}
    ops: dict[str, list[str]] = defaultdict(list, {title: [] for title in SECTIONS})
    for op, handler in get_all_handlers().items():
        ops[titles[str(handler.family)]].append(f"`{op}`")
    rows = [f"| {title} | {', '.join(names)} |" for title, names in ops.items() if names]
    return PAGE_TEMPLATE.format(count=len(get_all_handlers()), rows="\n".join(rows))


if __name__ == "__main__":
    print(render_page())
