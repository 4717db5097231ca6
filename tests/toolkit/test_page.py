"""report.html: users' text stays text, and the page needs no script and no network."""

import base64
import io
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from ascend_mnist import page
from tests.helpers import call, manifest

NAMES = ["<script>alert(1)</script>", '"><img src=x>&amp;', "玫瑰 🌹"]


class Parsed(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.sources, self.rows = [], [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_data(self, data):
        self.texts.append(data)
        if self.tags[-1:] in (["td"], ["th"]) and data.strip():
            self.rows[-1][-1] += data


def with_text_everywhere(text):
    parts = [
        page.paragraph(text),
        page.table([text], [[text]]),
        page.heat_map([text], np.array([[1]])),
        page.chart(text, [(0, 1), (5, 2)]),
        page.picture(np.zeros((2, 2, 1), np.uint8), text),
        text,
    ]
    return page.page(text, {text: page.joined(parts)})


@given(text=st.text("<>&\"'/=;!-#x1 猫🌹", min_size=1))
@example(text="</title><script>alert(1)</script>")
def test_text_never_becomes_markup(text):
    written = with_text_everywhere(text)
    assert written.isascii()
    assert Parsed(written).tags == Parsed(with_text_everywhere("plain")).tags
    assert Parsed(written).texts.count(text) >= 9


@pytest.mark.parametrize(("shape", "size"), [((28, 20, 1), (20, 28)), ((900, 450, 3), (112, 224))])
def test_a_picture_is_inside_the_page_and_a_large_one_is_made_small(shape, size):
    (source,) = Parsed(page.picture(np.full(shape, 90, np.uint8), "")).sources
    picture = Image.open(io.BytesIO(base64.b64decode(source.partition("base64,")[2])))
    assert (picture.size, np.unique(picture).tolist()) == (size, [90])


@pytest.mark.parametrize("points", [[(0, 0)], [(1, 0.5), (5000, 0.5)]])
def test_a_flat_curve_or_one_point_can_be_drawn(points):
    drawn = page.chart("loss", points)
    assert "polyline" in drawn and "nan" not in drawn and "e+" not in drawn


def test_trains_report_counts_the_mistakes_under_their_own_names(mnist, tmp_path):
    rows = mnist.train[mnist.train.labels < 3][:400]
    labels = np.array(NAMES)[rows.labels]
    given = np.array(NAMES)[
        np.where(np.arange(100) < 5, (rows.labels[:100] + 1) % 3, rows.labels[:100])
    ]
    arrays = {"x_train": rows.images[100:], "y_train": labels[100:]}
    np.savez(tmp_path / "a.npz", **arrays, x_test=rows.images[:100], y_test=given)
    flags = ["--recipe=quick", "--epochs=3", "--output_dir", tmp_path / "m"]
    assert "report.html" in call("train", "--data", tmp_path / "a.npz", *flags).stdout
    report = Parsed((tmp_path / "m/report.html").read_text())

    wrong = round(100 - 100 * manifest(tmp_path / "m")["test_accuracy"])
    assert "script" not in report.tags and report.tags.count("svg") == 2
    assert len(report.sources) == wrong >= 5
    assert all(source.startswith("data:image/png") for source in report.sources)
    classes, matrix = np.split(np.array([row for row in report.rows if row[0] in NAMES]), 2)
    counts = np.where(matrix[:, 1:] == "", "0", matrix[:, 1:]).astype(int)
    assert classes[:, 0].tolist() == sorted(NAMES)
    assert counts.sum(axis=1).tolist() == [np.sum(given == name) for name in sorted(NAMES)]
    assert classes[:, 2].astype(int).sum() == counts.sum() - counts.trace() == wrong
