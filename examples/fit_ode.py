"""Fits the rates and the start of a predator-prey model to noisy counts, with PyTorch's optimiser.

Run `python examples/fit_ode.py [picture.png]`. It needs PyTorch and Matplotlib.
The data are made up.
"""

import sys

import numpy as np
import torch

from treadle import ode

YEARS = np.linspace(0, 20, 41)
# The births of hares, their loss to lynxes, the deaths of lynxes, their gain, and the two starts
TRUTH = np.array([0.55, 0.028, 0.80, 0.024, 34.0, 5.9])
GUESS = np.array([0.7, 0.04, 0.7, 0.03, 25.0, 8.0])


def predation(t, y, rates):
    (hares, lynxes), (birth, loss, death, gain) = y, rates
    return (birth - loss * lynxes) * hares, (gain * hares - death) * lynxes


def populations(unknowns, years):
    """It takes an array or a tensor, and gives the same."""
    return ode.solve(predation, (0, 20), unknowns[4:], tuple(unknowns[:4]), t_eval=years).y


def counted(seed=0):
    return populations(TRUTH, YEARS) * np.random.default_rng(seed).lognormal(
        0, 0.1, (len(YEARS), 2)
    )


def fit(counts):
    """The unknowns, and the loss at each evaluation. Logarithms keep the unknowns positive."""
    logarithms, wanted = torch.tensor(np.log(GUESS), requires_grad=True), torch.tensor(counts).log()
    optimiser = torch.optim.LBFGS([logarithms], max_iter=100, line_search_fn="strong_wolfe")
    losses = []

    def evaluate():
        optimiser.zero_grad()
        loss = (populations(logarithms.exp(), YEARS).log() - wanted).square().mean()
        loss.backward()
        losses.append(loss.item())
        return loss

    optimiser.step(evaluate)
    return logarithms.detach().exp().numpy(), losses


def draw(counts, fitted, losses, path):
    from matplotlib.figure import Figure

    figure, years = Figure(figsize=(11, 4), layout="constrained"), np.linspace(0, 20, 400)
    curves, progress = figure.subplots(1, 2, width_ratios=(5, 2))
    before, after = populations(GUESS, years), populations(fitted, years)
    for n, (name, colour) in enumerate((("hares", "C0"), ("lynxes", "C1"))):
        curves.plot(YEARS, counts[:, n], "o", color=colour, markersize=4, label=f"{name}, counted")
        curves.plot(years, before[:, n], ":", color=colour, label="first guess")
        curves.plot(years, after[:, n], color=colour, label="fitted")
    curves.set(xlabel="years", ylabel="thousands", ylim=(0, 100))
    curves.legend(ncols=2, loc="upper right")
    progress.semilogy(losses, "k")
    progress.set(xlabel="gradients", ylabel="mean squared error of the logarithms")
    figure.savefig(path, dpi=120)


def main(path="fit_ode.png"):
    counts = counted()
    fitted, losses = fit(counts)
    draw(counts, fitted, losses, path)
    np.set_printoptions(suppress=True)
    print(
        f"fitted {fitted.round(3)} in {len(losses)} gradients, for a truth of {TRUTH}; see {path}"
    )


if __name__ == "__main__":
    main(*sys.argv[1:2])
