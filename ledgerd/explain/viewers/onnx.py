"""ONNX models: the graph's nodes and weights, by their names where they have some."""

from typing import Any

import onnx
from onnx import numpy_helper

from ledgerd.explain.viewers.plain import show
from ledgerd.formats.nodes import Undecodable


def view(data: bytes) -> object:
    model = onnx.load_model_from_string(data)
    if not model.HasField("graph"):
        raise Undecodable("it has no graph")
    return _plain(model)


def _plain(value: Any) -> object:
    # No other file is opened, where a tensor's data is in one.
    if isinstance(value, onnx.TensorProto) and not value.data_location:
        array = numpy_helper.to_array(value)
        return array.astype("float32") if array.dtype.kind == "V" else array
    if hasattr(value, "ListFields"):
        return {field.name: _plain(one) for field, one in value.ListFields()}
    if isinstance(value, str | bytes | int | float):
        return value
    names = [getattr(one, "name", None) or getattr(one, "key", None) for one in value]
    each = [*map(_plain, value)]
    return dict(zip(names, each, strict=True)) if len({*names} - {None}) == len(each) else each


if __name__ == "__main__":
    show(view)
