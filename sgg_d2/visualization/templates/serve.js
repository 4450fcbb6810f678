const [input, progress, error, main] = ["input", "#status", "#error", "main"].map((selector) =>
  document.querySelector(selector));
let latest = new AbortController();

async function sectionsFor(file, signal) {
  if (file.size > input.dataset.maxBytes) {
    throw new Error(`the file is larger than the limit of ${input.dataset.maxBytes / 1e6} MB`);
  }
  // The page's own query, such as ?top_k=5, holds for each photograph.
  const response = await fetch(`view${location.search}`, { method: "POST", body: file, signal })
    .catch(() => Promise.reject(new Error("the server cannot be reached")));
  if (!response.ok) {
    const refusal = await response.json().catch(() => ({}));
    throw new Error(refusal.detail ?? `the server answered with status ${response.status}`);
  }
  const view = new DOMParser().parseFromString(await response.text(), "text/html");
  return view.querySelectorAll("section");
}

async function show(files) {
  const [file, numFiles] = [files[0], files.length];
  latest.abort(); // An earlier photograph's answer must not replace this one's.
  const { signal } = (latest = new AbortController());
  main.replaceChildren();
  progress.textContent = error.textContent = "";
  if (!file) {
    error.textContent = "That is no file. Save the photograph, and then drop its file.";
    return;
  }
  progress.textContent = `Working on ${file.name}…`;
  try {
    main.replaceChildren(...(await sectionsFor(file, signal)));
    main.querySelector("h2").textContent = file.name;
    progress.textContent = numFiles > 1 ? `This is the first of ${numFiles} files.` : "";
  } catch (problem) {
    if (signal.aborted) return;
    progress.textContent = "";
    error.textContent = `${file.name}: ${problem.message}`;
  }
}

input.addEventListener("change", () => {
  if (input.files.length) show(input.files);
  input.value = ""; // So that the same file can be chosen again.
});
addEventListener("paste", ({ clipboardData }) => show(clipboardData.files));
addEventListener("dragstart", (event) => event.preventDefault()); // A result is not to be dropped.
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    event.preventDefault(); // The browser would open the file in place of this page.
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") show(event.dataTransfer.files);
  });
}
