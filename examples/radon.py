"""Projects an image as a CT scanner would, and reconstructs it by filtered back-projection.

Both kernels take an `Interpolator` as an argument, and run on a GPU if there is one.
Saving the picture needs Matplotlib, and reading or shrinking an image needs Pillow.
"""

import argparse
import math
import sys
import time
import tokenize
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import treadle as tr
from treadle.interp import Interpolator


@tr.kernel
def project(sinogram, image, angles, offsets, centre):
    """Sum the image along one ray for each angle and each offset from the centre."""
    t, s = tr.index()
    sin, cos = math.sin(angles[t]), math.cos(angles[t])
    y, x = centre[0] + offsets[s] * sin, centre[1] + offsets[s] * cos
    total = 0.0
    for z in offsets:
        total += image(y - z * cos, x + z * sin)
    sinogram[t, s] = total


@tr.kernel
def back_project(image, sinogram, directions, centre, middle):
    """Sum, for each pixel, the rays that pass through it."""
    i, j = tr.index()
    y, x = np.float32(i - centre[0]), np.float32(j - centre[1])
    total = 0.0
    for t, (sin, cos) in enumerate(directions):
        total += sinogram(t, middle + y * sin + x * cos)
    image[i, j] = total * math.pi / len(directions)


def ramp_filtered(sinogram):
    """Each row convolved with the band-limited ramp, which undoes back-projection's blur."""
    width = sinogram.shape[1]
    size = 1 << (2 * width).bit_length()  # Padded, so that the convolution does not wrap round.
    distance = np.minimum(np.arange(size), size - np.arange(size))
    ramp = -(distance % 2) / (np.pi * np.maximum(distance, 1)) ** 2
    ramp[0] = 0.25
    filtered = np.fft.irfft(np.fft.rfft(sinogram, size) * np.fft.rfft(ramp), size)
    return filtered[:, :width].astype(np.float32)


def timed(name, kernel, *arguments):
    """Launch twice: the first call also compiles the kernel, or loads it from the cache."""
    times, compiled = [], tr.stats().compiled
    for _ in range(2):
        start = time.perf_counter()
        kernel(*arguments)
        tr.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    origin = "compiled" if tr.stats().compiled > compiled else "from the cache"
    print(f"{name:<16}{times[1]:8.1f} ms   (first call {times[0]:.0f} ms, {origin})")


def scan(image, device):
    """The sinogram of an image, and the image reconstructed from it."""
    # A border of zeros gives the outermost pixels their full weight.
    padded = np.pad(image.astype(np.float32), 1)
    reach = math.ceil(math.hypot(*padded.shape) / 2)
    offsets = np.arange(-reach, reach + 1, dtype=np.float32)
    angles = np.linspace(0, np.pi, max(2 * reach, 90), endpoint=False, dtype=np.float32)
    y, x = ((size - 1) / 2 for size in image.shape)

    sinogram = tr.empty((len(angles), len(offsets)), np.float32, device=device)
    inputs = tr.to((Interpolator(padded, outside=0.0), angles, offsets), device)
    timed("projection", project, sinogram, *inputs, (y + 1, x + 1))
    sinogram = tr.to(sinogram, "cpu")

    result = tr.empty(image.shape, np.float32, device=device)
    directions = np.stack([np.sin(angles), np.cos(angles)], axis=1)
    filtered = Interpolator(ramp_filtered(sinogram), kind=("exact", "linear"), outside=0.0)
    inputs = tr.to((filtered, directions), device)
    timed("back-projection", back_project, result, *inputs, (y, x), reach)
    return sinogram, tr.to(result, "cpu")


# The Shepp-Logan head with Toft's higher contrast: density, half-axes, centre, tilt in degrees.
ELLIPSES = [
    (1.0, 0.69, 0.92, 0, 0, 0),
    (-0.8, 0.6624, 0.874, 0, -0.0184, 0),
    (-0.2, 0.11, 0.31, 0.22, 0, -18),
    (-0.2, 0.16, 0.41, -0.22, 0, 18),
    (0.1, 0.21, 0.25, 0, 0.35, 0),
    (0.1, 0.046, 0.046, 0, 0.1, 0),
    (0.1, 0.046, 0.046, 0, -0.1, 0),
    (0.1, 0.046, 0.023, -0.08, -0.605, 0),
    (0.1, 0.023, 0.023, 0, -0.606, 0),
    (0.1, 0.023, 0.046, 0.06, -0.605, 0),
]


def phantom(size):
    axis = np.linspace(-1, 1, size)
    points, image = axis - 1j * axis[:, None], np.zeros((size, size))
    for density, width, height, x, y, tilt in ELLIPSES:
        local = (points - complex(x, y)) * np.exp(-1j * math.radians(tilt))
        image += density * ((local.real / width) ** 2 + (local.imag / height) ** 2 <= 1)
    return image


class InputError(Exception):
    """A file that holds no usable image."""


def pillow():
    try:
        import PIL.Image
        import PIL.ImageOps
    except ModuleNotFoundError:
        raise InputError("reading or shrinking it needs Pillow: pip install pillow") from None
    return PIL


