// Makes an element's children match new ones in place, so that focus, scroll positions and mounted modules survive.

const identity = (node) => `${node.nodeName} ${node.dataset?.mount ?? node.dataset?.view ?? node.dataset?.table ?? ""}`;
const isKeyed = (node) => !identity(node).endsWith(" ");

export function morph(parent, source) {
  let current = parent.firstChild;
  for (const wanted of [...source.childNodes]) {
    let match = current;
    while (match && isKeyed(wanted) && identity(match) !== identity(wanted)) match = match.nextSibling;
    if (!match || identity(match) !== identity(wanted)) {
      parent.insertBefore(wanted, current);
      continue;
    }
    while (current !== match) current = removed(current);
    patch(current, wanted);
    current = current.nextSibling;
  }
  while (current) current = removed(current);
}

function removed(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function patch(node, wanted) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== wanted.data) node.data = wanted.data;
    return;
  }
  if (node.dataset.mount) {
    if (wanted.style.height) node.style.height = wanted.style.height;
    const preview = wanted.querySelector(":scope > img");
    if (preview) node.querySelector(":scope > img")?.replaceWith(preview);
    return;
  }
  const sameControl = node.dataset.action === wanted.dataset.action;
  for (const name of node.getAttributeNames()) if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  const { value, checked } = wanted;
  morph(node, wanted);
  if (!node.matches("input, select") || (node.edited && sameControl)) return;
  node.checked = checked;
  if (node.value.trim() !== value) node.value = value; // a space just typed stays, though Python drops it
}
