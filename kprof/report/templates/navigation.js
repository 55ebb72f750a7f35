// Unfolds what a link leads to and all that is printed, and marks the reader's place in the contents.
const contents = document.querySelector("nav");
const folds = [...document.querySelectorAll("details")];

function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (!target) return;
  const job = target.matches(".job") && target.querySelector("details");
  for (const fold of folds) fold.open ||= fold === job || fold.contains(target);
}

function markPlace() {
  const passed = (link) => document.getElementById(link.hash.slice(1)).getBoundingClientRect().top < 120;
  const links = [...contents.querySelectorAll("a")];
  const current = links.findLast(passed) ?? links[0];
  if (current.ariaCurrent) return;
  for (const link of links) link.ariaCurrent = link === current ? "location" : null;
  const strip = contents.querySelector("div");
  strip.scrollLeft = current.offsetLeft - strip.offsetLeft - 48;
}

// A click is followed too: one on the link that is already in the address changes no hash.
addEventListener("click", ({ target }) => reveal(target.closest("a[href^='#']")?.hash ?? ""));
addEventListener("hashchange", () => reveal(location.hash));
addEventListener("scroll", markPlace, { passive: true });

const foldedOnScreen = [];
addEventListener("beforeprint", () => {
  foldedOnScreen.push(...folds.filter((fold) => !fold.open));
  for (const fold of foldedOnScreen) fold.open = true;
});
addEventListener("afterprint", () => {
  for (const fold of foldedOnScreen.splice(0)) fold.open = false;
});

const jobFolds = [...document.querySelectorAll(".job > details")];
const foldAll = element("button", { title: "Of every job's section" });
const nameFoldAll = () => (foldAll.textContent = jobFolds.every((fold) => fold.open) ? "Fold" : "Unfold");
foldAll.onclick = () => {
  const open = !jobFolds.every((fold) => fold.open);
  for (const fold of jobFolds) fold.open = open;
};
for (const fold of jobFolds) fold.ontoggle = nameFoldAll;
nameFoldAll();
contents.append(foldAll);
reveal(location.hash);
document.querySelector(":target")?.scrollIntoView();
markPlace();
