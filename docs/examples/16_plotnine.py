"""
plotnine
========

The median length of unemployment in the United States, from the Bureau of Labor Statistics, which
is in the public domain. ``make_smoother`` is a method for ``geom_smooth``.
"""

from plotnine import aes, geom_point, geom_smooth, ggplot, labs
from plotnine.data import economics

from fastsmooth.plotnine import make_smoother

(
    ggplot(economics, aes("date", "uempmed"))
    + geom_point(size=0.4, color="grey")
    + geom_smooth(method=make_smoother(), color="steelblue")
    + labs(y="weeks")
).show()
