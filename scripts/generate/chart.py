"""The README's picture, drawn from its table of kernels."""

import html
import re

_ROW = re.compile(r"^\| ([^|]+) \| [^|]+ \| \**(\d\.\d\d)\** \| \**(\d\.\d\d)\** \|$", re.M)
_PITCH, _TOP, _WIDTH = 26, 34, 720


def _x(speed: float) -> int:
    return round(330 + 540 * (speed - 1))


def draw(readme: str) -> str:
    rows = [(name, float(mean), float(worst)) for name, mean, worst in _ROW.findall(readme)]
    bottom = _TOP + _PITCH * len(rows)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{bottom + 26}" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="20">Speed against the fastest peer on an H100. '
        "A bar is the mean, and a dot the worst case.</text>",
    ]
    for index, (name, mean, worst) in enumerate(rows):
        y, (left, right) = _TOP + _PITCH * index, sorted((_x(1), _x(mean)))
        lines += [
            f'<text x="10" y="{y + 14}">{html.escape(name)}</text>',
            f'<rect x="{left}" y="{y}" width="{right - left}" height="18" fill="#80b1f0"/>',
            f'<circle cx="{_x(worst)}" cy="{y + 9}" r="4"/>',
            f'<text x="{right + 10}" y="{y + 14}">{mean:.2f}</text>',
        ]
    lines += [
        f'<path d="M{_x(1)} {_TOP - 4}V{bottom}" stroke="#1f2328"/>',
        f'<text x="{_x(1)}" y="{bottom + 16}" text-anchor="middle">1: as fast as the peer</text>',
        "</svg>\n",
    ]
    return "\n".join(lines)
