import torch
import torch.nn.functional as F

from instaparam_core.methods.parts.augmentation import augment

IMAGE = torch.arange(1.0, 2 * 6 * 5 + 1).view(2, 6, 5)


def outcomes(**settings):
    """What becomes of 500 copies of one image in one batch."""
    torch.manual_seed(0)
    copies = IMAGE.expand(500, -1, -1, -1)
    return {key(image) for image in augment(copies, **{"flip": False, "crop": 0, "cutout": 0} | settings)}


def key(image):
    return tuple(image.flatten().tolist())


def test_flip_mirrors_some_images():
    assert outcomes(flip=True) == {key(IMAGE), key(IMAGE.flip(2))}


def test_crop_gives_each_image_its_own_shift():
    padded = F.pad(IMAGE, [2] * 4)
    shifts = {key(padded[:, top : top + 6, left : left + 5]) for top in range(5) for left in range(5)}
    assert outcomes(crop=2) == shifts


def test_cutout_blanks_a_square_around_any_pixel():
    holes = set()
    for row in range(6):
        for column in range(5):
            image = IMAGE.clone()
            image[:, max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2] = 0
            holes.add(key(image))
    assert outcomes(cutout=3) == holes
