"""Soft-edged pupils that follow their parameters smoothly, for frames that are not periodic."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..forward.windows import Windows
from ..optics.aberrations import measured_pupil, stated_phase
from ..optics.instruments import CameraArray, Instrument, Shape
from .polynomials import fitted, powers, zernike_polynomials
from .rims import Rims

# Noll's terms 4 to 15, up to the fourth order. The degree also holds defocus at a high NA.
TERMS, DEGREE = 12, 8
# Samples kept around each pupil, which is how far it can move before its window is cut anew.
MARGIN = 2


class Factors(NamedTuple):
    """Pupils in separable form, each (frames, K, ...): small, so that autograd is cheap."""

    phase_rows: Tensor  # the phase is phase_rows @ phase_columnsᵀ
    phase_columns: Tensor
    edge_rows: Tensor  # the aperture is edge_rows + edge_columns, clipped to [0, 1]
    edge_columns: Tensor


class SoftPupils:
    """The pupils of some frames, on the spectrum of a field with a guard band.

    Each window is cut at the nearest sample, and its pupil is shifted by the rest.
    """

    def __init__(
        self,
        optics: Instrument,
        frames: np.ndarray,
        frame_shape: Shape,
        padded: Shape,
        upsample: int,
        device: torch.device,
    ) -> None:
        def tensor(values: np.ndarray) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=device)

        stretch = np.divide(padded, frame_shape)
        centres, radii = (values * stretch for values in optics.pupils(frame_shape))
        nearest = centres[frames].round().astype(int)
        offsets = [np.arange(-reach, reach + 1) for reach in np.ceil(radii).astype(int) + MARGIN]
        self.radii = radii
        self.rows, self.columns = (
            tensor((offsets[axis] - (centres[frames] - nearest)[:, [axis]]) / radii[axis])
            for axis in (0, 1)
        )
        table = measured_pupil(
            optics, frame_shape, offsets[0][:, None] / stretch[0], offsets[1] / stretch[1]
        )
        # What every pupil shares beside the polynomial; open windows, onto which pupils are put.
        self.table = torch.from_numpy(table.astype(np.complex64)).to(device)
        self.open = Windows.at(
            nearest[:, :1] + offsets[0],
            nearest[:, 1:] + offsets[1],
            torch.ones((), device=device),
            (padded[0] * upsample, padded[1] * upsample),
        )
        self.zernike = tensor(zernike_polynomials(TERMS, DEGREE))
        self.stated = tensor(fitted(lambda y, x: stated_phase(optics, y, x), DEGREE))
        self.ramps = torch.zeros(2, DEGREE + 1, DEGREE + 1, device=device)  # per pixel of shift
        self.ramps[0, 1, 0], self.ramps[1, 0, 1] = -2 * np.pi * radii / padded
        if isinstance(optics, CameraArray) and optics.shifts_px is not None:
            self.stated = self.stated + torch.tensordot(
                tensor(optics.shifts_px[frames]), self.ramps, 1
            )

    def factors(self, moves: Tensor, radius: Tensor, terms: Tensor, shifts: Tensor) -> Factors:
        """Move each pupil (in radii), scale all, add Zernike terms and shift each image."""
        rows, columns = (self.rows - moves[:, :1]) / radius, (self.columns - moves[:, 1:]) / radius
        phase = torch.tensordot(terms, self.zernike, 1) + torch.tensordot(shifts, self.ramps, 1)
        steepness = float(self.radii.mean()) / 2  # the edge is one sample wide
        return Factors(
            powers(rows, DEGREE + 1) @ (self.stated + phase),
            powers(columns, DEGREE + 1),
            (0.5 + steepness * (1 - rows.square()))[:, :, None],
            (-steepness * columns.square())[:, None],
        )

    def outside(self) -> Tensor:
        """(frames, K, K): by how many samples each one lies outside its rim."""
        return (self.rows[:, :, None].hypot(self.columns[:, None]) - 1) * float(self.radii.mean())

    def parts(self, moves: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The (frames, K, K) apertures, and what they multiply: as stated, or each one moved."""
        still = self.rows.new_zeros(len(self.rows), 2)
        one, terms = still.new_ones(()), still.new_zeros(TERMS)
        factors = self.factors(still if moves is None else moves, one, terms, still)
        aperture, carrier = multiplied_out(factors)
        return aperture, carrier.mul_(self.table).mul_(self.open.pupils)

    def windows(self, moves: Tensor | None = None, rims: Rims | None = None) -> Windows:
        """The pupils as the instrument states them; with each one moved, or with its own rim."""
        aperture, carrier = self.parts(moves)
        if rims:
            aperture = aperture.to(torch.cfloat)
            aperture.flatten(1).scatter_add_(1, rims.places(self.open), rims.changes)
        return replace(self.open, pupils=carrier.mul_(aperture))


def multiplied_out(factors: Factors) -> tuple[Tensor, Tensor]:
    """The (frames, K, K) apertures and exp(i·phase) that these factors stand for."""
    phase = factors.phase_rows @ factors.phase_columns.mT
    aperture = (factors.edge_rows + factors.edge_columns).clamp_(0, 1)
    return aperture, torch.complex(phase.cos(), phase.sin_())
