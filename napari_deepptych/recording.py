"""How frames were recorded, as it is typed into flags and forms."""

from pydantic import Field, PositiveFloat

from .acquisition import Bayer, Kind, Specimen
from .declaration import Declaration


class Recording(Declaration):
    """The fields of an `Acquisition` that can be typed."""

    kind: Kind = Field(
        default="intensity",
        title="frames hold",
        description="A camera records intensities. Some files hold their square roots.",
    )
    specimen: Specimen = Field(
        default="complex",
        description="complex absorbs and delays light; amplitude only absorbs; phase is clear.",
    )
    dark: float | None = Field(
        default=None, title="dark level", description="What no light gives, in the frames' units."
    )
    exposure: tuple[PositiveFloat, ...] | None = Field(
        default=None, description="Each frame's exposure, in any one unit."
    )
    bayer: Bayer | None = Field(
        default=None, description="For raw colour frames: the top left 2 × 2 filters."
    )
