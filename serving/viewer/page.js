// The page that is saved as a file.
const viewer = new Viewer({
  link: (path) => `#${path}`,
  rest: (path) => [make("code", `treadle show ${DATA.name}${path ? ` --at ${path}` : ""} --json`), " prints all of it."],
});
document.body.append(viewer.element);
viewer.show(DATA);
onhashchange = () => viewer.go(decodeURIComponent(location.hash.slice(1)));
onhashchange();
