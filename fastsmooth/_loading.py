"""`load`, and the reader of each method's files. See `_storage`."""

import numbers
from collections.abc import Callable

import numpy as np

from ._gam.fit import AdditiveFit
from ._linear.regression import read_linear_fit
from ._results.fit import Fit
from ._series.decomposition.fit import DecompositionFit
from ._smoothers.registry import SMOOTHERS
from ._storage.archive import MAX_BYTES, Archive, File, UnsupportedFileError, open_archive

READERS: dict[str, Callable[[Archive], Fit]] = {
    **{name: entry.read for name, entry in SMOOTHERS.items()},
    "linear_regression": read_linear_fit,
    "additive_model": AdditiveFit._from_archive,
    "decompose_series": DecompositionFit._from_archive,
}


def load(file: File, *, max_bytes: float = MAX_BYTES) -> Fit:
    """Open a fit that `Fit.save` wrote, in this release or an earlier one.

    The file holds only numbers and text, so loading runs none of it. The smoothing is not chosen
    again.

    Parameters
    ----------
    file : path, or binary file that can seek
    max_bytes : int
        The maximum number of bytes that the file may unpack to; by default, 4 GiB.

    Returns
    -------
    Fit
        Of the class that was saved, with the same predictions, intervals, summary and selection.

    Raises
    ------
    ValueError
        If the file is damaged, foreign, of a newer format, or past `max_bytes`.

    Examples
    --------
    >>> import io, fastsmooth as fs
    >>> file = io.BytesIO()
    >>> fs.smoothing_spline([0, 1, 2, 3], [1, 3, 5, 7], lam=2.0).save(file)
    >>> fs.load(file)
    <smoothing_spline fit of 4 rows: lam=2>
    """
    if not (isinstance(max_bytes, numbers.Real) and max_bytes > 0):
        raise ValueError(f"max_bytes must be a positive number, not {max_bytes!r}")
    # Validation rejects extreme values by name, so overflow on the way needs no warning.
    with open_archive(file, max_bytes) as archive, np.errstate(all="ignore"):
        method = archive.header.read_text("method")
        if method not in READERS:
            raise UnsupportedFileError(f"this release has no method {method!r}; upgrade fastsmooth")
        return READERS[method](archive)
