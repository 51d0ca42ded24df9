import html
import json
import re
import shutil
import subprocess

import pytest

from tests.report.examples import AWKWARD

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
# Chromium's window cannot be as narrow as a phone, but a frame can.
HARNESS = """<!doctype html>
<iframe src="report.html" style="width: 360px; height: 700px"></iframe><pre></pre>
<script>
onload = () => {
  const frame = document.querySelector("iframe"), page = frame.contentDocument;
  const all = selector => [...page.querySelectorAll(selector)];
  const cell = page.querySelector("a.cell.fail"), row = page.querySelector(cell.hash).parentNode;
  const seen = {closed: !row.open, first: page.querySelector("table").className};
  cell.click();
  setTimeout(() => {
    Object.assign(seen, {opened: row.open, row: row.innerText});
    seen.bars = row.querySelectorAll("svg g").length;
    all("details").forEach(details => details.open = true);
    seen.overflow = [360, 800, 1280].map(width => {
      frame.style.width = width + "px";
      return page.documentElement.scrollWidth - page.documentElement.clientWidth;
    });
    seen.text = page.body.innerText;
    seen.marked = all("mark").map(mark => mark.textContent);
    seen.scripts = page.scripts.length;
    seen.images = all("img").map(image => image.naturalWidth > 0);
    seen.cells = all("a.cell b").map(verdict => verdict.textContent);
    document.querySelector("pre").textContent = JSON.stringify(seen);
  }, 500);
};
</script>
"""


def test_the_page_fetches_nothing(finished):
    text = (finished.results / "report.html").read_text()
    assert all(
        link.startswith(("#", "data:")) for link in re.findall(r'(?:href|src)="(.*?)"', text)
    )
    assert not re.search(r"url\(|@import|<script", text)


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
def test_the_page_works_in_a_browser_at_a_phones_width(finished, tmp_path):
    shutil.copy(finished.results / "report.html", tmp_path)
    (tmp_path / "harness.html").write_text(HARNESS)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    flags += ["--allow-file-access-from-files", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--virtual-time-budget=5000", "--dump-dom", (tmp_path / "harness.html").as_uri()]
    done = subprocess.run([CHROMIUM, *flags], capture_output=True, text=True, timeout=200)
    seen = json.loads(html.unescape(re.search(r"<pre>(.+)</pre>", done.stdout)[1]))

    assert (seen["first"], seen["cells"]) == ("matrix", ["pass", "fail", "pass", "fail", "error"])
    assert seen["closed"] and seen["opened"]
    for expected in ("is off by 0.5", "Worst cases", "Error by layer", *AWKWARD):
        assert expected in seen["row"]
    assert seen["bars"] >= 2
    assert "</p><script>alert(1)</script> a|b 50% &" in seen["text"]
    assert set(seen["marked"]) == {"</p><script>alert(1)</script>", "=1+1"}
    assert (seen["scripts"], seen["overflow"]) == (0, [0, 0, 0])
    assert seen["images"] and all(seen["images"])
