"""Gives a model MLlib's exact Python type, and keeps spark_dist's additions on the instance.

MLflow, SHAP and onnxmltools recognise a model by its exact type or its module's name, so they
refuse a subclass. A method of our model classes may therefore run with a `self` of MLlib's class:
it must name the class that it overrides, because `super()` fails there.
"""

import functools
import inspect
from abc import ABCMeta
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar

from pyspark.ml.param import Param

M = TypeVar("M")

_OWN_CLASS = "_spark_dist_class"
_STOCK_PACKAGES = ("pyspark.ml.", "xgboost.spark.")


class ModelType(ABCMeta):
    """The metaclass under which a model is still an instance of the class that it came from."""

    def __instancecheck__(cls, instance: object) -> bool:
        return super().__instancecheck__(instance) or issubclass(own_class(instance), cls)


def stock_class(cls: type) -> Any:
    """The class of pyspark.ml or xgboost.spark that this one is or extends."""
    ours = next((base for base in cls.__mro__ if _is_ours(base)), None)
    candidates = ours.__bases__ if ours else cls.__mro__
    return next(base for base in candidates if base.__module__.startswith(_STOCK_PACKAGES))


def own_class(model: object) -> type:
    """The class that a model had before `with_stock_type`."""
    return getattr(model, "__dict__", {}).get(_OWN_CLASS, type(model))


def with_stock_type(model: M) -> M:
    """Changes the model in place. One of a user's own subclass stays as it is."""
    cls: type = type(model)
    if not _is_ours(cls):
        return model
    model.__class__ = stock_class(cls)
    vars(model)[_OWN_CLASS] = cls
    return _with_additions(model)


def is_addition(model: object, member: object) -> bool:
    """Whether this attribute of the model is a method that `with_stock_type` gave it."""
    if not isinstance(member, MethodType) or member.__self__ is not model:
        return False
    return any(member.__func__ is one for one in _additions(own_class(model)).values())


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("spark_dist.")


def _with_additions(model: M) -> M:
    for name, member in _additions(own_class(model)).items():
        bound = MethodType(member, model) if inspect.isfunction(member) else member
        vars(model).setdefault(name, bound)
    return model


@functools.cache
def _additions(cls: type) -> dict[str, object]:
    """The methods and constants that spark_dist's classes give this one."""
    names = {name for base in cls.__mro__ if _is_ours(base) for name in vars(base)}
    # A plain copy would keep methods that are bound to the original.
    additions: dict[str, object] = {"__reduce_ex__": _reduce}
    for name in names - {"_abc_impl"}:
        member = inspect.getattr_static(cls, name)
        if name.startswith("__") or isinstance(member, Param | property | classmethod):
            continue
        is_method = inspect.isfunction(member)
        additions[name] = _overridable(name, member, stock_class(cls)) if is_method else member
    return additions


def _overridable(name: str, method: Callable[..., object], stock: type) -> Callable[..., object]:
    """A method that gives way if the user assigns a `__class__` that overrides it."""

    @functools.wraps(method)
    def call(self: object, *args: object, **kwargs: object) -> object:
        of_class = getattr(type(self), name, method)
        chosen = method if of_class is getattr(stock, name, method) else of_class
        return chosen(self, *args, **kwargs)

    return call


def _reduce(model: object, protocol: int) -> tuple[object, ...]:
    state = {name: value for name, value in vars(model).items() if not is_addition(model, value)}
    return _restored, (type(model), state)


def _restored(cls: type[M], state: dict[str, object]) -> M:
    model = object.__new__(cls)
    vars(model).update(state)
    return _with_additions(model)
