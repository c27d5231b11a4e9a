import pytest
import torch

from napari_deepptych.forward.descent import adam, lbfgs


def rosenbrock(values):
    return 100 * (values["y"] - values["x"] ** 2) ** 2 + (1 - values["x"]) ** 2


def test_lbfgs_follows_a_curved_valley_and_never_climbs():
    unknowns = {"x": torch.tensor([-1.2]), "y": torch.tensor([1.0])}
    losses = [float(rosenbrock(unknowns)) for _ in lbfgs(rosenbrock, unknowns, 100)]
    assert losses == sorted(losses, reverse=True)
    assert float(unknowns["x"]) == pytest.approx(1, abs=1e-3)


def test_lbfgs_solves_an_ill_conditioned_system_beyond_its_memory():
    random = torch.Generator().manual_seed(0)
    matrix = torch.linalg.qr(torch.randn(80, 80, generator=random))[0] * torch.logspace(-1.3, 0, 80)
    truth, unknowns = torch.randn(80, generator=random), {"x": torch.zeros(80)}
    for _ in lbfgs(lambda values: (matrix @ (values["x"] - truth)).square(), unknowns, 150):
        pass
    torch.testing.assert_close(unknowns["x"], truth, atol=1e-3, rtol=0)


def test_members_descend_as_they_do_alone_even_beside_one_that_fails():
    starts = torch.tensor([[-1.2, 1.0], [2.0, -1.0], [torch.nan, 0.0], [1.0, 1.0]])

    def after(steps, points):
        unknowns = dict(zip("xy", points.T, strict=True))
        list(lbfgs(rosenbrock, unknowns, steps, members=len(points)))
        return torch.stack([*unknowns.values()], 1)

    alone = torch.cat([after(12, point[None]) for point in starts])
    torch.testing.assert_close(after(12, starts), alone, equal_nan=True, atol=1e-3, rtol=0)
    torch.testing.assert_close(after(100, starts)[[0, 1, 3]], torch.ones(3, 2), atol=1e-2, rtol=0)


def test_adam_first_steps_by_its_rate():
    unknowns = {"x": torch.tensor([3.0])}
    next(adam(lambda values: values["x"] ** 2, unknowns, 5, 0.05))
    assert float(unknowns["x"]) == pytest.approx(2.95)


def test_adam_follows_its_formula_whatever_the_layout():
    start = torch.randn(3, 5, generator=torch.Generator().manual_seed(0))
    unknowns, theirs = {"x": start.clone().T}, start.clone().T.requires_grad_()
    list(adam(lambda values: values["x"].sin() * start.T, unknowns, 7, 0.1))
    means, squares = torch.zeros(2, 5, 3)
    for step in range(1, 8):
        slope = theirs.detach().cos() * start.T
        means, squares = means.lerp(slope, 0.1), squares.lerp(slope**2, 0.001)
        theirs = theirs - 0.1 * means / (1 - 0.9**step) / (squares / (1 - 0.999**step)).sqrt()
    torch.testing.assert_close(unknowns["x"], theirs, atol=1e-4, rtol=0)


def test_lbfgs_reads_from_its_device_once_for_each_evaluation(transfers):
    evaluations = []

    def loss(values):
        evaluations.append(transfers.reads)
        return rosenbrock(values)

    with transfers:
        list(lbfgs(loss, {"x": torch.tensor([-1.2]), "y": torch.tensor([1.0])}, 30))
    assert [*evaluations, transfers.reads] == list(range(31))
