"""
seaborn
=======

Penguins at Palmer Station (Gorman, Williams and Fraser, 2014; CC0). ``Smooth`` fits a curve for
each colour and facet.
"""

import seaborn.objects as so
from plotnine.data import penguins

from fastsmooth.seaborn import Smooth

(
    so.Plot(penguins, x="flipper_length_mm", y="body_mass_g", color="species")
    .add(so.Dots())
    .add(so.Line(), Smooth())
    .add(so.Band(), Smooth())
    .layout(size=(8, 4.5), extent=(0, 0, 0.85, 1))
    .show()
)
