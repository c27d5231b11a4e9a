"""A camera array as its data sheet describes it. `CameraArray.from_lenses` uses this."""

from typing import Any

from pydantic import Field, PositiveFloat, PositiveInt

from ..declaration import Declaration
from .fields import Wavelength


class Lenses(Declaration):
    """A grid of like lenses, far from the object."""

    grid: tuple[PositiveInt, PositiveInt] = Field(description="Cameras along rows and columns.")
    diameter_mm: PositiveFloat = Field(description="Diameter of each lens's aperture, in mm.")
    baseline_mm: PositiveFloat = Field(description="From one camera to the next, in mm.")
    distance_m: PositiveFloat = Field(description="From the cameras to the object, in m.")
    wavelength_nm: Wavelength = Field(description="Wavelength in nm.")
    pixel_um: PositiveFloat = Field(description="One frame pixel at the object, in µm.")
    frame_shape: tuple[PositiveInt, PositiveInt] = Field(
        description="For lenses: the rows and columns of one frame as recorded, in pixels."
    )

    def instrument_fields(self) -> dict[str, Any]:
        """The arguments of the `CameraArray` that these lenses make."""
        sine = self.diameter_mm / (1e3 * self.distance_m)
        per_pixel = sine * self.pixel_um / (1e-3 * self.wavelength_nm)
        rows, columns = (per_pixel * side for side in self.frame_shape)
        return {
            "grid": self.grid,
            "aperture_px": rows if rows == columns else (rows, columns),
            "overlap": 1 - self.baseline_mm / self.diameter_mm,
            "pixel_um": self.pixel_um,
        }
