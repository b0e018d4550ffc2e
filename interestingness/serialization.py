"""Converts dataclasses to and from JSON values, under keys that do not depend on Python names.

Results store these keys, and the journal hashes them in their order. To rename a field, change only
the part after its `=`.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import cattrs
from cattrs.gen import make_dict_structure_fn, override

_attributes_by_class: dict[type, dict[str, str]] = {}
_converter = cattrs.Converter()


def serializable[T: type](keys: str, unstored: str = "") -> Callable[[T], T]:
    """Declares the keys of a dataclass. `keys` lists `key=field`, or `key` if the two are equal.

    Raises `TypeError` unless each field has a key or is listed in `unstored`.
    """
    pairs = (entry.partition("=") for entry in keys.split())
    attributes = {key: name or key for key, _, name in pairs}

    def register(cls: T) -> T:
        names = {field.name for field in dataclasses.fields(cls)} - set(unstored.split())
        if mismatched := names.symmetric_difference(attributes.values()):
            raise TypeError(f"the keys and the fields of {cls.__name__} differ in {mismatched}")
        _attributes_by_class[cls] = attributes
        return cls

    return register


def get_stored_fields(instance: object) -> dict[str, Any]:
    """Returns the values of a serializable dataclass by their keys."""
    attributes = _attributes_by_class[type(instance)]
    return {key: getattr(instance, name) for key, name in attributes.items()}


def serialize(value: object) -> Any:
    return _converter.unstructure(value)


def deserialize[T](data: object, cls: type[T]) -> T:
    return _converter.structure(data, cls)


def _create_structure_hook(cls: type) -> Callable[..., Any]:
    overrides: dict[str, Any] = {
        field.name: override(omit=True) for field in dataclasses.fields(cls)
    }
    overrides |= {name: override(rename=key) for key, name in _attributes_by_class[cls].items()}
    return make_dict_structure_fn(cls, _converter, **overrides)


_converter.register_structure_hook_factory(dataclasses.is_dataclass, _create_structure_hook)
# A field may hold a subclass of its declared type, so each value is converted by its own type.
_converter.register_unstructure_hook_func(
    dataclasses.is_dataclass, lambda instance: serialize(get_stored_fields(instance))
)
_converter.register_unstructure_hook(tuple, lambda items: list(map(serialize, items)))
