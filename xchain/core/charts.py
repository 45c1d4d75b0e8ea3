"""Bar charts, as the template parts/chart.html draws them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from django.utils.html import escape
from django.utils.safestring import SafeString, mark_safe

from xchain.core.formats import compact

Point = tuple[str, float | None]  # its label, and its value where that is known


@dataclass
class Chart:
    title: str
    points: Sequence[Point]
    unit: str = ""
    tone: str = ""
    headline: str = ""

    @property
    def top(self) -> float:
        """A round number at or above every value."""
        if not (highest := max((value or 0 for _, value in self.points), default=0)):
            return 1
        step = 10.0 ** math.floor(math.log10(highest))
        return next(size * step for size in (1, 1.5, 2, 3, 4, 5, 6, 8, 10, 15) if size * step >= highest)

    @property
    def scale(self) -> str:
        return f"{compact(self.top)} {self.unit}"

    def bars(self) -> SafeString:
        top, drawn = self.top, []
        for at, (label, value) in enumerate(self.points):
            height = max(100 * value / top, 1.5) if value else 0
            text = escape(f"{label}: " + ("no data" if value is None else f"{compact(value)} {self.unit}"))
            drawn.append(
                f'<g><title>{text}</title><rect class="slot" x="{at}" width="1" height="100"/>'
                f'<rect x="{at + 0.12}" y="{100 - height:.1f}" width=".76" height="{height:.1f}"/></g>'
            )
        return mark_safe("".join(drawn))
