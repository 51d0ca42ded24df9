"""Make the README's picture from the default run's page. Needs Chromium.

./envs/run python docs/images/screenshot.py results/report.html
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageChops

# The last model's verdicts, and the diagnosis of its failing row.
CROP = """<style>
header, nav, footer, h2, .picks, section:not(#verdicts, #rows), #verdicts > :not(:last-of-type),
#verdicts > p, #rows > h3, #rows > div:not(:last-child), .row:not(:first-child),
.body > :not(.diagnosis, .layers, .layers + p) { display: none; }
main.page { padding: .75rem; }
.card { margin: 0 0 .75rem; }
.layers { height: 7rem; }
</style>"""
TIME = re.compile(r" · [\d.,]+&nbsp;ms")  # which says more of the machine than of the port


def main(report: Path) -> None:
    page = TIME.sub("", report.read_text()).replace(
        '<details class="row"', "<details open class=row"
    )
    with tempfile.TemporaryDirectory() as folder:
        cropped, shot = Path(folder, "report.html"), Path(folder, "report.png")
        cropped.write_text(page.replace("</head>", f"{CROP}</head>"))
        flags = ["--headless", "--no-sandbox", "--hide-scrollbars", "--window-size=980,1400"]
        flags += ["--force-device-scale-factor=2", f"--screenshot={shot}"]
        subprocess.run(["chromium", *flags, cropped.as_uri()], check=True, capture_output=True)
        image = Image.open(shot).convert("RGB")
    background = Image.new("RGB", image.size, image.getpixel((0, 0)))
    _, top, _, bottom = ImageChops.difference(image, background).getbbox()
    image = image.crop((0, 0, image.width, bottom + top))
    image.quantize(256).save(Path(__file__).with_name("report.png"), optimize=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
