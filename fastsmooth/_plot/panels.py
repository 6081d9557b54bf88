"""Draw a list of panels, of curves or of maps, within one pair of axes."""

from collections.abc import Sequence
from typing import Any

from .axes import Axes, make_axes_grid
from .curves import CurvePanel
from .maps import MapPanel

type Panel = CurvePanel | MapPanel


def draw_panels(
    ax: Axes | None, panels: Sequence[Panel], style: dict[str, Any], *, share_y: bool = False
) -> Axes:
    """Draw `panels` and return their parent. `style` is for the curves, or if none, the maps."""
    parent, children = make_axes_grid(ax, len(panels), share_y=share_y)
    has_curves = any(isinstance(panel, CurvePanel) for panel in panels)
    for panel, child in zip(panels, children, strict=True):
        if isinstance(panel, CurvePanel):
            panel.draw(child, style)
        else:
            panel.draw(child, {} if has_curves else style, is_alone=len(panels) == 1)
    return parent
