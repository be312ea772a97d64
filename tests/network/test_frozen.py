import copy
from dataclasses import FrozenInstanceError, field, fields, replace

import pytest

from tfparser.network.frozen import frozen


@frozen
class Window:
    size: int
    stride: int = 1
    label: str = field(default="", compare=False, repr=False)


@frozen
class Padded(Window):
    padding: int = 0


def test_frozen_class_is_a_dataclass_with_value_semantics():
    assert [entry.name for entry in fields(Padded)] == ["size", "stride", "label", "padding"]
    assert Window(3) == Window(stride=1, size=3, label="other") == copy.deepcopy(Window(3))
    assert len({Window(3), Window(3, 1, "other"), Window(3, 2), Padded(3), Padded(3, padding=1)}) == 4
    assert repr(replace(Padded(3, 2), padding=5)) == "Padded(size=3, stride=2, padding=5)"


@pytest.mark.parametrize(
    ("arguments", "keywords"), [((), {}), ((1, 2, "", 4), {}), ((1,), {"size": 1}), ((1,), {"x": 1})]
)
def test_invalid_arguments_raise_type_error(arguments, keywords):
    with pytest.raises(TypeError):
        Window(*arguments, **keywords)


def test_fields_are_immutable():
    with pytest.raises(FrozenInstanceError):
        Window(3).size = 4
