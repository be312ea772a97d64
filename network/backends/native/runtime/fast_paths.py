"""Functions from feeds to results that bypass feed conversion and the program cache.

Each returns None unless the feeds are arrays of the expected shapes and dtypes. Globals and attributes are
bound to locals in advance, because the lookups are measurable in a run of a few microseconds.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ....graph.dtypes import Array
from ....graph.ir import FastPath, Program, ShapeMatcher
from ....graph.run_context import GuardFailure
from ....graph.tensor_info import TensorInfo
from .dispatch import Frame
from .execution_context import ExecutionContext
from .thread_pool import get_dispatch_function, get_thread_pool


def create_general_fast_path(
    input_infos: Mapping[str, TensorInfo],
    output_names: Sequence[str],
    flags: Mapping[str, Any],
    match_shapes: ShapeMatcher | None,
    try_run: Callable[[Sequence[Array], Sequence[int]], list[Array] | None],
    get_fallback_program: Callable[[Sequence[int]], Program],
) -> FastPath:
    """Check the feeds against `input_infos` and the values in `flags`, then call `try_run`.

    With `match_shapes`, the feeds may have any shapes for which it returns the values of the symbols.
    """
    expected_arrays = [
        (name, None if match_shapes else info.shape, info.dtype)
        for name, info in input_infos.items()
        if name not in flags
    ]
    input_names, input_count, ndarray = tuple(input_infos), len(input_infos), np.ndarray

    def run_feeds(feeds: Mapping[str, Any]) -> dict[str, Array] | None:
        if type(feeds) is not dict or len(feeds) != input_count:
            return None
        for name, shape, dtype in expected_arrays:
            x = feeds.get(name)
            if type(x) is not ndarray or (shape is not None and x.shape != shape) or x.dtype != dtype:
                return None
        for name, value in flags.items():
            x = feeds.get(name)
            x = x.item() if isinstance(x, (ndarray, np.generic)) and not x.shape else x
            if type(x) is not type(value) or x != value:
                return None
        inputs = [feeds[name] for name in input_names]
        sizes = match_shapes(inputs) if match_shapes else ()
        if sizes is None:
            return None
        results = try_run(inputs, sizes)
        if results is None:
            raise GuardFailure(get_fallback_program(sizes))
        return dict(zip(output_names, results))

    return run_feeds


def create_inline_fast_path(
    input_names: Sequence[str],
    output_names: Sequence[str],
    context: ExecutionContext,
    general_fast_path: FastPath,
    get_fallback_program: Callable[[], Program],
) -> FastPath:
    """Make one native call on `context`, which must be self-contained and is reserved for this function.

    `general_fast_path` handles concurrent calls, and feeds that fail the stricter checks here.
    """
    input_buffers = [
        (name, buffer, buffer.shape, buffer.dtype)
        for name, buffer in zip(input_names, context.staging_buffers)
        if buffer is not None
    ]
    output_buffers = context.staging_buffers[len(input_names) :]
    copy_functions = [(name, buffer.copy) for name, buffer in zip(output_names, output_buffers) if buffer is not None]
    input_count, ndarray, status_field = len(input_names), np.ndarray, int(Frame.STATUS)
    dispatch, thread_pool, thread_count = get_dispatch_function(), get_thread_pool(), context.thread_count
    frame_pointer, frame = context.frame_pointer, context.frame
    idle_contexts = [context]  # `pop` is an atomic try-lock. The closure also keeps the context's memory alive.

    def run_feeds(feeds: Mapping[str, Any]) -> dict[str, Array] | None:
        if type(feeds) is not dict or len(feeds) != input_count or thread_pool.slot_count < thread_count:
            return general_fast_path(feeds)
        try:
            idle_contexts.pop()
        except IndexError:
            return general_fast_path(feeds)
        try:
            for name, buffer, shape, dtype in input_buffers:
                x = feeds.get(name)
                if type(x) is not ndarray or x.shape != shape or x.dtype is not dtype:
                    return general_fast_path(feeds)
                buffer[...] = x
            dispatch(frame_pointer)
            if frame[status_field] and not context.resume():
                raise GuardFailure(get_fallback_program())
            results = {}
            for name, copy in copy_functions:
                results[name] = copy()
            return results
        except BaseException:
            context.rewind()
            raise
        finally:
            idle_contexts.append(context)

    return run_feeds
