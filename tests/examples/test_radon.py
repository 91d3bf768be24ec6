"""The Radon example: its answers, and the files that people give it."""

import re
import sys

import numpy as np
import pytest
import radon
from PIL import Image

RAMP = np.arange(12, 252, 10, dtype=np.uint8).reshape(4, 6)


def test_a_gaussian_projects_as_theory_says_and_comes_back(device):
    y, x = np.mgrid[-30:31, -45:46]
    image = np.exp(-((y - 5) ** 2 + (x + 12) ** 2) / 50)
    sinogram, result = radon.scan(image, device)
    angles = np.linspace(0, np.pi, len(sinogram), endpoint=False)[:, None]
    offsets = np.arange(sinogram.shape[1]) - sinogram.shape[1] // 2
    distance = offsets - 5 * np.sin(angles) + 12 * np.cos(angles)
    np.testing.assert_allclose(
        sinogram, np.sqrt(50 * np.pi) * np.exp(-(distance**2) / 50), atol=0.1
    )
    np.testing.assert_allclose(result, image, atol=0.02)


def test_the_demo_prints_times_and_the_error_and_saves_a_picture(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    radon.main(["--size", "128"])
    printed = capsys.readouterr().out
    assert len(re.findall(r"projection +[\d.]+ ms", printed)) == 2
    assert 0 < float(re.search(r"RMS error +([\d.]+) %", printed)[1]) < 8
    with Image.open("radon.png") as picture:
        assert np.asarray(picture).std() > 10
    with pytest.raises(SystemExit, match="would overwrite"):
        radon.main(["radon.png"])


def test_without_the_demo_extra_it_scans_arrays_and_names_what_is_missing(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    np.save("image.npy", RAMP)
    Image.fromarray(RAMP).save("image.png")
    for package in ("matplotlib", "PIL"):
        monkeypatch.setitem(sys.modules, package, None)
    radon.main(["image.npy"])
    assert re.search("RMS error.*\nno picture saved.*install matplotlib", capsys.readouterr().out)
    with pytest.raises(SystemExit, match="cannot use image.png: .*install pillow"):
        radon.main(["image.png"])


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "png"), ("LA", "png"), ("RGB", "bmp"), ("RGBA", "png"), ("P", "gif"), ("CMYK", "tif")],
)
def test_8_bit_images(tmp_path, mode, suffix):
    path = tmp_path / f"image.{suffix}"
    Image.fromarray(RAMP).convert(mode).save(path)
    np.testing.assert_allclose(radon.read_image(path, 64), RAMP / RAMP.max())


@pytest.mark.parametrize(("dtype", "suffix"), [("u2", "png"), (">u2", "tif"), ("f4", "tif")])
def test_deep_images_keep_their_precision(tmp_path, dtype, suffix):
    path, values = tmp_path / f"image.{suffix}", 60_000 - np.arange(24).reshape(4, 6)
    Image.fromarray(values.astype(dtype)).save(path)
    np.testing.assert_allclose(radon.read_image(path, 64), values / 60_000)


def test_transparency_is_empty_and_a_photograph_is_turned_upright(tmp_path):
    picture, exif = Image.new("RGBA", (3, 2), "white"), Image.Exif()
    picture.putpixel((0, 0), (255, 255, 255, 0))
    exif[0x0112] = 6  # Orientation: turn clockwise.
    picture.save(tmp_path / "photo.png", exif=exif)
    np.testing.assert_allclose(
        radon.read_image(tmp_path / "photo.png", 8), [[1, 0], [1, 1], [1, 1]]
    )


@pytest.mark.parametrize(
    "array",
    [
        RAMP.astype(">i4"),
        np.asfortranarray(RAMP * 1e300),
        RAMP[..., None],
        np.dstack([RAMP] * 3),
        RAMP[None],
        np.dstack([RAMP] * 3)[None],
    ],
)
def test_arrays(tmp_path, array):
    np.save(tmp_path / "image.npy", array)
    np.testing.assert_allclose(radon.read_image(tmp_path / "image.npy", 64), RAMP / RAMP.max())


def test_a_large_image_shrinks_in_proportion(tmp_path):
    np.save(tmp_path / "image.npy", np.kron(RAMP, np.ones((10, 10))))
    np.testing.assert_allclose(radon.read_image(tmp_path / "image.npy", 6), RAMP / 242, rtol=1e-6)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "No such file"),
        (b"", "neither a .npy file nor an image"),
        (b"\x93NUMPY\x01", "EOF"),
        (b"\x93NUMPY\x01\x00\x04\x00{((\n", "damaged"),
        (b"PK\x03\x04", "archive such as .npz"),
        (np.zeros((5, 5)), "nothing to scan"),
        (np.array([[0, 1], [2, np.nan]]), "NaN or infinity in 1 places, first at row 1, column 1"),
        (np.zeros(5), r"shape is \(5,\)"),
        (np.zeros((5, 5, 5)), r"shape is \(5, 5, 5\)"),
        (np.zeros((0, 5)), r"shape is \(0, 5\)"),
        (np.zeros((2, 2), complex), "complex128"),
        (np.array([[{}]]), "Python objects"),
    ],
)
def test_an_unusable_file_is_refused_with_the_cause(tmp_path, content, words):
    path = tmp_path / "image.npy"
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content is not None:
        np.save(path, content)
    with pytest.raises(SystemExit, match=f"cannot use .*image.npy: .*{words}"):
        radon.main([str(path)])
