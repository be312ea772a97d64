"""Every built-in layer kind, in one flat namespace. A kind is a Descriptor with its shape rule and numpy evaluation.

This is also the list of the kinds that a .tfnet file can name. Each module is imported on first use, for start-up time.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..support.forking import defer_forks

if TYPE_CHECKING:
    # isort: off
    from ..graph.source_ops import Constant as Constant, Input as Input, ShapeOf as ShapeOf
    from .control_flow.assertions import Assert as Assert, AssertFinite as AssertFinite, EnsureShape as EnsureShape
    from .control_flow.checks import CheckCondition as CheckCondition
    from .control_flow.lists import (
        ListConcat as ListConcat,
        ListCreate as ListCreate,
        ListFromTensor as ListFromTensor,
        ListLength as ListLength,
        ListRead as ListRead,
        ListResize as ListResize,
        ListSplit as ListSplit,
        ListStack as ListStack,
        ListWrite as ListWrite,
    )
    from .control_flow.recurrence import Recurrence as Recurrence
    from .control_flow.structured import Case as Case, Fail as Fail, If as If, Scan as Scan, While as While
    from .image.boxes import CropAndResize as CropAndResize, DrawBoundingBoxes as DrawBoundingBoxes
    from .image.color import ColorTransform as ColorTransform
    from .image.decode import DecodeImage as DecodeImage, ExtractJpegShape as ExtractJpegShape
    from .image.nms import (
        CombinedNonMaxSuppression as CombinedNonMaxSuppression,
        NonMaxSuppression as NonMaxSuppression,
    )
    from .image.resize import Resize as Resize
    from .math.broadcasting import (
        CheckSameShape as CheckSameShape,
        EqualAnyShape as EqualAnyShape,
        SelectRows as SelectRows,
        ToBool as ToBool,
    )
    from .math.einsum import Einsum as Einsum
    from .math.elementwise import Cast as Cast, Elementwise as Elementwise
    from .math.linear_algebra import Factorize as Factorize, Solve as Solve
    from .math.matmul import MatMul as MatMul
    from .math.quantization import (
        DequantizeScalar as DequantizeScalar,
        QuantizeScalar as QuantizeScalar,
        QuantizedConvolution as QuantizedConvolution,
        RequantizationParameters as RequantizationParameters,
        Requantize as Requantize,
    )
    from .math.random import (
        Philox as Philox,
        RandomCategorical as RandomCategorical,
        RandomInteger as RandomInteger,
        RandomNormal as RandomNormal,
        RandomShuffle as RandomShuffle,
        RandomUniform as RandomUniform,
    )
    from .math.reduction import ArgReduce as ArgReduce, CumulativeReduce as CumulativeReduce, Reduce as Reduce
    from .nn.convolution import (
        Convolution as Convolution,
        DepthwiseConvolution as DepthwiseConvolution,
        TransposedConvolution as TransposedConvolution,
    )
    from .nn.ctc import CtcBeamSearchDecode as CtcBeamSearchDecode, CtcGreedyDecode as CtcGreedyDecode
    from .nn.pooling import (
        ArgMaxPool as ArgMaxPool,
        DynamicMaxPool as DynamicMaxPool,
        MaxUnpool as MaxUnpool,
        Pool as Pool,
    )
    from .nn.softmax import Softmax as Softmax
    from .nn.window_ops import (
        ExtractPatches as ExtractPatches,
        MorphologicalDilation as MorphologicalDilation,
        WindowSum as WindowSum,
    )
    from .signal.audio import DecodeWav as DecodeWav, MelFilterbank as MelFilterbank, Spectrogram as Spectrogram
    from .signal.fft import Fft as Fft, RealFft as RealFft
    from .strings.example_parsing import ParseExample as ParseExample
    from .strings.lookup import (
        LookupTableFind as LookupTableFind,
        LookupTableRemove as LookupTableRemove,
        LookupTableSize as LookupTableSize,
    )
    from .strings.text import (
        DecodeRaw as DecodeRaw,
        FormatNumber as FormatNumber,
        MapStrings as MapStrings,
        ParseNumber as ParseNumber,
        SplitStrings as SplitStrings,
    )
    from .tensor.diagonals import (
        MatrixDiag as MatrixDiag,
        MatrixDiagPart as MatrixDiagPart,
        MatrixSetDiag as MatrixSetDiag,
    )
    from .tensor.dynamic_attributes import (
        DynamicConcat as DynamicConcat,
        DynamicGather as DynamicGather,
        DynamicPermute as DynamicPermute,
    )
    from .tensor.heap_top_k import HeapTopK as HeapTopK
    from .tensor.indexing import (
        Gather as Gather,
        GatherNd as GatherNd,
        InvertPermutation as InvertPermutation,
        OneHot as OneHot,
        ReverseSequence as ReverseSequence,
        UnravelIndex as UnravelIndex,
    )
    from .tensor.layout import Concat as Concat, Pad as Pad, Permute as Permute, Roll as Roll, Tile as Tile
    from .tensor.scatter import (
        Bincount as Bincount,
        DynamicPartition as DynamicPartition,
        DynamicStitch as DynamicStitch,
        Scatter as Scatter,
        SegmentReduce as SegmentReduce,
    )
    from .tensor.search import Nonzero as Nonzero, SearchSorted as SearchSorted, TopK as TopK, Unique as Unique
    from .tensor.shapes import (
        Bitcast as Bitcast,
        BroadcastShapes as BroadcastShapes,
        BroadcastTo as BroadcastTo,
        ExpandDims as ExpandDims,
        Range as Range,
        Reshape as Reshape,
        Squeeze as Squeeze,
    )
    from .tensor.slicing import (
        DynamicSlice as DynamicSlice,
        Reverse as Reverse,
        Slice as Slice,
        Split as Split,
        StridedSlice as StridedSlice,
    )
    from .tensor.space_to_batch import (
        BatchToSpace as BatchToSpace,
        PixelShuffle as PixelShuffle,
        SpaceToBatch as SpaceToBatch,
    )
    from .tensor.sparse import (
        SparseArgsort as SparseArgsort,
        SparseFillEmptyRows as SparseFillEmptyRows,
        SparseReshape as SparseReshape,
        SparseToDense as SparseToDense,
    )
    # isort: on

_KINDS_BY_MODULE = {
    "..graph.source_ops": ["Constant", "Input", "ShapeOf"],
    ".control_flow.assertions": ["Assert", "AssertFinite", "EnsureShape"],
    ".control_flow.checks": ["CheckCondition"],
    ".control_flow.lists": [
        "ListConcat",
        "ListCreate",
        "ListFromTensor",
        "ListLength",
        "ListRead",
        "ListResize",
        "ListSplit",
        "ListStack",
        "ListWrite",
    ],
    ".control_flow.recurrence": ["Recurrence"],
    ".control_flow.structured": ["Case", "Fail", "If", "Scan", "While"],
    ".image.boxes": ["CropAndResize", "DrawBoundingBoxes"],
    ".image.color": ["ColorTransform"],
    ".image.decode": ["DecodeImage", "ExtractJpegShape"],
    ".image.nms": ["CombinedNonMaxSuppression", "NonMaxSuppression"],
    ".image.resize": ["Resize"],
    ".math.broadcasting": ["CheckSameShape", "EqualAnyShape", "SelectRows", "ToBool"],
    ".math.einsum": ["Einsum"],
    ".math.elementwise": ["Cast", "Elementwise"],
    ".math.linear_algebra": ["Factorize", "Solve"],
    ".math.matmul": ["MatMul"],
    ".math.quantization": [
        "DequantizeScalar",
        "QuantizeScalar",
        "QuantizedConvolution",
        "RequantizationParameters",
        "Requantize",
    ],
    ".math.random": ["Philox", "RandomCategorical", "RandomInteger", "RandomNormal", "RandomShuffle", "RandomUniform"],
    ".math.reduction": ["ArgReduce", "CumulativeReduce", "Reduce"],
    ".nn.convolution": ["Convolution", "DepthwiseConvolution", "TransposedConvolution"],
    ".nn.ctc": ["CtcBeamSearchDecode", "CtcGreedyDecode"],
    ".nn.pooling": ["ArgMaxPool", "DynamicMaxPool", "MaxUnpool", "Pool"],
    ".nn.softmax": ["Softmax"],
    ".nn.window_ops": ["ExtractPatches", "MorphologicalDilation", "WindowSum"],
    ".signal.audio": ["DecodeWav", "MelFilterbank", "Spectrogram"],
    ".signal.fft": ["Fft", "RealFft"],
    ".strings.example_parsing": ["ParseExample"],
    ".strings.lookup": ["LookupTableFind", "LookupTableRemove", "LookupTableSize"],
    ".strings.text": ["DecodeRaw", "FormatNumber", "MapStrings", "ParseNumber", "SplitStrings"],
    ".tensor.diagonals": ["MatrixDiag", "MatrixDiagPart", "MatrixSetDiag"],
    ".tensor.dynamic_attributes": ["DynamicConcat", "DynamicGather", "DynamicPermute"],
    ".tensor.heap_top_k": ["HeapTopK"],
    ".tensor.indexing": ["Gather", "GatherNd", "InvertPermutation", "OneHot", "ReverseSequence", "UnravelIndex"],
    ".tensor.layout": ["Concat", "Pad", "Permute", "Roll", "Tile"],
    ".tensor.scatter": ["Bincount", "DynamicPartition", "DynamicStitch", "Scatter", "SegmentReduce"],
    ".tensor.search": ["Nonzero", "SearchSorted", "TopK", "Unique"],
    ".tensor.shapes": ["Bitcast", "BroadcastShapes", "BroadcastTo", "ExpandDims", "Range", "Reshape", "Squeeze"],
    ".tensor.slicing": ["DynamicSlice", "Reverse", "Slice", "Split", "StridedSlice"],
    ".tensor.space_to_batch": ["BatchToSpace", "PixelShuffle", "SpaceToBatch"],
    ".tensor.sparse": ["SparseArgsort", "SparseFillEmptyRows", "SparseReshape", "SparseToDense"],
}
_MODULE_BY_KIND = {kind: module for module, kinds in _KINDS_BY_MODULE.items() for kind in kinds}
__all__: list[str] = sorted(_MODULE_BY_KIND)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_BY_KIND:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with defer_forks():
            globals()[name] = kind = getattr(import_module(_MODULE_BY_KIND[name], __name__), name)
        return kind
