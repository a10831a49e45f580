"""A check of JSON against an SDK's request types. Unlike pydantic's, it refuses unknown keys and coerces nothing."""

from collections.abc import Iterable
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict


@cache
def _fields(shape):
    hints = get_type_hints(shape, include_extras=True)
    required = {name for name, hint in hints.items() if get_origin(hint) is Required}
    return {name: get_args(hint)[0] if name in required else hint for name, hint in hints.items()}, required


def mismatch(value, shape, path=""):
    """Where the value first departs from the type, or None."""
    origin, arguments = get_origin(shape), get_args(shape)
    if shape in (object, Any):
        return None
    if origin is Annotated:
        return mismatch(value, arguments[0], path)
    if origin in (Union, UnionType):
        faults = []
        for each in arguments:
            if (fault := mismatch(value, each, path)) is None:
                return None
            faults.append(fault)
        return max(faults, key=lambda fault: (".type:" not in fault, fault.partition(":")[0].count(".")))
    if is_typeddict(shape):
        return _object_mismatch(value, shape, path) if isinstance(value, dict) else f"{path}: Input should be an object"
    if origin is Literal:
        fits = any(value == each and type(value) is type(each) for each in arguments)
    elif origin is dict:
        fits = isinstance(value, dict)
    elif isinstance(origin, type) and (issubclass(origin, Iterable) or origin.__name__ == "SequenceNotStr"):
        if fits := isinstance(value, list):
            faults = (mismatch(each, arguments[0], f"{path}.{at}") for at, each in enumerate(value))
            return next(filter(None, faults), None)
    else:
        fits = type(value) is (NoneType if shape is None else shape) or (shape is float and type(value) is int)
    return None if fits else f"{path}: Input is not valid"


def _object_mismatch(value, shape, path):
    fields, required = _fields(shape)
    for name in sorted(value, key=lambda name: name != "type"):
        where = f"{path}.{name}".lstrip(".")
        if name not in fields:
            return f"{where}: Extra inputs are not permitted"
        if fault := mismatch(value[name], fields[name], where):
            return fault
    return next((f"{path}.{name}: Field required" for name in sorted(required - value.keys())), None)
