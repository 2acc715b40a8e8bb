"""The 8×8 handwritten digits that come with scikit-learn."""

import numpy as np

from instaparam_core.data.dataset import Dataset

_BRIGHTEST = 16


def load_digits() -> Dataset:
    """Every fifth image of each class is a test image, so no library's random stream can move the split."""
    from sklearn import datasets

    digits = datasets.load_digits()
    images = np.rint(digits.images * 255 / _BRIGHTEST).astype(np.uint8)[..., np.newaxis]
    labels = digits.target.astype(np.int64)
    is_test = np.zeros(len(labels), dtype=bool)
    for label in digits.target_names:
        is_test[np.flatnonzero(labels == label)[4::5]] = True
    return Dataset(
        x_train=images[~is_test],
        y_train=labels[~is_test],
        x_test=images[is_test],
        y_test=labels[is_test],
        class_names=tuple(str(label) for label in digits.target_names),
    )
