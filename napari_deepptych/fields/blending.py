"""Matched tiles, faded into each other."""

from collections.abc import Iterator, Mapping

import numpy as np

from ..phase import polar
from .matching import Light, match, terms_at
from .plan import Place, Plan, Window, scaled, shared
from .tiles import Tile


def blended(
    plan: Plan, tiles: Mapping[Place, Tile], upsample: int, light: Light
) -> Iterator[tuple[Window, np.ndarray]]:
    """Yield the field a core at a time: its object pixels, and (channels, rows, columns).

    Amplitudes are averaged apart from phases, so that a phase left unmatched darkens nothing.
    """
    fits = match(plan, tiles, upsample, light) if tiles else {}
    for place, own in fits.items():
        core = plan.core(place)
        shape = (len(own), *(span.stop for span in scaled(core, upsample, core)))
        total, modulus = np.zeros(shape, np.complex64), np.zeros(shape, np.float32)
        shares = np.zeros(shape[1:], np.float32)
        for row, column in np.ndindex(3, 3):
            near = place[0] + row - 1, place[1] + column - 1
            zone = shared(core, plan.core(near, blended=True)) if near in fits else None
            if zone is None:
                continue
            rows, columns = (np.arange(s.start, s.stop) / upsample for s in scaled(zone, upsample))
            down, across = terms_at(plan, near, rows, columns)
            gain, turn = (
                (down * fit[:, None]).astype(np.float32) @ across.T.astype(np.float32)
                for fit in (fits[near].real, fits[near].imag)
            )
            part = tiles[near].field[:, *scaled(zone, upsample, plan.window(near))]
            share = np.outer(
                plan.rows.weights(near[0], rows), plan.columns.weights(near[1], columns)
            )
            share *= part.any()  # a tile that could not be solved is all zeros
            inside, weight = scaled(zone, upsample, core), share * np.exp(gain)
            total[:, *inside] += part * polar(weight, turn)
            modulus[:, *inside] += weight * np.abs(part)
            shares[inside] += share
        total *= modulus / np.maximum(shares * np.abs(total), 1e-30)
        yield scaled(core, upsample), total
