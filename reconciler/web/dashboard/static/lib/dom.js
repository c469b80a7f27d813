// Pages describe what they want with `h`, and `render` changes only what differs. An element that
// stays keeps its focus, scroll and selection. Strings become text nodes and are never parsed.

const LIVE_PROPERTIES = new Set(["value", "checked"]);
const described = new WeakMap();

/** Describe an element: `h("a.big", { href }, "text")`. Give the rows of a list a `key`. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const props = rest[0]?.constructor === Object ? rest.shift() : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return new Description(tag, props, rest);
}

class Description {
  constructor(tag, props, children) {
    this.tag = tag;
    this.props = props;
    this.children = children;
  }
}

export function render(parent, ...children) {
  const focused = document.activeElement;
  updateChildren(parent, children);
  // Moving an element, as when rows change order, takes the focus from it.
  if (focused !== document.activeElement) focused?.focus({ preventScroll: true });
}

function updateChildren(parent, children) {
  const unused = new Map([...parent.childNodes].map((node) => [described.get(node)?.id, node]));
  const nodes = [...identified(children, "")].map(([id, child]) => {
    const node = unused.get(id) ?? create(child);
    unused.delete(id);
    update(node, id, child);
    return node;
  });
  const kept = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** Absent children keep their place in the count, so that their siblings keep their identity. */
function* identified(children, prefix) {
  for (const [index, child] of children.entries()) {
    if (Array.isArray(child)) yield* identified(child, `${prefix}${index}.`);
    else if (child instanceof Description) {
      yield [`${prefix}${child.props.key ?? index}<${child.tag}`, child];
    } else if (child || child === 0) yield [`${prefix}${index}`, String(child)];
  }
}

function create(child) {
  return child instanceof Description ? document.createElement(child.tag) : new Text();
}

function update(node, id, child) {
  const before = described.get(node)?.props ?? {};
  described.set(node, { id, props: child.props });
  if (node instanceof Text) {
    if (node.data !== child) node.data = child;
    return;
  }
  if (node.firstChild || child.children.some((each) => each || each === 0)) {
    updateChildren(node, child.children);
  }
  for (const name in { ...before, ...child.props }) {
    if (child.props[name] !== before[name]) setProp(node, name, child.props[name]);
  }
}

function setProp(element, name, value) {
  if (name === "key") return;
  if (name.startsWith("on") || LIVE_PROPERTIES.has(name)) element[name] = value ?? null;
  // The Content-Security-Policy refuses the style attribute, but not the object model.
  else if (name === "style") element.style.cssText = value ?? "";
  else if (value === null || value === undefined || value === false) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : value);
}
