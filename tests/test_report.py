"""The report, as a file and in Debian's headless Chromium."""

import html
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from test_selection import noisy

import keyaki as ky

HOSTILE = '</pre></title><script>document.title = "run"</script><img src=x>$a_b$ {{ 7 * 7 }}' + "long" * 20

# The report allows no script, so a page around it does the measuring.
FRAME = """<meta charset="utf-8"><iframe src="report.html" style="width: WIDTHpx; height: 800px; border: 0"></iframe>
<script>onload = async () => {
    const page = frames[0].document, all = (selector) => [...page.querySelectorAll(selector)];
    await page.fonts.ready;
    document.body.textContent = JSON.stringify({
        overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
        pictures: all("img").map((each) => each.naturalWidth && each.width),
        fonts: [...page.fonts].map((each) => each.status),
        n_scripts: all("script").length,
        verdict_ends: all(".verdict")[0].getBoundingClientRect().bottom,
        text: page.body.innerText,
    });
}</script>"""


@pytest.fixture(scope="module")
def result():
    frame = noisy().rename(columns={"a": HOSTILE, "b": "年齢"})
    frame["解約"] = frame.pop("y").map({"yes": "<b>する</b>", "no": "しない"})
    frame["理由"] = np.where(frame["解約"] == "しない", None, "<i>moved</i>")
    return ky.compare(frame, "解約", models="linear,tree")


@pytest.fixture(scope="module")
def report(result, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    result.save_report(path)
    return path


def test_the_report_is_one_file_with_its_parts_in_order(result, report):
    text = report.read_text(encoding="utf-8")
    assert set(re.findall(r'(?:src="|href="|url\()([^"]{0,5})', text)) == {"data:", "#find"}
    parts = result.verdict, "<table>", "Possible leak", "gets 0 wrong", "is shuffled", "→", "keyaki.compare(table, "
    places = [text.index(part) for part in parts]
    assert places == sorted(places)
    assert "could not be made" not in text


def test_a_notebook_gets_the_table_and_users_text_as_text():
    page = ky.compare(noisy().rename(columns={"y": HOSTILE}), HOSTILE, models="linear")._repr_html_()
    assert "<script" not in page
    assert re.findall(r'<th scope="row"[^>]*>(\w+)', page) == ["linear", "baseline"]


@pytest.mark.parametrize("models", ["knn", "baseline"])
def test_a_report_on_numbers(models, tmp_path):
    frame = noisy(day=np.datetime64("2024-01-01") + np.arange(300) // 3)
    ky.compare(frame.assign(y=frame.a + frame.b), "y", models=models, time="day").save_report(tmp_path / "r.html")
    text = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert text.count("<img") >= (4 if models == "knn" else 1)
    assert "could not be made" not in text


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.parametrize("width", [1280, 360])
def test_in_a_browser(report, width, tmp_path):
    frame = report.with_name(f"{width}.html")
    frame.write_text(FRAME.replace("WIDTH", str(width)))
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --allow-file-access-from-files"
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path}", "--virtual-time-budget=5000", "--dump-dom"]
    dom = subprocess.run([*command, frame.as_uri()], capture_output=True, timeout=120, check=True).stdout.decode()
    page = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert page["overflow"] == page["n_scripts"] == 0
    assert len(page["pictures"]) >= 5
    assert all(250 <= size <= width for size in page["pictures"])
    assert page["fonts"] == ["loaded"]
    assert page["verdict_ends"] < 400
    assert "<b>する</b>" in page["text"]
