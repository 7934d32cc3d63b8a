// Thumbnails of the images among jobs' outputs. The browser decodes and scales them.

import { getBlob } from "./api.js";
import { h } from "./dom.js";
import { ago } from "./format.js";
import { card, link, note } from "./parts.js";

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

const picture = ({ name }, url) =>
  h("a", { href: url || null, target: "_blank" }, url && h("img", { src: url, alt: name, decoding: "async" }));

// The page does not wait for an image. Its frame is filled when it arrives, whether or not that is on the page yet.
function figure(image, url) {
  const { name, path, job, modified, is_named: isNamed } = image;
  const drawn = h("figure", { "data-key": path }, picture(image, url),
    h("figcaption", { title: path }, name, h("small", isNamed && [link("jobs", job), " · "], ago(modified))));
  if (!url) {
    urlOf(image).then((arrived) => {
      const shown = [...document.querySelectorAll("figure")].filter((each) => each.dataset.key === path);
      for (const each of [drawn, ...shown]) each.firstChild.replaceWith(picture(image, arrived ?? ""));
    });
  }
  return drawn;
}

export async function imagesCard({ images = [] }) {
  const notYet = new Promise((resolve) => setTimeout(resolve, 0, ""));
  const urls = await Promise.all(images.map((image) => Promise.race([urlOf(image), notYet])));
  const figures = images.flatMap((image, index) => (urls[index] === null ? [] : figure(image, urls[index])));
  return figures.length > 0 && card("Images", h("small", "The newest first"), h("div.images", figures),
    images.some((image) => !image.is_named) && note("An image without a job's id appeared in a job's folder while that job ran."));
}
