"""A step that consists of one kernel call, which its lowering rule has bound."""

from dataclasses import dataclass

from ..memory.views import View
from .base import Machine, ParallelRange, Phase, Step


@dataclass
class SingleKernelStep(Step):
    parallel_range: ParallelRange
    profile_name: str

    @property
    def name(self) -> str:
        return self.profile_name

    def get_views(self) -> list[View]:
        return self.parallel_range.kernel_call.get_views()

    def create_phases(self, machine: Machine) -> list[Phase]:
        return [self.parallel_range.create_phase(machine)]
