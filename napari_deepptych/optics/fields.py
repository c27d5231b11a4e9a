"""Field types of instruments: arrays that validate themselves and save as plain lists."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator, ValidationInfo


def _table(*columns: int) -> PlainValidator:
    def validate(value: Any, info: ValidationInfo) -> np.ndarray:
        table = _finite(value, float, info)
        if table.ndim != 2 or table.shape[1] not in columns or not table.size:
            shapes = " or ".join(f"(frames, {count})" for count in columns)
            raise ValueError(f"{info.field_name} has shape {table.shape}. Give {shapes}.")
        return table

    return PlainValidator(validate)


def _complex_image(value: Any, info: ValidationInfo) -> np.ndarray:
    if isinstance(value, dict) and set(value) == {"real", "imag"}:
        value = np.asarray(value["real"]) + 1j * np.asarray(value["imag"])
    image = _finite(value, complex, info)
    if image.ndim != 2 or not image.any():
        raise ValueError(f"{info.field_name} must be a complex image that is not all zero.")
    return image


def _finite(value: Any, dtype: type, info: ValidationInfo) -> np.ndarray:
    try:
        array: np.ndarray = np.array(value, dtype=dtype)
    except TypeError, ValueError:
        raise ValueError(f"{info.field_name} must be numbers, in rows of equal length.") from None
    if not np.isfinite(array).all():
        raise ValueError(f"{info.field_name} holds NaN or infinite values. Remove those rows.")
    array.flags.writeable = False
    return array


def _parts(image: np.ndarray) -> dict[str, Any]:
    return {"real": image.real.tolist(), "imag": image.imag.tolist()}


_as_list = PlainSerializer(lambda table: table.tolist())
Pairs = Annotated[np.ndarray, _table(2), _as_list]
Triples = Annotated[np.ndarray, _table(3), _as_list]
Points = Annotated[np.ndarray, _table(2, 3), _as_list]
ComplexImage = Annotated[np.ndarray, PlainValidator(_complex_image), PlainSerializer(_parts)]
Wavelength = Annotated[float, Field(ge=100, le=20_000)]
