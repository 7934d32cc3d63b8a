// Thumbnails of the images among jobs' outputs. The browser decodes and scales them.

import { getBlob } from "./api.js";
import { h } from "./dom.js";
import { ago } from "./format.js";
import { card, link, note } from "./parts.js";

// A page waits this long for its images. Those that take longer appear at a later refresh.
const PATIENCE_MS = 250;
const MOST_KEPT = 48;

const kept = new Map();

// An <img> cannot send the token, so each version of a file is fetched once. A file that is no image gives null.
function urlOf({ job, path, modified, size }) {
  const key = `${path} ${modified} ${size}`;
  const url = kept.get(key) ?? getBlob(`jobs/${job}/image`, { path }).then((answer) => {
    if (answer.problem && answer.status !== 404) kept.delete(key);
    return answer.problem ? null : URL.createObjectURL(answer);
  });
  kept.delete(key);
  kept.set(key, url);
  for (const [oldKey, oldUrl] of [...kept].slice(0, -MOST_KEPT)) {
    kept.delete(oldKey);
    oldUrl.then(URL.revokeObjectURL);
  }
  return url;
}

export async function imagesCard({ images = [] }) {
  const timeout = new Promise((resolve) => setTimeout(resolve, PATIENCE_MS, ""));
  const urls = await Promise.all(images.map((image) => Promise.race([urlOf(image), timeout])));
  const figure = ({ name, path, job, modified, is_named: isNamed }, index) => urls[index] !== null &&
    h("figure", { "data-key": path },
      h("a", { href: urls[index] || null, target: "_blank" }, urls[index] && h("img", { src: urls[index], alt: name, decoding: "async" })),
      h("figcaption", { title: path }, name, h("small", isNamed && [link("jobs", job), " · "], ago(modified))));
  return urls.some((url) => url !== null) && card("Images", h("small", "The newest first"), h("div.images", images.map(figure)),
    images.some((image) => !image.is_named) && note("An image without a job's id appeared in a job's folder while that job ran."));
}
