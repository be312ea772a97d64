"""A loop with a trip count that follows from the input shapes."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..memory.views import View
from .base import Machine, Phase, Step


@dataclass
class ScanStep(Step):
    """Every iteration makes the same kernel calls, with each view advanced by its `iteration_stride`."""

    body: Sequence[Step]
    trip_count: int

    @property
    def name(self) -> str:
        return "Scan"

    def get_views(self) -> list[View]:
        return [view for step in self.body for view in step.get_views()]

    def create_phases(self, machine: Machine) -> list[Phase]:
        phases = [phase for step in self.body for phase in step.create_phases(machine)]
        return [
            *phases[:-1],
            *[last._replace(loop_length=len(phases), trip_count=self.trip_count) for last in phases[-1:]],
        ]
