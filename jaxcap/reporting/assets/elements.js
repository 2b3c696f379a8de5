// Builds elements. A string child always becomes a text node, never markup.

const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// The style sheet has a colour for each of these classes.
const runClass = (index) => `run-${index % 8}`;
const runName = (run, index) => element("bdi", `name ${runClass(index)}`, run.name);
const points = (score) => (100 * score).toFixed(1);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
