"""Draws the speedups as bars."""

from html import escape

from harness.report import Row

_LABELS, _BARS, _NOTES, _PITCH = 190, 420, 170, 24


def as_svg(rows: list[Row]) -> str:
    bars = [(row.case.name, row.speedup, row.fastest) for row in rows if row.speedup]
    scale = _BARS / max([2.0, *(speedup for _, speedup, _ in bars)])
    width, height = _LABELS + _BARS + _NOTES, _PITCH * (len(bars) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for factor, label in ((1, "fastest peer"), (2, "twice as fast")):
        x = _LABELS + factor * scale
        parts.append(f'<path d="M{x:.0f} 24V{height - 8}" stroke="#ccc"/>')
        parts.append(f'<text x="{x:.0f}" y="17" text-anchor="middle" fill="#666">{label}</text>')
    for index, (name, speedup, peer) in enumerate(bars):
        y, length = _PITCH * index + 34, speedup * scale
        colour = "#2a6fb0" if speedup >= 1 else "#c4473a"
        note = f'{speedup:.2f}x <tspan fill="#666">{escape(peer or "")}</tspan>'
        parts.append(f'<text x="{_LABELS - 8}" y="{y + 13}" text-anchor="end">{escape(name)}</text>')
        parts.append(f'<rect x="{_LABELS}" y="{y}" width="{length:.0f}" height="17" fill="{colour}"/>')
        parts.append(f'<text x="{_LABELS + length + 6:.0f}" y="{y + 13}">{note}</text>')
    return "\n".join([*parts, "</svg>\n"])
