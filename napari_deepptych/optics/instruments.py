"""Instruments: two ways of saying where the pupils lie on the object's spectrum."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from ..declaration import Declaration
from .boards import GLASS_INDEX, GridBoard, RingBoard, TableBoard, sines_of
from .fields import ComplexImage, Pairs, Triples, Wavelength
from .lenses import Lenses

Shape = tuple[int, int]
# The poster's pupil is 15 samples of a 56-sample spectrum.
POSTER_APERTURE_SHARE = 15 / 56


class Pupils(NamedTuple):
    """Where the pupils are, in spectrum samples from its centre, as (row, column)."""

    centres: np.ndarray  # (frames, 2)
    radii: np.ndarray  # (2,)

    @property
    def distances(self) -> np.ndarray:
        """Each pupil's distance from the centre in radii: below 1 is bright field."""
        return np.asarray(np.hypot(*(self.centres / self.radii).T))

    @property
    def spacings(self) -> np.ndarray:
        """Each pupil's distance from its nearest neighbour, in radii."""
        scaled = self.centres / self.radii
        gaps = np.linalg.norm(scaled[:, None] - scaled, axis=-1)
        np.fill_diagonal(gaps, np.inf)
        return np.asarray(gaps.min(1))

    @property
    def overlap(self) -> float:
        """One minus the typical distance between neighbouring pupils, in diameters."""
        return max(0.0, 1 - float(np.median(self.spacings)) / 2)

    def upsample(self, frame_shape: Shape) -> int:
        """The fewest object pixels per frame pixel that hold the synthetic aperture."""
        reach = np.abs(self.centres).max(0) + self.radii - 1  # the rim's last sample may go
        return max(1, int(np.ceil((2 * reach / frame_shape).max() - 1e-9)))


class Optics(Declaration):
    """What every instrument can tell the forward model."""

    zernike_rad: tuple[float, ...] = Field(
        default=(), description="Pupil aberration: RMS phase of Noll's terms from 4 (defocus) on."
    )
    pupil: ComplexImage | None = Field(
        default=None,
        description="A measured pupil, centred like fftshift(fft2(frame)) and spanning the same.",
    )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Optics) and self.model_dump() == other.model_dump()

    def changed(self) -> dict[str, Any]:
        # pydantic's exclude_defaults compares with ==, which arrays answer element by element.
        plain, fields = self.model_dump(mode="json"), type(self).model_fields
        return {name: v for name, v in plain.items() if v not in (fields[name].default, [])}

    def __len__(self) -> int:
        return len(self.pupils((1, 1)).centres)

    @property
    def aberrated(self) -> bool:
        """Whether any pupil is stated to be more than a clear disc."""
        stated = (
            getattr(self, name, None)
            for name in ("zernike_rad", "defocus_um", "pupil", "shifts_px")
        )
        return any(np.any(value) for value in stated if value is not None)

    def pupils(self, frame_shape: Shape) -> Pupils:
        """Place the pupils for frames of this shape."""
        raise NotImplementedError

    def of_frames(self, frames: Sequence[int]) -> Self:
        """The instrument that records only these frames, counted from 0, in this order."""
        raise NotImplementedError

    def describe(self) -> str:
        """Name the instrument as an error message would."""
        raise NotImplementedError

    def channel(self, index: int) -> Self:
        """The instrument as one colour channel sees it."""
        return self


class CameraArray(Optics):
    """Cameras that each see one disc of the object's spectrum.

    Give `grid` and `overlap`, or `centres_px`. Camera (i, j) of an n × m grid is frame
    ``i * m + j``.
    """

    grid: tuple[PositiveInt, PositiveInt] | None = Field(
        default=None, description="Cameras along rows and along columns."
    )
    aperture_px: PositiveFloat | tuple[PositiveFloat, PositiveFloat] = Field(
        description="Pupil diameter in spectrum samples, or one along rows and one along columns."
    )
    overlap: float = Field(
        default=0.65, lt=1, description="One minus the cameras' spacing over their diameter."
    )
    centres_px: Pairs | None = Field(
        default=None, description="Each pupil's centre in spectrum samples, in place of a grid."
    )
    shifts_px: Pairs | None = Field(
        default=None, description="How far each camera's image is displaced, in frame pixels."
    )
    pixel_um: PositiveFloat | None = Field(
        default=None, description="One frame pixel at the specimen, in µm."
    )

    @model_validator(mode="after")
    def _one_layout(self) -> Self:
        if (self.grid is None) == (self.centres_px is None):
            raise ValueError("A camera array needs either grid or centres_px, and not both.")
        if self.shifts_px is not None and len(self.shifts_px) != len(self):
            raise ValueError(f"shifts_px needs one row for each of the {len(self)} cameras.")
        return self

    @classmethod
    def from_lenses(cls, **lenses: Any) -> Self:
        """Build the array from its lenses; `Lenses` declares the arguments."""
        return cls(**Lenses(**lenses).instrument_fields())

    def pupils(self, frame_shape: Shape) -> Pupils:
        diameters = np.broadcast_to(np.asarray(self.aperture_px, float), 2)
        if self.centres_px is not None:
            return Pupils(self.centres_px, diameters / 2)
        assert self.grid is not None
        steps = np.indices(self.grid).reshape(2, -1).T - (np.array(self.grid) - 1) / 2
        return Pupils(steps * (diameters * (1 - self.overlap)), diameters / 2)

    def of_frames(self, frames: Sequence[int]) -> Self:
        shifts = None if self.shifts_px is None else self.shifts_px[list(frames)]
        centres = self.pupils((1, 1)).centres[list(frames)]
        return self.replace(grid=None, centres_px=centres, shifts_px=shifts)

    def describe(self) -> str:
        return f"the {self.grid[0]} × {self.grid[1]} grid" if self.grid else "the list of cameras"


