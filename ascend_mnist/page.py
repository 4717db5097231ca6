"""Builds report.html: one file with no script and no network, for `train` and for the kit.

Every function escapes the text that it is given, unless that text is `Html` from another one.
"""

from __future__ import annotations

import base64
import html
import io
from typing import TYPE_CHECKING, Iterable, Mapping, Sequence

if TYPE_CHECKING:
    import numpy as np

_START = '<!DOCTYPE html>\n<meta name="generator" content="ascend-mnist">\n'
_STYLE = """
body { font: 15px/1.5 system-ui, "Noto Sans CJK SC", sans-serif; color: #1f2933;
  max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2rem; border-bottom: 1px solid #d9dee3 }
.scroll { overflow: auto; max-height: 36rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .7rem; text-align: left; vertical-align: top; white-space: pre-line }
th { position: sticky; top: 0; background: #f3f5f7 }
td { border-top: 1px solid #e8ebee }
.number { text-align: right; white-space: nowrap }
figure { display: inline-block; vertical-align: top; margin: 0 .8rem .8rem 0 }
figcaption { font-size: 13px; white-space: pre-line; overflow-wrap: anywhere }
.picture { width: 112px } img { width: 112px; display: block } .png { image-rendering: pixelated }
svg { max-width: 100% } svg text { font-size: 12px; fill: #52606d }
polyline { fill: none; stroke: #1f6feb; stroke-width: 2 } circle { fill: #1f6feb }
"""
_SHOWN_SIDE = 112  # pixels, as in _STYLE


class Html(str):
    """Markup that is already safe."""


def page(title: str, sections: Mapping[str, str]) -> str:
    """Returns the whole page. `sections` maps each heading to its content."""
    body = (f"<h2>{_text(name)}</h2>\n{_text(part)}" for name, part in sections.items() if part)
    return (
        f'{_START}<meta charset="utf-8"><meta name="viewport" content="width=device-width">\n'
        f"<title>{_text(title)}</title><style>{_STYLE}</style>\n<h1>{_text(title)}</h1>\n"
        + "\n".join(body)
    )


def is_page(content: bytes) -> bool:
    return content.startswith(_START.encode())


def joined(parts: Iterable[str]) -> Html:
    return Html("\n".join(map(_text, parts)))


def paragraph(text: str) -> Html:
    return Html(f"<p>{_text(text)}</p>")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Html:
    """Makes a table. Under a header, numbers and text such as 99.1% are aligned to the right."""
    lines = ["".join(f"<th>{_text(name)}</th>" for name in header)] if header else []
    lines += ["".join(_cell(value, bool(header)) for value in row) for row in rows]
    return _table(lines)


def heat_map(names: Sequence[str], counts: np.ndarray) -> Html:
    """Draws a confusion matrix. Each cell is shaded by its share of its row."""
    lines = ["<th></th>" + "".join(f"<th>{_text(name)}</th>" for name in names)]
    for index, (name, row) in enumerate(zip(names, counts)):
        cells = [f"<th>{_text(name)}</th>"]
        for column, count in enumerate(row):
            colour = "43,138,62" if column == index else "217,72,15"
            # The square root keeps a few mistakes visible beside a thousand right answers.
            shade = 0.6 * (count / max(row.sum(), 1)) ** 0.5
            style = f"background:rgba({colour},{shade:.2f})"
            cells.append(f'<td class="number" style="{style}">{count or ""}</td>')
        lines.append("".join(cells))
    return _table(lines)


def chart(title: str, points: Sequence[tuple[float, float]], form: str = ".3g") -> Html:
    """Draws a curve of (x, y) points. `form` is the format of the y labels."""
    xs, ys = zip(*points)
    last, low, high = max(xs) or 1, min(ys), max(ys)
    left, width, bottom, height = 60, 390, 195, 180
    parts = []
    for share in (0, 0.25, 0.5, 0.75, 1):
        x, y = left + share * width, bottom - share * height
        label = format(low + share * (high - low), form)
        parts.append(f'<path d="M{left} {y}h{width}" stroke="#e8ebee"/>')
        parts.append(f'<text x="{left - 6}" y="{y + 4}" text-anchor="end">{label}</text>')
        parts.append(f'<text x="{x}" y="215" text-anchor="middle">{share * last:,.0f}</text>')
    line = ""
    for step, value in points:
        x, y = left + step / last * width, bottom - (value - low) / (high - low or 1) * height
        line += f"{x:.1f},{y:.1f} "
    parts.append(f'<polyline points="{line}"/><circle cx="{x:.1f}" cy="{y:.1f}" r="3"/>')
    svg = f'<svg width="470" height="225" viewBox="0 0 470 225" role="img">{"".join(parts)}</svg>'
    return Html(f"<figure><figcaption>{_text(title)}</figcaption>{svg}</figure>")


def picture(pixels: np.ndarray, caption: str) -> Html:
    """Shows uint8 pixels of the shape [height, width, 1 or 3]. Only this needs Pillow."""
    from PIL import Image

    image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
    image.thumbnail((2 * _SHOWN_SIDE, 2 * _SHOWN_SIDE))  # more only makes the page heavy
    content = io.BytesIO()
    form = "jpeg" if max(image.size) > _SHOWN_SIDE else "png"  # a small one keeps every pixel
    image.save(content, form, quality=85, compress_level=1)
    source = f"data:image/{form};base64,{base64.b64encode(content.getvalue()).decode()}"
    return Html(
        f'<figure class="picture"><img alt="" class="{form}" src="{source}">'
        f"<figcaption>{_text(caption)}</figcaption></figure>"
    )


def _table(lines: Iterable[str]) -> Html:
    rows = "\n".join(f"<tr>{line}</tr>" for line in lines)
    return Html(f'<div class="scroll"><table>\n{rows}\n</table></div>')


def _cell(value: object, aligns: bool) -> str:
    text = f"{value:,}" if type(value) is int else value
    is_number = aligns and str(text).strip("%").replace(",", "").replace(".", "").isdigit()
    return f'<td class="number">{_text(text)}</td>' if is_number else f"<td>{_text(text)}</td>"


def _text(value: object) -> str:
    """Escapes text for HTML, and for any encoding: non-ASCII characters become references."""
    if isinstance(value, Html):
        return value
    return html.escape(str(value)).encode("ascii", "xmlcharrefreplace").decode()
