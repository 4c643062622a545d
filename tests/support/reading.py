"""Whether a page can be read, as a browser draws it."""

_CONTRAST = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((v) => v / 255)
    .map((v) => (v < 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4))
    .reduce((sum, v, i) => sum + v * [0.2126, 0.7152, 0.0722][i], 0.05);
  const behind = (e) => {
    const colour = getComputedStyle(e).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : colour;
  };
  return Math.min(...[...document.querySelectorAll("body :not(svg *)")].map((e) => {
    const [a, b] = [light(getComputedStyle(e).color), light(behind(e))];
    return Math.max(a / b, b / a);
  }));
}"""


def assert_readable(page, site, width):
    for file in site.rglob("*.html"):
        page.goto(file.as_uri())
        page.click("summary")
        assert page.evaluate("document.documentElement.scrollWidth") <= width, file
        assert page.evaluate(_CONTRAST) >= 4.5, file
