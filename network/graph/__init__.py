"""The intermediate representation: networks of immutable layers, and the types of their tensors."""

from .ir import Descriptor

__all__ = ["Descriptor"]
