// One subject can have several names. The title keeps the one whose claim the address names.
"use strict";
(() => {
  const heading = document.querySelector("h1");
  const [all, whole] = [heading.textContent, document.title];
  const ledger = whole.slice(whole.lastIndexOf(" · "));
  function retitle() {
    const title = document.getElementById(location.hash.slice(1))?.dataset.title;
    if (title || !location.hash) {
      heading.textContent = title ?? all;
      document.title = heading.textContent + ledger;
    }
  }
  addEventListener("hashchange", retitle);
  retitle();
})();
