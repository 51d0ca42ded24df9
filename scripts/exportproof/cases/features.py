"""The types that the `datasets` library records for columns, which hold the names of classes."""

from collections.abc import Mapping
from typing import Any

UNLABELLED = -1


def class_columns(features: Mapping[str, Any]) -> list[str]:
    """The columns that hold one class a row."""
    return [name for name, feature in features.items() if _type(feature) == "ClassLabel"]


def with_class_names(value: Any, feature: Any) -> Any:
    """The value with each class's name in place of its number, in lists and objects too."""
    if isinstance(feature, list) and feature:  # how older versions write a list
        return with_class_names(value, feature[0])
    if _type(feature) in ("Sequence", "List", "LargeList"):
        return with_class_names(value, feature.get("feature"))
    if isinstance(value, list):
        return [with_class_names(item, feature) for item in value]
    if isinstance(value, dict) and isinstance(feature, dict):
        return {key: with_class_names(item, feature.get(key)) for key, item in value.items()}
    if isinstance(value, int) and _type(feature) == "ClassLabel":
        names = feature.get("names") or ()
        return names[value] if 0 <= value < len(names) else None if value == UNLABELLED else value
    return value


def _type(feature: Any) -> Any:
    return feature.get("_type") if isinstance(feature, dict) else None
