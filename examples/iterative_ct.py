"""Reconstructs a CT scan that has few angles and some noise, by gradient descent.

The unknown image is a cubic spline, and the loss compares its projections with those measured.
`tr.value_and_grad` differentiates all of it: the rays, the interpolator, and the solve for its
coefficients. It needs SciPy, and Matplotlib for the picture.
"""

import argparse
import math
import time

import numpy as np
from radon import back_project, phantom, project, ramp_filtered
from scipy.optimize import Bounds, minimize

import treadle as tr
from treadle.interp import Interpolator

NOISE = 0.3  # in each ray's sum
SMOOTHING = 2.0  # the weight of the total variation, which favours flat regions and sharp edges


@tr.jit
def scan(image, angles, offsets):
    sinogram = np.empty((len(angles), len(offsets)))
    middle = (len(image) - 1) / 2
    spline = Interpolator(image, kind="cubic", outside=0.0, boundary="flat")
    project(sinogram, spline, angles, offsets, (middle, middle))
    return sinogram


def loss(image, measured, angles, offsets):
    down, across = np.diff(image, axis=0)[:, 1:], np.diff(image, axis=1)[1:]
    variation = np.sum(np.sqrt(down**2 + across**2 + 1e-4))
    return np.sum((scan(image, angles, offsets) - measured) ** 2) + SMOOTHING * variation


def reconstruct(measured, angles, offsets, size, steps, device):
    """The image, which is never negative, and the loss at each evaluation."""
    data, losses = tr.to((measured, angles, offsets), device), []

    def evaluate(pixels):
        image = tr.to(pixels.reshape(size, size), device)
        value, gradient = tr.value_and_grad(loss)(image, *data)
        losses.append(value)
        return value, tr.to(gradient, "cpu").ravel()

    options = {"jac": True, "bounds": Bounds(0), "options": {"maxiter": steps}}
    found = minimize(evaluate, np.zeros(size * size), method="L-BFGS-B", **options)
    return found.x.reshape(size, size), losses


def filtered_back_projection(measured, angles, size):
    result, middle = np.empty((size, size), np.float32), (size - 1) / 2
    filtered = Interpolator(ramp_filtered(measured), kind=("exact", "linear"), outside=0.0)
    directions = np.stack([np.sin(angles), np.cos(angles)], axis=1)
    back_project(result, filtered, directions, (middle, middle), measured.shape[1] // 2)
    return result


def save_picture(path, images, losses):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(15, 4), layout="constrained")
    *panels, curve = figure.subplots(1, len(images) + 1)
    for axes, (title, image) in zip(panels, images.items(), strict=True):
        axes.imshow(image, cmap="gray", vmin=0, vmax=1)
        axes.set(title=title, xticks=[], yticks=[])
    curve.semilogy(losses)
    curve.set(title="Loss", xlabel="evaluation")
    figure.savefig(path, dpi=100)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=128, help="pixels a side (default: 128)")
    parser.add_argument("--angles", type=int, default=30, help="projections (default: 30)")
    parser.add_argument("--steps", type=int, default=100, help="of the optimiser (default: 100)")
    parser.add_argument("--device", default="auto", help="such as cpu (default: a GPU if any)")
    parser.add_argument("--output", default="iterative_ct.png", help="the picture")
    options = parser.parse_args(arguments)
    if options.size < 8 or options.angles < 1 or options.steps < 1:
        parser.error("it needs at least 8 pixels a side, one angle and one step")

    truth, reach = phantom(options.size), math.ceil(options.size / math.sqrt(2))
    angles = np.linspace(0, np.pi, options.angles, endpoint=False)
    offsets = np.arange(-reach, reach + 1.0)
    measured = scan(truth, angles, offsets)
    measured += np.random.default_rng(0).normal(0, NOISE, measured.shape)

    start = time.perf_counter()
    found, losses = reconstruct(
        measured, angles, offsets, len(truth), options.steps, options.device
    )
    print(f"{len(losses)} gradients in {time.perf_counter() - start:.1f} s, with any compiling")
    results = {
        "Filtered back-projection": filtered_back_projection(measured, angles, len(truth)),
        "Gradient descent": found,
    }
    errors = {name: np.sqrt(np.mean((image - truth) ** 2)) for name, image in results.items()}
    for name, error in errors.items():
        print(f"{name:<26}RMS error {100 * error:5.2f} %")
    save_picture(options.output, {"Phantom": truth, **results}, losses)
    print(f"saved {options.output}")
    return errors


if __name__ == "__main__":
    main()