class LedArray(Optics):
    """A microscope whose LEDs each move the object's spectrum across the objective's pupil."""

    illumination_na: Pairs = Field(
        description="Sines of each LED's angle, along rows and along columns."
    )
    wavelength_nm: Wavelength | tuple[Wavelength, ...] = Field(
        description="Wavelength in nm, or one for each channel."
    )
    na: float = Field(gt=0, le=1.7, description="Numerical aperture of the objective.")
    pixel_um: PositiveFloat = Field(description="One frame pixel at the specimen, in µm.")
    defocus_um: float = Field(default=0, description="A known distance from focus, in µm.")
    positions_mm: Triples | None = Field(
        default=None,
        description="Each LED's row, column and distance, seen from the field's centre.",
    )
    slide_mm: float = Field(default=0, ge=0, description="Glass between LEDs and specimen, in mm.")
    slide_index: float = Field(default=GLASS_INDEX, ge=1, description="Its refractive index.")

    @model_validator(mode="after")
    def _sines(self) -> Self:
        if np.abs(self.illumination_na).max() > 1.7:
            raise ValueError("illumination_na holds sines, not positions or degrees. Convert them.")
        if self.positions_mm is not None and len(self.positions_mm) != len(self.illumination_na):
            raise ValueError("positions_mm and illumination_na need one row for each LED.")
        return self

    @classmethod
    def from_grid(cls, **board: Any) -> Self:
        """Build the microscope from a rectangular board; `GridBoard` declares the arguments.

        >>> len(LedArray.from_grid(grid=(15, 15), pitch_mm=4, distance_mm=70, order="spiral",
        ...                        wavelength_nm=532, na=0.1, pixel_um=1.625))
        225
        """
        return cls(**GridBoard(**board).instrument_fields())

    @classmethod
    def from_rings(cls, **board: Any) -> Self:
        """Build the microscope from concentric rings; `RingBoard` declares the arguments."""
        return cls(**RingBoard(**board).instrument_fields())

    @classmethod
    def from_positions(cls, positions_mm: Any, **board: Any) -> Self:
        """Build the microscope from a table, domes included; see `TableBoard` for arguments."""
        return cls(**TableBoard(positions_mm=positions_mm, **board).instrument_fields())

    def seen_from(self, offset_um: tuple[float, float]) -> Self:
        """The instrument at a point this far from the field's centre, such as a tile's.

        Calibrated angles keep their correction. Without positions, the angles stay as they are.
        """
        if self.positions_mm is None:
            return self
        moved = self.positions_mm - 1e-3 * np.array([*offset_um, 0])
        there, here = (
            sines_of(points, self.slide_mm, self.slide_index)
            for points in (moved, self.positions_mm)
        )
        return self.replace(illumination_na=self.illumination_na + there - here, positions_mm=moved)

    def pupils(self, frame_shape: Shape) -> Pupils:
        per_sine = np.array(frame_shape) * self.pixel_um / (1e-3 * np.min(self.wavelength_nm))
        return Pupils(self.illumination_na * per_sine, self.na * per_sine)

    def of_frames(self, frames: Sequence[int]) -> Self:
        positions = None if self.positions_mm is None else self.positions_mm[list(frames)]
        sines = self.illumination_na[list(frames)]
        return self.replace(illumination_na=sines, positions_mm=positions)

    def describe(self) -> str:
        return "the list of LEDs"

    def channel(self, index: int) -> Self:
        if isinstance(self.wavelength_nm, tuple):
            return self.replace(wavelength_nm=self.wavelength_nm[index])
        return self


Instrument = CameraArray | LedArray
