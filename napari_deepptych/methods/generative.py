"""How a generator's images become a specimen's field."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..forward.descent import Unknowns
from ..priors.prior import ClassPrior
from .problem import Problem

# One unit of an unknown changes the gain by this share, and the phase range by this many
# radians: about what one unit of a latent does to an image.
GAIN_UNIT, RANGE_UNIT = 0.02, 0.05
# Tried at the start; the fit goes on from the best.
PHASE_RANGES_RAD = (0.5, -0.5, 1.5, -1.5, 3.0, -3.0)
PEDESTALS = (0.0, 0.5, 3.0)
SCREENED_AT_ONCE = 4  # more would leave a CPU's cache
LUMINANCE = (0.2125, 0.7154, 0.0721)  # Rec. 709, as in scikit-image's rgb2gray


class Generative:
    """Latents → planes → fields, for one problem.

    Planes are (batch, parts, channels, rows, columns) images as the generator gives them. A
    complex specimen under a prior of real images has two parts, amplitude and phase; every
    other has one. The unknowns are `latent`, `gain`, and as needed `range` and `pedestal`.
    """

    def __init__(self, problem: Problem) -> None:
        assert isinstance(problem.prior, ClassPrior)
        self.problem, self.prior = problem, problem.prior
        self.is_complex = self.prior.shape[0] == 2
        self.parts = 2 if problem.specimen == "complex" and not self.is_complex else 1
        self.has_phase = problem.specimen != "amplitude" and not self.is_complex
        # A colour prior serves a grey stack through its luminance.
        self.mixing = None
        if self.prior.shape[0] == 3 and len(problem.models) == 1:
            self.mixing = self.prior.starts.new_tensor(LUMINANCE)[:, None, None]
        rows, columns = (
            range(n)[part]
            for n, part in zip(problem.models[0].shape, problem.interior, strict=True)
        )
        height, width = problem.models[0].shape
        self.margins = (columns.start, width - columns.stop, rows.start, height - rows.stop)

    def planes(self, latent: Tensor) -> Tensor:
        """Generate from (batch, parts, n) latents."""
        images: Tensor = self.prior.generator(latent.flatten(0, 1))
        return images.unflatten(0, latent.shape[:2])

    def fields(self, planes: Tensor, unknowns: Unknowns) -> Tensor:
        """Compose (batch, channels, rows, columns) fields."""
        if self.mixing is not None:
            planes = (planes * self.mixing).sum(2, keepdim=True)
        gain = (GAIN_UNIT * unknowns["gain"]).exp()
        if self.is_complex:
            fields = gain * torch.complex(*(2 * planes.squeeze(1) - 1).split(1, dim=1))
        elif not self.has_phase:
            fields = gain * planes.squeeze(1)
        else:
            phase = RANGE_UNIT * unknowns["range"] * planes[:, -1]
            if self.parts == 2:
                gain = gain * (planes[:, 0] + GAIN_UNIT * unknowns["pedestal"])
            fields = torch.complex(gain * phase.cos(), gain * phase.sin())
        return pad(fields, self.margins, "replicate") if any(self.margins) else fields

    def spread(self, planes: Tensor) -> Tensor:
        """How far real images tend to deviate from these planes, at each pixel."""
        return self.prior.deviation.spread(planes.flatten(0, 1)).unflatten(0, planes.shape[:2])

    def screen(self, count: int) -> Iterator[Unknowns]:
        """Try the prior's typical latents on the data, yielding the best `count` so far."""
        starts = self.prior.starts[:, None]
        planes = self.planes(starts).expand(-1, self.parts, -1, -1, -1)
        latent, zeros = starts.expand(-1, self.parts, -1), starts.new_zeros(len(starts), 1, 1, 1)
        trial = {"latent": latent, "gain": zeros} | ({"range": zeros} if self.has_phase else {})
        best: Unknowns = {}
        if self.parts == 2:  # the amplitude first, with a flat phase
            for pedestal in PEDESTALS:
                best = self._ranked(
                    planes, trial | {"pedestal": zeros + pedestal / GAIN_UNIT}, best
                )
                yield _first(best, count)
            leader = {
                name: x.expand(len(starts), *x.shape[1:]) for name, x in _first(best, 1).items()
            }
            latent = torch.cat([leader["latent"][:, :1], starts], 1)
            trial |= {"latent": latent, "pedestal": leader["pedestal"]}
            planes, best = self.planes(latent), {}
        for span in PHASE_RANGES_RAD if self.has_phase else [0.0]:
            trial |= {"range": zeros + span / RANGE_UNIT} if self.has_phase else {}
            best = self._ranked(planes, trial, best)
            yield _first(best, count)

    def _ranked(self, planes: Tensor, trial: Unknowns, earlier: Unknowns) -> Unknowns:
        """Give each trial its best gain, and sort them in among the earlier ones.

        Ranked values are (trials, members, ...).
        """
        problem, members = self.problem, len(self.problem.each)
        batches = self.fields(planes, trial).split(1 if problem.members else SCREENED_AT_ONCE)
        sums = torch.cat([problem.moments(one).sum(2) for one in batches], 1)
        predicted, shared, _ = sums.view(3, -1, members)
        gain = (shared / predicted.clamp(min=1e-12)).clamp(min=1e-6)
        trial = {name: x[:, None].expand(-1, members, *x.shape[1:]) for name, x in trial.items()}
        trial |= {"gain": gain.log()[..., None, None, None] / GAIN_UNIT, "explained": gain * shared}
        if earlier:
            trial = {name: torch.cat([earlier[name], value]) for name, value in trial.items()}
        order = trial["explained"].argsort(dim=0, descending=True, stable=True)
        every = torch.arange(members, device=order.device)
        return {name: value[order, every] for name, value in trial.items()}


def _first(ranked: Unknowns, count: int) -> Unknowns:
    return {name: x[:count].flatten(0, 1) for name, x in ranked.items() if name != "explained"}
