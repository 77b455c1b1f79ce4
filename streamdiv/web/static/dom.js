// Views build elements with `h`; `patchChildren` reconciles the page with them, keeping focus, selection and charts.
// Strings always become text nodes, so user text is never parsed as markup.

// These are set as properties, not attributes. The children of an element with `draw` are not patched.
const PROPERTIES = ["key", "draw", "value", "onclick", "oninput", "onchange", "onsubmit"];

/**
 * Create an HTML element: `h("a.row", {href}, ...children)`.
 * Attributes are optional; null and false children are skipped.
 */
export function h(selector, ...children) {
  return createElement("http://www.w3.org/1999/xhtml", selector, children);
}

/** Create an SVG element, with the same arguments as `h`. */
export function svg(selector, ...children) {
  return createElement("http://www.w3.org/2000/svg", selector, children);
}

function createElement(namespace, selector, children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElementNS(namespace, tag);
  if (classes.length) element.setAttribute("class", classes.join(" "));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  element.isUncontrolled = "name" in attributes; // A form field, whose value belongs to the user.
  element.append(...toNodes(children));
  for (const [name, value] of Object.entries(attributes)) {
    if (PROPERTIES.includes(name)) element[name] = value;
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  return element;
}

export function patchChildren(parent, ...children) {
  const newNodes = toNodes(children);
  const keys = new Set(newNodes.map((node) => node.key));
  for (const node of [...parent.childNodes]) if (!keys.has(node.key)) node.remove();
  const nodesByKey = new Map([...parent.children].map((node) => [node.key, node]));

  newNodes.forEach((node, index) => {
    const currentNode = parent.childNodes[index];
    const oldNode = node.key ? nodesByKey.get(node.key) : !currentNode?.key && currentNode;
    const patchedNode = oldNode?.nodeName === node.nodeName ? patchNode(oldNode, node) : node;
    if (patchedNode !== currentNode) parent.insertBefore(patchedNode, currentNode);
  });
  while (parent.childNodes.length > newNodes.length) parent.lastChild.remove();
}

function patchNode(oldNode, node) {
  if (node instanceof Text) {
    if (oldNode.data !== node.data) oldNode.data = node.data;
    return oldNode;
  }
  const properties = PROPERTIES.filter((name) => name !== "value" || !node.isUncontrolled).map((name) => [
    name,
    node[name],
  ]);
  if (!node.draw) {
    for (const name of oldNode.getAttributeNames()) if (!node.hasAttribute(name)) oldNode.removeAttribute(name);
    for (const { name, value } of node.attributes)
      if (oldNode.getAttribute(name) !== value) oldNode.setAttribute(name, value);
    patchChildren(oldNode, ...node.childNodes);
  }
  for (const [name, value] of properties) if (oldNode[name] !== value) oldNode[name] = value;
  return oldNode;
}

function toNodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : new Text(child)));
}
