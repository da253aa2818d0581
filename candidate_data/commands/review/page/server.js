export async function fetchJson(path, options) {
  let response;
  try {
    response = await fetch(path, options);
  } catch {
    throw new Error("The server has stopped. Run `candidate-data review` and open its new URL.");
  }
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// With `seek`, the window starts at the first unreviewed item from `offset` on.
export function readQueue(queue, offset, limit, seek = false) {
  return fetchJson(`queue?${new URLSearchParams({ ...queue, offset, limit, seek })}`);
}

// Resolves once the verdicts are on disk, with the verdicts that would undo them.
export function saveVerdicts(verdicts) {
  return fetchJson("verdicts", { method: "POST", body: JSON.stringify(verdicts) });
}
