"""R's smoothers, with R's arguments, conventions and numbers.

Use these to port a script and check it. For new work, the functions at the top of the package are
more accurate, and choose their smoothing more safely.
"""

from ._dpill import dpill
from ._ksmooth import ksmooth, ksmooth_loocv
from ._local import XY
from ._locpoly import locpoly
from ._spline import SmoothSpline, smooth_spline, smooth_spline_loocv

__all__ = [
    "XY",
    "SmoothSpline",
    "dpill",
    "ksmooth",
    "ksmooth_loocv",
    "locpoly",
    "smooth_spline",
    "smooth_spline_loocv",
]
