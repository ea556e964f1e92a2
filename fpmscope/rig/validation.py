"""Validate the arguments of public functions and models, and describe what is invalid."""

import difflib
import inspect
import os
import reprlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache, partial, wraps
from numbers import Integral, Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from fpmscope.errors import ArgumentError, RigError

MAX_PROBLEMS_SHOWN = 8

FiniteFloat = Annotated[float, Field(allow_inf_nan=False)]
PositiveFloat = Annotated[FiniteFloat, Field(gt=0)]

# NumPy scalars and path-like objects are as valid as the built-in types.
_ACCEPTED_TYPES: dict[type, type] = {int: Integral, float: Real, Path: os.PathLike}
_SEQUENCE_TYPES = (tuple, list, Sequence, Collection, Iterable)
_get_type_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def validate_arguments[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Raise ArgumentError if a call does not match the function's signature and annotations.

    Arguments are passed on unchanged, and exceptions from the function's body are not caught.
    """
    name = function.__qualname__.removesuffix(".__init__")

    @cache  # on the first call, when forward references can be resolved
    def inspect_function() -> tuple[inspect.Signature, dict[str, Any]]:
        return inspect.signature(function), get_type_hints(function, include_extras=True)

    @wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> R:
        signature, annotations = inspect_function()
        try:
            arguments = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            names = ", ".join(key for key in signature.parameters if key not in ("self", "cls"))
            raise ArgumentError(f"{name}(): {error}. Parameters: {names or 'none'}.") from None
        for key, value in arguments.items():
            if problem := _find_problem(value, annotations.get(key, Any)):
                message = f"{name}(): {key} = {reprlib.repr(value)}: {problem}."
                raise ArgumentError(message, parameter=key)
        return function(*args, **kwargs)

    return call_function


def _find_problem(value: object, annotation: Any) -> str | None:
    if not _has_type(value, annotation):
        return f"should be {_describe_type(annotation)}"
    if get_origin(annotation) is Annotated:
        try:
            _get_type_adapter(annotation).validate_python(value)
        except ValidationError as error:
            return _get_message(error.errors()[0])
    return None


def _has_type(value: Any, annotation: Any) -> bool:
    """Arrays and protocols always match: the function validates those itself."""
    origin, parameters = get_origin(annotation) or annotation, get_args(annotation)
    if origin in (Union, UnionType):
        return any(_has_type(value, member) for member in parameters)
    if origin is Annotated:
        return _has_type(value, parameters[0])
    if origin is Literal:
        return any(isinstance(value, type(option)) and value == option for option in parameters)
    if origin in _SEQUENCE_TYPES:
        if isinstance(value, str | bytes) or not isinstance(value, Iterable):
            return False
        if not isinstance(value, Collection):
            return True  # an iterator must not be consumed
        if origin is tuple and ... not in parameters:
            return len(value) == len(parameters) and all(map(_has_type, value, parameters))
        return all(_has_type(item, parameters[0]) for item in value)
    if origin is bool:
        return isinstance(value, Integral) or type(value).__name__ == "bool"  # or numpy.bool
    if not isinstance(origin, type) or origin is Any or getattr(origin, "_is_protocol", False):
        return True
    return origin.__module__ == "numpy" or isinstance(value, _ACCEPTED_TYPES.get(origin, origin))


def _describe_type(annotation: Any) -> str:
    origin, parameters = get_origin(annotation) or annotation, get_args(annotation)
    if origin in (Union, UnionType):
        return " or ".join(map(_describe_type, parameters))
    if origin is Literal:
        return " or ".join(map(repr, parameters))
    if origin is Annotated:
        return _describe_type(parameters[0])
    if origin is tuple and ... not in parameters:
        return f"({', '.join(map(_describe_type, parameters))})"
    if origin in _SEQUENCE_TYPES:
        return f"a sequence of ({_describe_type(parameters[0])})"
    return "None" if origin is NoneType else getattr(origin, "__name__", str(origin))


def create_rig_error(error: ValidationError, model: type[BaseModel], source: str) -> RigError:
    """One line for each invalid key of `model`, under a line that names the `source`."""
    details = error.errors()[:MAX_PROBLEMS_SHOWN]
    keys = [".".join(p for p in d["loc"] if isinstance(p, str) and p != "[key]") for d in details]
    problems = map(partial(_describe_problem, model), keys, details)
    return RigError("\n  ".join([f"{source} cannot be used:", *problems]), keys=keys)


def _get_message(detail: ErrorDetails) -> str:
    return detail["msg"].removeprefix("Value error, ").removeprefix("Input ")


def _describe_problem(model: type[BaseModel], key: str, detail: ErrorDetails) -> str:
    if detail["type"] == "extra_forbidden":
        suggestion = _find_similar_key(key, model)
        return f"{key} is not a known key." + (f" Did you mean {suggestion}?" if suggestion else "")
    message = _get_message(detail)
    if detail["type"] == "model_type":
        message = f"should be a table, headed [{key}], or a {detail['ctx']['class_name']} object"
    if isinstance(detail["input"], str | int | float):
        return f"{key} = {detail['input']!r:.60}: {message}."
    return f"{key}: {message}." if key else f"{message}."


def _find_similar_key(key: str, model: type[BaseModel]) -> str | None:
    """The nearest known key, also in another table or without its unit suffix."""
    table, _, name = key.lower().rpartition(".")

    def score_key(known: str) -> float:
        known_table, _, known_name = known.rpartition(".")
        spelling = max(
            difflib.SequenceMatcher(None, name, form).ratio()
            for form in (known_name, known_name.rpartition("_")[0])
        )
        return spelling + 0.15 * (known_table == table) if spelling >= 0.6 else 0.0

    best = max(_iter_keys(model), key=score_key)
    return best if score_key(best) else None


def _iter_keys(annotation: Any, prefix: str = "") -> Iterator[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield prefix + name
            yield from _iter_keys(field.annotation, f"{prefix}{name}.")
    for inner in get_args(annotation):
        yield from _iter_keys(inner, prefix)
