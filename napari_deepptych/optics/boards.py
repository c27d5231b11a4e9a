"""LED boards as their data sheets describe them. `LedArray.from_grid` and its kin use these."""

from typing import Any, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from ..declaration import Declaration
from ..errors import InputError
from .fields import Points, Wavelength
from .orders import Order, Start, Turn, grid_steps, ring_positions

GLASS_INDEX = 1.52


def sines_of(
    positions_mm: np.ndarray, slide_mm: float = 0, index: float = GLASS_INDEX
) -> np.ndarray:
    """Turn (row, column, distance) into sines, for light that crosses a slide on its way.

    A ray of sine s in air reaches ``distance·s/√(1 − s²) + slide·s/√(index² − s²)`` sideways.
    """
    sideways, distance = positions_mm[:, :2], positions_mm[:, 2]
    reach = np.hypot(*sideways.T)
    slant = np.hypot(reach, distance)
    for _ in range(8):  # a slide is thin beside the distance, so this settles at once
        squared = (reach / slant) ** 2
        slant = np.hypot(reach, distance + slide_mm * np.sqrt((1 - squared) / (index**2 - squared)))
    return np.asarray(sideways / slant[:, None])


class Board(Declaration):
    """The microscope, and how any board is mounted in it: swapped, flipped, turned, then moved."""

    wavelength_nm: Wavelength | tuple[Wavelength, ...] = Field(
        description="Wavelength in nm, or one for each channel."
    )
    na: float = Field(gt=0, le=1.7, description="Numerical aperture of the objective.")
    pixel_um: PositiveFloat | None = Field(
        default=None, description="One frame pixel at the specimen, in µm."
    )
    camera_pixel_um: PositiveFloat | None = Field(
        default=None, description="One pixel on the sensor in µm, in place of pixel_um."
    )
    magnification: PositiveFloat | None = Field(
        default=None, description="From specimen to sensor; goes with camera_pixel_um."
    )
    distance_mm: PositiveFloat | None = Field(
        default=None, description="From the board to the slide, in mm."
    )
    offset_mm: tuple[float, float] = Field(
        default=(0, 0),
        description="The board's middle from the axis, along rows and columns, in mm.",
    )
    rotation_deg: float = Field(
        default=0, description="How far the board is turned, clockwise as the image shows it."
    )
    flip_rows: bool = Field(default=False, description="Mirror the board top to bottom.")
    flip_columns: bool = Field(default=False, description="Mirror the board left to right.")
    swap_axes: bool = Field(default=False, description="Exchange the board's rows and columns.")
    slide_mm: float = Field(default=0, ge=0, description="Glass between LEDs and specimen, in mm.")
    slide_index: float = Field(default=GLASS_INDEX, gt=1, description="Its refractive index.")
    defocus_um: float = Field(default=0, description="A known distance from focus, in µm.")

    @model_validator(mode="after")
    def _one_pixel_size(self) -> Self:
        camera = [value is not None for value in (self.camera_pixel_um, self.magnification)]
        if any(camera) if self.pixel_um else not all(camera):
            raise ValueError(
                "Give either pixel_um, or camera_pixel_um and magnification, not both."
            )
        return self

    def layout_mm(self) -> np.ndarray:
        """Each LED on the board as it is lit: (row, column), and its distance if that varies."""
        raise NotImplementedError

    def instrument_fields(self) -> dict[str, Any]:
        """The arguments of the `LedArray` that this board makes."""
        layout = self.layout_mm()
        if (layout.shape[1] == 3) == (self.distance_mm is not None):
            raise InputError(
                "Give the board's distance once: as distance_mm, or as a third column of positions."
            )
        distance = layout[:, 2] if self.distance_mm is None else self.distance_mm
        if np.min(distance) <= 0:
            raise InputError("Every LED's distance from the slide must be positive.")
        row, column = layout.T[[1, 0] if self.swap_axes else [0, 1]]
        points = (-column if self.flip_columns else column) + 1j * (-row if self.flip_rows else row)
        points = points * np.exp(1j * np.radians(self.rotation_deg)) + complex(
            *self.offset_mm[::-1]
        )
        positions = np.stack(np.broadcast_arrays(points.imag, points.real, distance), axis=1)
        shared = {"wavelength_nm", "na", "slide_mm", "slide_index", "defocus_um"}
        return self.model_dump(include=shared) | {
            "illumination_na": sines_of(positions, self.slide_mm, self.slide_index),
            "positions_mm": positions,
            "pixel_um": self.pixel_um or (self.camera_pixel_um or 0) / (self.magnification or 1),
        }


class GridBoard(Board):
    """LEDs in rows and columns."""

    grid: tuple[PositiveInt, PositiveInt] = Field(description="LEDs along rows and along columns.")
    pitch_mm: PositiveFloat = Field(description="From one LED to the next, in mm.")
    order: Order = Field(
        default="rows", description="Line by line, to and fro, or outward from the middle."
    )
    start: Start = Field(default="right", description="The direction of the first step.")
    turn: Turn = Field(default="clockwise", description="The way the path bends first.")
    radius_mm: PositiveFloat | None = Field(
        default=None, description="Only LEDs this near the board's middle are lit, in mm."
    )

    def layout_mm(self) -> np.ndarray:
        layout = self.pitch_mm * grid_steps(self.grid, self.order, self.start, self.turn)
        lit = np.hypot(*layout.T) <= (self.radius_mm or np.inf) * (1 + 1e-9)
        if not lit.any():
            raise InputError(f"No LED lies within radius_mm={self.radius_mm}. Widen it.")
        return np.asarray(layout[lit])


class RingBoard(Board):
    """LEDs spread evenly over concentric rings."""

    counts: tuple[PositiveInt, ...] = Field(min_length=1, description="LEDs in each ring.")
    radii_mm: tuple[NonNegativeFloat, ...] = Field(description="Each ring's radius, in mm.")
    start: Start = Field(default="right", description="The side on which each ring begins.")
    turn: Turn = Field(default="clockwise", description="The way round each ring.")

    @model_validator(mode="after")
    def _a_radius_for_each_ring(self) -> Self:
        if len(self.counts) != len(self.radii_mm):
            raise ValueError("counts and radii_mm need one value for each ring.")
        return self

    def layout_mm(self) -> np.ndarray:
        return ring_positions(self.counts, self.radii_mm, self.start, self.turn)


class TableBoard(Board):
    """LEDs wherever a table puts them."""

    positions_mm: Points = Field(
        description="Each LED along rows and columns in mm; for a dome, also its distance."
    )

    def layout_mm(self) -> np.ndarray:
        return self.positions_mm
