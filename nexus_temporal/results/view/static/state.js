// The page's state is the address's fragment, so that every view can be linked to and Back works.

export const state = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

const query = (values) =>
  new URLSearchParams(Object.entries(values).filter(([, value]) => value != null && value !== ""));

export const link = (changes) => `#${query({ ...state(), ...changes })}`;
export const runLink = (run) => link({ run, attempt: null });
export const batchLink = () => link({ run: null, attempt: null });
export const go = (changes) => location.replace(link(changes));

export async function get(route, values = {}) {
  const response = await fetch(`api/${route}?${query(values)}`);
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

export function getRuns(changes) {
  const { q, status, sort, page } = { ...state(), ...changes };
  return get("runs", { q, status, sort, page });
}
