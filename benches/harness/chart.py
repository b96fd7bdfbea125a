"""Draws docs/speed.svg from the rows of docs/performance.md that compare ryarn with DuckDB."""

import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
ROW = re.compile(r"^\| ([^|]+) \| ([\d.]+) s \| DuckDB: ([\d.]+) s \|", re.MULTILINE)

LABELS, BARS, FIGURES = 360, 420, 60
HEADER, PITCH, BAR = 36, 30, 11
SERIES = ("ryarn", "#1f6feb"), ("DuckDB", "#b3bac2")


def draw(page: str) -> str:
    rows = [(work.replace("`", ""), list(map(float, times))) for work, *times in ROW.findall(page)]
    longest = max(max(times) for _, times in rows)
    width, height = LABELS + BARS + FIGURES, HEADER + PITCH * len(rows)
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"'
        ' font-family="sans-serif" font-size="12" fill="#1f2328">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        _text(LABELS - 8, 20, "Seconds on two cores; shorter is better", "end"),
    ]
    for place, (name, colour) in enumerate(SERIES):
        left = LABELS + 80 * place
        shapes += _bar(left, 10, BAR, colour), _text(left + BAR + 4, 20, name)
    for number, (work, times) in enumerate(rows):
        top = HEADER + PITCH * number
        shapes.append(_text(LABELS - 8, top + BAR + 4, work, "end"))
        for place, (seconds, (_, colour)) in enumerate(zip(times, SERIES, strict=True)):
            length, y = round(BARS * seconds / longest), top + place * (BAR + 1)
            shapes.append(_bar(LABELS, y, length, colour))
            shapes.append(_text(LABELS + length + 4, y + BAR - 1, f"{seconds:.1f}"))
    return "\n".join([*shapes, "</svg>\n"])


def _bar(x: int, y: int, length: int, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{length}" height="{BAR}" fill="{colour}"/>'


def _text(x: int, y: int, words: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(draw((DOCS / "performance.md").read_text()))
