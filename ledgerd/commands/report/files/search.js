// Filters the rows, and draws a page of them at a time. Text only ever goes in as text.
"use strict";
(() => {
  const PAGE = 100;
  const NAMES = {
    "did-not-repeat": "did not repeat", "not-repeated": "not repeated",
    recorded: "outcome set", unclaimed: "no row",
  };
  const byId = (id) => document.getElementById(id);
  // "not traced" becomes one word, so that a search for "traced" does not find it.
  const folded = (text) => text.normalize("NFKC").toLowerCase().replaceAll("not traced", "no-trace");
  const buttons = [...document.querySelectorAll("[data-standing]")];
  const meanings = Object.fromEntries(buttons.map((button) => [button.dataset.standing, button.title]));
  const rows = window.ledgerRows.map(({ id, subject, ...rest }, place) => ({
    id, subject, place, ...rest,
    name: folded(` ${rest.procedure} via ${rest.route} `),
    text: folded(["", "via", ...Object.values(rest).flat(), NAMES[rest.standing] ?? "", ""].join(" ")),
  }));
  const packages = Object.entries(window.ledgerPackages).map(([text, at]) => [folded(text), at]);
  const hashes = (window.ledgerHashes = {});
  const asked = new Set();
  let wanted = [];
  let shown = PAGE;

  function make(tag, className, ...children) {
    const element = document.createElement(tag);
    if (className) element.className = className;
    element.append(...children);
    return element;
  }

  function lines(texts = [], tag = "code") {
    const first = texts.slice(0, 3).map((text) => make(tag, "line", text));
    return texts.length > 3 ? [...first, make("span", "quiet", `and ${texts.length - 3} more`)] : first;
  }

  const aside = (text) => (text ? [make("span", "line quiet", text)] : []);

  function draw(row) {
    const link = make("a", "", row.procedure);
    link.href = `subjects/${row.subject}.html#${row.id}`;
    const pill = make("span", `pill ${row.standing}`, NAMES[row.standing] ?? row.standing);
    pill.title = meanings[row.standing] ?? "";
    const masks = row.masks ? [`${row.masks.length} mask${row.masks.length > 1 ? "s" : ""}`] : [];
    const cells = {
      Standing: [pill, ...aside(row.tag), make("code", "line id", row.id.slice(0, 12))],
      Procedure: [link, ` via ${row.route}`, ...[...(row.after ?? []), ...(row.notes ?? [])].flatMap(aside)],
      Input: lines(row.inputs),
      Outputs: lines(row.outputs),
      Masks: row.masks || row.judging ? [...masks, ...lines(row.judging)] : row.outputs ? ["none"] : [],
      "What ran": lines(row.ran, "span"),
      Processes: row.counted ? [row.counted, ...aside(`by ${row.signers.join(", ")}`)] : [],
    };
    return make("tr", "", ...Object.entries(cells).map(([name, children]) => {
      const cell = make("td", "", ...children);
      cell.dataset.name = name;
      return cell;
    }));
  }

  // Whole hashes would make the list many times larger, so a part is loaded when it is needed.
  function load(digit) {
    if (asked.has(digit)) return;
    asked.add(digit);
    const script = document.createElement("script");
    script.src = `search/${digit}.js`;
    script.onload = script.onerror = () => {
      hashes[digit] ??= {};
      show();
    };
    document.head.append(script);
  }

  function matcher(word) {
    const digits = word.match(/^(?:[#@]|sha256:)?([0-9a-f]{6,})$/)?.[1];
    if (!digits) {
      const users = new Set(packages.flatMap(([text, at]) => (text.includes(word) ? at : [])));
      return (row) => users.has(row.place) || row.text.includes(word);
    }
    load(digits[0]);
    const known = Object.entries(hashes[digits[0]] ?? {});
    const places = new Set(known.flatMap(([hash, at]) => (hash.startsWith(digits) ? at : [])));
    return (row) => places.has(row.place) || row.text.includes(digits);
  }

  function show() {
    const words = folded(byId("search").value).trim().split(/\s+/);
    const matchers = words.map(matcher);
    const found = rows.filter((row) =>
      (!wanted.length || wanted.includes(row.standing)) && matchers.every((matches) => matches(row)));
    // Whole words come first, so that seed=2 is ahead of seed=29. The sort keeps the order otherwise.
    const whole = (text) => words.filter((word) => text.includes(` ${word} `)).length;
    const merits = new Map(found.map((row) => [row, words[0] ? 2 * whole(row.text) + whole(row.name) : 0]));
    found.sort((a, b) => merits.get(b) - merits.get(a));
    byId("rows").replaceChildren(...found.slice(0, shown).map(draw));
    byId("more").hidden = shown >= found.length;
    const part = shown < found.length ? `, of which ${shown} are shown` : "";
    const isLoading = [...asked].some((digit) => !hashes[digit]);
    byId("found").textContent = isLoading ? "Searching" : `${found.length} of ${rows.length}${part}`;
    for (const button of buttons) button.setAttribute("aria-pressed", wanted.includes(button.dataset.standing));
    for (const line of document.querySelectorAll("[data-means]")) line.hidden = !wanted.includes(line.dataset.means);
  }

  // The address holds the view, so Back, a reload and a shared link all give it again.
  function change(rowsShown) {
    shown = rowsShown;
    show();
    const view = { q: byId("search").value, standing: wanted.join(","), shown: shown > PAGE && shown };
    const query = new URLSearchParams(Object.entries(view).filter(([, value]) => value)).toString();
    history.replaceState(null, "", query ? `?${query}` : location.pathname);
  }

  for (const button of buttons) {
    button.addEventListener("click", () => {
      const own = button.dataset.standing;
      wanted = wanted.includes(own) ? wanted.filter((one) => one !== own) : [...wanted, own];
      change(PAGE);
    });
  }
  byId("search").addEventListener("input", () => change(PAGE));
  byId("more").addEventListener("click", () => change(shown + PAGE));

  const view = new URLSearchParams(location.search);
  byId("search").value = view.get("q") ?? "";
  // A link may outlive a standing, and then there would be no button to switch it off.
  wanted = (view.get("standing") ?? "").split(",").filter((one) => Object.hasOwn(meanings, one));
  shown = Math.max(PAGE, Number(view.get("shown")) || 0);
  show();
})();
