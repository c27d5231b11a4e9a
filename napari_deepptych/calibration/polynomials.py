"""Pupil phases as polynomials, φ(y, x) = Σ c[j, k]·yʲ·xᵏ, which are cheap to move about."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ..optics.aberrations import disc_points, zernike_terms


def powers(values: Tensor, count: int) -> Tensor:
    """Add a last axis that holds 1, v, v², ..."""
    columns = [torch.ones_like(values)]
    for _ in range(count - 1):
        columns.append(columns[-1] * values)
    return torch.stack(columns, -1)


def fitted(phases: Callable[[np.ndarray, np.ndarray], np.ndarray], degree: int) -> np.ndarray:
    """The (..., degree + 1, degree + 1) coefficients nearest to `phases` over the unit disc."""
    rows, columns = disc_points()
    j, k = np.indices((degree + 1, degree + 1))
    used = j + k <= degree
    design = rows[:, None] ** j[used] * columns[:, None] ** k[used]
    values = phases(rows, columns)
    coefficients = np.zeros((*values.shape[:-1], *used.shape), np.float32)
    coefficients[..., used] = np.linalg.lstsq(design, values.T)[0].T
    return coefficients


def zernike_polynomials(count: int, degree: int) -> np.ndarray:
    """The coefficients of `count` Zernike terms from defocus on."""
    return fitted(lambda rows, columns: zernike_terms(rows, columns, count), degree)
