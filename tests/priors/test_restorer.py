import pytest
import torch

import napari_deepptych as dp
from napari_deepptych.priors.restorer import CONDITIONS


@pytest.mark.parametrize("shape", [(8, 8), (37, 50)])
def test_a_constant_phase_passes_through_the_network_at_any_size(shape):
    network, random = dp.load_prior("general").restorer, torch.Generator().manual_seed(0)
    anchor, fitted = 1 + 0.05 * torch.randn(2, 1, *shape, dtype=torch.cfloat, generator=random)
    conditions, turn = torch.zeros(1, CONDITIONS), 0.6 - 0.8j
    answer, memory = network(fitted, anchor, conditions, None)
    assert (answer - anchor).abs().mean() > 1e-3
    again = network(fitted, anchor, conditions, memory)[0]
    assert (again - answer).abs().mean() > 1e-4
    turned = network(turn * fitted, turn * anchor, conditions, memory)[0]
    torch.testing.assert_close(turned, turn * again, atol=1e-4, rtol=0)