def read_pixels(path):
    """A file's numbers. Its content decides the format, whatever its name ends in."""
    with open(path, "rb") as file:
        start = file.read(6)
    if start == b"\x93NUMPY":
        try:
            pixels = np.load(path, mmap_mode="r", allow_pickle=False)
        except (ValueError, SyntaxError, tokenize.TokenError) as error:
            raise InputError(
                f"it is cut short, damaged, or not an array of numbers (NumPy says: {error})"
            ) from None
        # A batch of one grey or colour image. A last axis of 3 or 4 after two others is colour.
        batch = pixels.ndim == 4 or (pixels.ndim == 3 and pixels.shape[2] > 4)
        return pixels[0] if batch and len(pixels) == 1 else pixels
    if start.startswith(b"PK"):
        raise InputError("it is an archive such as .npz. Save one array from it with np.save")
    pil = pillow()
    try:
        with pil.Image.open(path) as picture:
            if getattr(picture, "n_frames", 1) > 1:
                print(f"using the first of {picture.n_frames} frames")
            upright = pil.ImageOps.exif_transpose(picture)
            # Converting a 16-bit, 32-bit or float image to colour would clip it to 8 bits.
            return np.asarray(upright if upright.mode[0] in "IF" else upright.convert("RGBA"))
    except pil.Image.UnidentifiedImageError:
        raise InputError(
            "it is neither a .npy file nor an image such as PNG, JPEG or TIFF"
        ) from None
    except pil.Image.DecompressionBombError as error:
        raise InputError(str(error)) from None


def grey(pixels):
    """Brightness as float64, with transparent pixels counting as empty."""
    if pixels.dtype.kind not in "biuf":
        raise InputError(f"it holds {pixels.dtype}, and real numbers are needed")
    if not pixels.size or pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(
            f"its shape is {pixels.shape}, and an image is (rows, columns), "
            "or (rows, columns, 3 or 4) for colour"
        )
    bad = ~np.isfinite(pixels)
    if bad.any():
        row, column, *_ = np.unravel_index(bad.argmax(), bad.shape)
        raise InputError(
            f"it has NaN or infinity in {bad.sum()} places, first at row {row}, column {column}. "
            "Replace them, for example with np.nan_to_num"
        )
    if pixels.shape[2:] in ((), (1,)):
        return pixels.reshape(pixels.shape[:2]).astype(np.float64)
    weights = np.array([0.299, 0.587, 0.114])
    image = sum(weight * pixels[..., n] for n, weight in enumerate(weights))
    if pixels.shape[2] == 4:  # Alpha has no fixed range in an array, so go by the most opaque.
        image *= pixels[..., 3] / (pixels[..., 3].max() or 1)
    return image


def read_image(path, size):
    """A file as a grey image that is at most `size` pixels a side, with a peak of 1."""
    try:
        image = grey(read_pixels(path))
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(getattr(error, "strerror", None) or str(error)) from None
    if not image.any():
        raise InputError("every pixel is zero, black or transparent, so there is nothing to scan")
    image /= np.abs(image).max()  # Any range of values then fits in float32.
    rows, columns = image.shape
    if max(rows, columns) <= size:
        return image
    wanted = [max(1, round(n * size / max(rows, columns))) for n in (columns, rows)]
    pil = pillow()
    print(f"shrinking {rows} x {columns} to {wanted[1]} x {wanted[0]} (see --size)")
    small = pil.Image.fromarray(image.astype(np.float32)).resize(wanted, pil.Image.Resampling.BOX)
    return np.asarray(small, np.float64)


def save_picture(path, image, sinogram, result):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(15, 4), layout="constrained")
    same = {"cmap": "gray", "vmin": min(image.min(), 0), "vmax": max(image.max(), 0)}
    worst = np.abs(result - image).max()
    panels = {
        "Image": (image, same),
        "Sinogram (angle by offset)": (sinogram, {"cmap": "gray", "aspect": "auto"}),
        "Reconstruction": (result, same),
        "Difference": (result - image, {"cmap": "RdBu_r", "vmin": -worst, "vmax": worst}),
    }
    for axes, (title, (values, style)) in zip(figure.subplots(1, 4), panels.items(), strict=True):
        shown = axes.imshow(values, **style)
        axes.set(title=title, xticks=[], yticks=[])
    figure.colorbar(shown)
    figure.savefig(path, dpi=120)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", help="an image or .npy file (default: a phantom)")
    parser.add_argument("--size", type=int, default=512, help="longest side (default: 512)")
    parser.add_argument("--device", default="auto", help="cpu, cuda, opencl or auto (the default)")
    parser.add_argument("--output", default="radon.png", help="the picture (default: radon.png)")
    options = parser.parse_args(arguments)
    if not 8 <= options.size <= 4096:
        parser.error("--size must be from 8 to 4096")
    try:
        device = tr.empty(0, device=options.device).device
    except (ValueError, tr.DeviceError) as error:
        parser.error(f"--device: {error}")
    output = Path(options.output).expanduser()

    if options.image is None:
        image = phantom(options.size)
    else:
        path = Path(options.image).expanduser()
        try:
            image = read_image(path, options.size)
        except InputError as error:
            sys.exit(f"cannot use {path}: {error}")
        if output.exists() and output.samefile(path):
            sys.exit(f"the picture would overwrite {path}. Rename it, or give another --output")

    name = options.image or "Shepp-Logan phantom"
    print(f"{name}, {image.shape[0]} x {image.shape[1]}, on {device}")
    try:
        sinogram, result = scan(image, device)
    except tr.DeviceError as error:
        sys.exit(str(error))
    rms = np.sqrt(np.mean((result - image) ** 2))
    print(f"{'RMS error':<16}{100 * rms:8.2f} %    (of the brightest value)")
    if not find_spec("matplotlib"):
        print("no picture saved, because that needs Matplotlib: pip install matplotlib")
        return
    try:
        save_picture(output, image, sinogram, result)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot save {output}: {getattr(error, 'strerror', None) or error}")
    print(f"saved {output}")


if __name__ == "__main__":
    main()
