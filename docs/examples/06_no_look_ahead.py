"""
Live data
=========

The yearly flow of the Nile at Aswan (Cobb, 1978; public domain), which dropped in 1899. A causal
smoother sees only the past, so it follows the drop a little later.
"""

from statsmodels.datasets import nile

import fastsmooth as fs

flow = nile.load_pandas().data.set_index("year")["volume"]

ax = flow.plot(style=".", color="grey", ylabel="flow (10⁸ m³)", label="")
fs.smooth(flow).plot(ax=ax, label="with hindsight")
fs.smooth(flow, causal=True).plot(ax=ax, label="without look-ahead")
ax.legend()

# %%
# An ``OnlineSmoother`` gives the same values as the rows arrive, and a forecast.
smoother = fs.OnlineSmoother()
for year, volume in flow.items():
    smoother.update(year, volume)
print("next year: {:.0f} to {:.0f}".format(*smoother.interval(1971, kind="prediction")))
