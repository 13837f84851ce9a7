"""Small data sets, made on the spot."""

import os
from pathlib import Path

import numpy as np
import scipy.ndimage
from PIL import Image, ImageEnhance

from morphtransformer.data.examples import Examples
from morphtransformer.data.sources import open_source
from morphtransformer.training import loop

SMALL = {"widths": (8, 8, 16), "depths": (0, 1, 1)}


def picture(kind, seed, size=(16, 16)):
    """Noise that is red for kind 0, green for 1 and blue for 2."""
    pixels = np.random.default_rng([kind, seed]).integers(0, 100, (*size, 3), np.uint8)
    pixels[..., kind % 3] += 150
    return pixels


def arrays(count=12, kinds=2, size=(16, 16)):
    labels = np.arange(count * kinds) % kinds
    return np.stack([picture(kind, seed, size) for seed, kind in enumerate(labels)]), labels


def stripes(count=30, size=16):
    """Grainy stripes that lie, stand or slant. The classes share their colours, so only the pattern tells."""
    generator, labels = np.random.default_rng(0), np.arange(3 * count) % 3
    rows, columns = np.indices((size, size))
    waves = [np.sin((rows, columns, rows + columns)[kind] * 1.3 + generator.uniform(0, 7)) for kind in labels]
    return (128 + 50 * np.stack(waves)[..., None] + generator.normal(0, 15, (3 * count, size, size, 3))).astype(
        np.uint8
    ), labels


def photo(seed, side=96):
    """Blotches at several scales, as a PIL image."""
    generator = np.random.default_rng([7, seed])
    layers = (scipy.ndimage.gaussian_filter(generator.normal(size=(side, side)), side / n) / n for n in (10, 25, 60))
    grey = sum(layers)
    return Image.fromarray((120 + 35 * grey[..., None] / grey.std() * [1, 0.9, 0.8]).clip(0, 255).astype(np.uint8))


def retaken(image, seed):
    """Cropped by up to 6% a side, relit and resized."""
    generator = np.random.default_rng([8, seed])
    left, top, right, bottom = generator.uniform(0, 0.06, 4) * image.width
    side = int(generator.integers(40, 120))
    moved = image.resize((side, side), box=(left, top, image.width - right, image.height - bottom))
    return ImageEnhance.Brightness(moved).enhance(generator.uniform(0.6, 1.3))


def examples(targets, groups=None, digests=None):
    """Without pixels."""
    numbers = np.arange(len(targets))
    groups, digests = (numbers if given is None else given for given in (groups, digests))
    return Examples((), numbers, np.array(targets), digests.astype(np.uint64), groups, tuple("abcde"), None)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def touch(*paths):
    """Empty files, for readers that only list them."""
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def found_in(data):
    """Each split's paths, from the working folder, with their labels."""
    return {
        name: {
            Path(os.path.relpath(path)).as_posix(): label for path, label in zip(part.images, part.labels, strict=True)
        }
        for name, part in open_source(data).parts.items()
    }


def class_folders(root, classes=("cat", "dog"), count=10, first_seed=0):
    for kind, name in enumerate(classes):
        for seed in range(first_seed, first_seed + count):
            save(root / name / f"{seed}.png", picture(kind, seed))
    return root


def scene(size=48, bands=12):
    """Four fields, labelled 1, 2, 5 and 9, inside an unlabelled border."""
    generator = np.random.default_rng(0)
    labels = np.pad(np.kron([[1, 2], [5, 9]], np.ones((size // 2 - 1,) * 2, int)), 1)
    spectra = generator.normal(size=(10, bands))
    return (1000 + 100 * (spectra[labels] + 0.3 * generator.normal(size=(size, size, bands)))).astype(
        np.float32
    ), labels


def stop_at(monkeypatch, step, error):
    original = loop.Loop._step

    def stopping(self, *arguments):
        if self.position.step == step:
            raise error
        return original(self, *arguments)

    monkeypatch.setattr(loop.Loop, "_step", stopping)


def register_tiny_timm_model():
    """`tiny_resnet`: timm's ResNet, narrow enough for a run of it to be kept as a fixture."""
    import timm

    def tiny_resnet(pretrained=False, **arguments):
        sizes = {"layers": (1, 1, 1, 1), "channels": (4, 4, 8, 8), "stem_width": 2, "stem_type": "deep"}
        block = timm.models.resnet.BasicBlock
        arguments["pretrained_cfg"] = None
        return timm.models.build_model_with_cfg(
            timm.models.ResNet, "resnet18", pretrained, block=block, **sizes, **arguments
        )

    if not timm.is_model("tiny_resnet"):
        timm.models.register_model(tiny_resnet)
