"""The state that lowering rules share while they turn a static network into steps on views."""

from collections.abc import Iterable, Sequence

from ....graph.ir import Layer, Network, Origin, Slot
from ....graph.source_ops import SOURCE_OPS, Constant, SymbolicConstant
from ....graph.symbolic import is_symbolic
from ....layers.math.matmul import MatMul
from ....layers.nn.convolution import ConvolutionBase
from ..memory.views import View
from ..passes.fusion import FusionGroup, find_fusion_groups
from ..passes.ordering import sort_depth_first
from ..scheduler.base import EpilogueArguments, Machine, Step
from ..scheduler.elementwise import ElementwiseStep
from .registry import can_take_epilogue, get_lowering_rule


class LoweringContext:
    def __init__(self, machine: Machine, tie_sensitive: frozenset[Origin]) -> None:
        self.machine = machine
        self.tie_sensitive = tie_sensitive
        """The convolutions that must give equal results for equal windows."""
        self.steps: list[Step] = []
        self.destinations: dict[Slot, View] = {}
        """The buffer to compute each value into: a network output, or a slice of a larger tensor."""
        self.padded_inputs: dict[Layer, View] = {}
        """The padded input of each convolution that needs one."""
        self.filter_bytes = 0
        """The total size of the network's convolution filters."""
        self.matrix_bytes = 0
        """The total size of the constant matrices that the network multiplies by."""
        self.saturated_layers: set[Layer | None] = set()
        """The layers whose epilogue has a saturating activation."""
        self._views: dict[Slot, View] = {}
        self._use_counts: dict[Slot, int] = {}

    def lower_network(
        self, network: Network, inputs: Sequence[View | None], outputs: Sequence[View | None]
    ) -> list[View]:
        """Append the steps that compute `network`, and return the views of its outputs.

        `inputs` and `outputs` hold the views of its inputs and outputs; None is an unused input or an output without a
        preassigned buffer.
        """
        self._use_counts = network.count_uses()
        filters = {layer.inputs[1] for layer in network.layers if isinstance(layer.descriptor, ConvolutionBase)}
        self.filter_bytes = sum(slot.info.nbytes for slot in filters)
        matrices = {layer.inputs[1] for layer in network.layers if isinstance(layer.descriptor, MatMul)}
        self.matrix_bytes = sum(slot.info.nbytes for slot in matrices if slot.info.value is not None)
        self._views.update({slot: view for slot, view in zip(network.inputs.values(), inputs) if view})
        self.destinations.update({slot: view for slot, view in zip(network.outputs.values(), outputs) if view})
        groups = find_fusion_groups(network, can_take_epilogue)
        groups = sort_depth_first([group for group in groups if not isinstance(group.last.descriptor, SOURCE_OPS)])
        self.saturated_layers = {group.anchor for group in groups if group.has_saturating_function}
        for layer in (group.anchor or group.last for group in reversed(groups)):
            if assign_destinations := get_lowering_rule(layer).assign_destinations:
                assign_destinations(self, layer.descriptor, layer)
        for group in groups:
            first_step, layer = len(self.steps), group.anchor or group.last
            views = get_lowering_rule(layer).lower(self, layer.descriptor, group)
            self._views.update(zip(group.last.outputs, [views] if isinstance(views, View) else views))
            self._attribute_steps(self.steps[first_step:], group.layers)
        for slot, view in zip(network.outputs.values(), outputs):
            if view:
                first_step = len(self.steps)
                self.emit_copy(self.get_view(slot), view)
                self._attribute_steps(self.steps[first_step:], (slot.layer,))
        return [self.get_view(slot) for slot in network.outputs.values()]

    def get_view(self, slot: Slot) -> View:
        if slot not in self._views:
            constant = slot.layer.descriptor
            if isinstance(constant, SymbolicConstant):
                self._views[slot] = View.from_table(constant.elements, constant.shape, constant.dtype)
            else:
                assert isinstance(constant, Constant)
                self._views[slot] = View.from_constant(constant.value, constant.key)
        return self._views[slot]

    def get_channels_last_view(self, slot: Slot) -> View:
        """Return a view of `slot` whose last axis is contiguous, copying if necessary."""
        view = self.get_view(slot)
        if not view.has_dense_channels:
            view = self._views[slot] = self.copy_to_dense(view)
        return view

    def get_destination(self, slot: Slot) -> View:
        """Return the view to compute `slot` into. Its last axis is contiguous."""
        return self.destinations.get(slot) or View.allocate(slot.info.sizes, slot.info.dtype)

    def get_dense_destination(self, slot: Slot) -> View:
        """Return a fully contiguous view to compute `slot` into, for a kernel that takes no strides."""
        destination = self.destinations.get(slot)
        return destination if destination and destination.is_dense else View.allocate(slot.info.sizes, slot.info.dtype)

    def propose_destination(self, slot: Slot, destination: View | None) -> None:
        """Compute `slot` into `destination`, unless it has one already or another consumer would need a copy."""
        if destination and destination.has_dense_channels and (self._use_counts[slot] == 1 or destination.as_matrix()):
            self.destinations.setdefault(slot, destination)

    def build_epilogue(self, group: FusionGroup) -> EpilogueArguments:
        expression, (_, *operands) = group.build_expression()
        return self.replace_epilogue_operands(
            EpilogueArguments(expression), [self.get_view(slot).broadcast(group.shape) for slot in operands]
        )

    def replace_epilogue_operands(self, epilogue: EpilogueArguments, operands: Iterable[View]) -> EpilogueArguments:
        return EpilogueArguments(
            epilogue.expression,
            [view if EpilogueArguments.accepts_operand(view) else self.copy_to_dense(view) for view in operands],
        )

    def emit_copy(self, source: View, target: View) -> View:
        if (is_symbolic(target.size) or target.size) and not source.is_equivalent(target):
            self.steps.append(ElementwiseStep(target, [source.broadcast(target.shape)]))
        return target

    def copy_to_dense(self, view: View) -> View:
        """Return a contiguous copy of `view`, which can be reshaped to any shape."""
        return self.emit_copy(view, View.allocate(view.shape, view.dtype))

    def reshape_view(self, view: View, shape: Sequence[int]) -> View:
        """Return `view` with `shape` and a contiguous last axis, copying only if necessary."""
        result = view.reshape(shape)
        if result is None or not result.has_dense_channels:
            result = self.copy_to_dense(view).reshape(shape)
        assert result is not None
        return result

    def flatten_view(self, view: View) -> View:
        return self.reshape_view(view, (view.size,))

    @staticmethod
    def _attribute_steps(steps: Sequence[Step], layers: tuple[Layer, ...]) -> None:
        for step in steps:
            step.layers = layers
