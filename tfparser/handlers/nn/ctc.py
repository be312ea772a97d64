"""The CTC decoders."""

from ...importer.registry import handles
from ...network.graph.ir import Slot
from ...network.layers.builder import Builder
from ...network.layers.nn.ctc import CtcBeamSearchDecode, CtcGreedyDecode

_PATH_OUTPUTS = ("decoded_indices", "decoded_values", "decoded_shape")


@handles("CTCGreedyDecoder", outputs=(*_PATH_OUTPUTS, "log_probability"))
def parse_ctc_greedy_decoder(
    builder: Builder, inputs: Slot, sequence_length: Slot, *, merge_repeated: bool = False, blank_index: int = -1
) -> tuple[Slot, ...]:
    return builder.add_all(CtcGreedyDecode(merge_repeated, blank_index), inputs, sequence_length)


@handles("CTCBeamSearchDecoder", outputs=(*[f"{name}*top_paths" for name in _PATH_OUTPUTS], "log_probability"))
def parse_ctc_beam_search_decoder(
    builder: Builder,
    inputs: Slot,
    sequence_length: Slot,
    *,
    beam_width: int,
    top_paths: int,
    merge_repeated: bool = True,
) -> tuple[Slot, ...]:
    return builder.add_all(CtcBeamSearchDecode(beam_width, top_paths, merge_repeated), inputs, sequence_length)
