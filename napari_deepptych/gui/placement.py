"""Where a stack's layer lies in the viewer, so that its result can lie over it."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..acquisition import Acquisition
from ..optics.instruments import Instrument


@dataclass(frozen=True)
class Placement:
    """A layer's name, and where its last two axes lie in the viewer."""

    name: str
    scale: tuple[float, ...] = (1, 1)
    options: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, layer: Any) -> Placement:
        """Copy the layer's transforms."""
        options = {
            "translate": tuple(layer.translate[-2:]),
            "rotate": np.array(layer.rotate)[-2:, -2:],
            "shear": np.array(layer.shear)[-1:],
            "affine": np.array(layer.affine.affine_matrix)[-3:, -3:],
            "units": tuple(map(str, layer.units[-2:])),
        }
        return cls(layer.name, tuple(layer.scale[-2:]), options)

    @classmethod
    def physical(cls, name: str, pixel_um: float | None) -> Placement:
        """Lie at the origin, in µm if the pixel's size is known."""
        return cls(name, (pixel_um,) * 2, {"units": ("um", "um")}) if pixel_um else cls(name)

    def keywords(self, suffix: str, upsample: float = 1) -> dict[str, Any]:
        """Place an image with finer pixels, its pixel (0, 0) centred on the layer's."""
        scale = tuple(step / upsample for step in self.scale)
        return {"name": f"{self.name} {suffix}", "scale": scale, **self.options}

    def stacked(self, axes: int) -> Placement:
        """The same place for a stack with this many axes in front of its images."""
        shears = (axes + 2) * (axes + 1) // 2
        fronts = {
            "translate": (0,) * axes,
            "units": ("pixel",) * axes,
            "shear": (0,) * (shears - 1),
        }
        longer = {
            key: (*front, *self.options[key])
            for key, front in fronts.items()
            if key in self.options
        }
        return Placement(self.name, (1,) * axes + self.scale, self.options | longer)


@dataclass(frozen=True, eq=False)
class LayerAcquisition(Acquisition):
    """An acquisition that knows where its result belongs."""

    placement: Placement = Placement("stack")

    def crop(self, rows: slice, columns: slice) -> LayerAcquisition:
        """Return one window, whose result will lie over that part of the layer."""
        from napari.utils.transforms import Affine

        whole, (height, width) = self.placement, self.frame_shape
        moves = {k: v for k, v in whole.options.items() if k in ("translate", "rotate", "shear")}
        corner = rows.indices(height)[0], columns.indices(width)[0]
        options = whole.options | {"translate": tuple(Affine(whole.scale, **moves)(corner))}
        placement = Placement(f"{whole.name} region", whole.scale, options)
        return LayerAcquisition(**vars(super().crop(rows, columns)), placement=placement)


def placement_of(
    acquisition: Acquisition | None, optics: Instrument, name: str | None
) -> Placement:
    """Where a result of this acquisition belongs, under another name if one is given."""
    if isinstance(acquisition, LayerAcquisition):
        return replace(acquisition.placement, name=name or acquisition.placement.name)
    return Placement.physical(name or "result", optics.pixel_um)
