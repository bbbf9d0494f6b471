// Asking the server, and putting into words whatever comes back in place of an answer.

const SECONDS = 90;
const BUSY_TRIES = 4;
const LONGEST_PAUSE = 5;

const PROXY_CAUSES = {
  401: "You are not signed in. Reload the page.",
  403: "You are not allowed in. Reload the page, or ask whoever runs the server.",
  408: "The upload was too slow. Check the connection.",
  413: "The photo is larger than a proxy in front of the server allows. Scale it down.",
  429: "There were too many requests. Wait a little.",
  500: "The server failed. Its log may say why.",
  502: "A proxy cannot reach the server. Check that it is still running.",
  503: "The server is busy or down. Wait a little.",
  504: "A proxy gave up waiting for the server.",
};

export class Failure extends Error {
  constructor(message, mayPass = true) {
    super(message);
    this.mayPass = mayPass;
  }
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

async function exchange(address, request, stopped) {
  const late = new AbortController();
  const giveUp = () => late.abort();
  const timer = setTimeout(giveUp, SECONDS * 1000);
  stopped?.addEventListener("abort", giveUp);
  try {
    const response = await fetch(address, {...request, signal: late.signal});
    return [response, parsed(await response.text())];
  } catch {
    throw new Failure(late.signal.aborted
      ? `No answer came in ${SECONDS} s. The server or the connection is too slow.`
      : "The server cannot be reached. Check the connection, and that it is still running.");
  } finally {
    clearTimeout(timer);
    stopped?.removeEventListener("abort", giveUp);
  }
}

function failure({ok, status}, reply) {
  const mayPass = ![400, 413, 422].includes(status);
  if (!ok && typeof reply?.detail === "string") return new Failure(reply.detail, mayPass);
  const cause = PROXY_CAUSES[status]
    ?? "Something other than pairsight answered, such as a sign-in page. Reload this page.";
  return new Failure(`${cause} (HTTP ${status})`, mayPass);
}

/** Resolves to the server's reply. Every reply of pairsight's own names the model's version. */
export async function ask(address, request = {}, stopped = null) {
  for (let tries = 1; ; tries++) {
    const [response, reply] = await exchange(address, request, stopped);
    if (response.ok && reply?.model_version) return reply;
    const pause = Number(response.headers.get("Retry-After") ?? NaN);
    const isBusy = [429, 503].includes(response.status) && pause <= LONGEST_PAUSE;
    if (!isBusy || tries === BUSY_TRIES) throw failure(response, reply);
    await new Promise(resume => setTimeout(resume, pause * 1000));
    stopped?.throwIfAborted();
  }
}

export async function predict(file, query, maxBytes, stopped) {
  if (file.size > maxBytes) {
    throw new Failure(`The photo is larger than ${maxBytes / 1e6} MB. Scale it down.`, false);
  }
  const body = new FormData();
  try {
    // A file that cannot be read would fail the upload just as a lost connection does.
    body.append("file", new Blob([await file.arrayBuffer()]), file.name);
  } catch {
    throw new Failure("The file cannot be read. If it has moved or changed, add it again.", false);
  }
  return ask(`predict?${query}`, {method: "POST", body}, stopped);
}
