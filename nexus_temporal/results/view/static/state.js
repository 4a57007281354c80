// The page's state is the address's fragment, so that every view can be linked to and Back works.

export const state = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

const query = (values) =>
  new URLSearchParams(Object.entries(values).filter(([, value]) => value != null && value !== ""));

export const link = (changes) => `#${query({ ...state(), ...changes })}`;
export const runLink = (run) => link({ run, attempt: null });
export const batchLink = () => link({ run: null, attempt: null });
export const go = (changes) => location.replace(link(changes));

// An id or an amount past 2^53 would otherwise be shown rounded.
const keepDigits = (key, value, context) =>
  typeof value === "number" && /^-?\d{16,}$/.test(context?.source) ? JSON.rawJSON(context.source) : value;

export async function get(route, values = {}) {
  const response = await fetch(`api/${route}?${query(values)}`);
  const body = JSON.parse(await response.text(), keepDigits);
  if (!response.ok) throw new Error(body.error);
  return body;
}

export function getRuns(changes) {
  const { q, status, sort, page } = { ...state(), ...changes };
  return get("runs", { q, status, sort, page });
}
