// Talking to the server. A decision counts as saved only when the server's own answer says so.

const PATIENCE_SECONDS = 15;
const RETRY_SECONDS = 3;

// Returns an answer that has `key`, as no proxy's page does, or throws what to tell the user.
export async function ask(address, key, options = {}) {
  let response, text;
  try {
    response = await fetch(address, {...options, signal: AbortSignal.timeout(1000 * PATIENCE_SECONDS)});
    text = await response.text();
  } catch (error) {
    throw new Error(error.name === "TimeoutError"
      ? `The server did not answer in ${PATIENCE_SECONDS} s.`
      : "The server cannot be reached. Run the same pairsight review command again.");
  }
  let answer = null;
  try {
    answer = JSON.parse(text);
  } catch {
    // It is not ours, which is said below.
  }
  if (response.ok && answer?.[key]) return answer;
  throw new Error(typeof answer?.error === "string"
    ? answer.error
    : `Something other than pairsight answered, with status ${response.status}. Check any proxy or tunnel.`);
}

export class Saver {
  // From a photo's number to the change that the server has not confirmed.
  waiting = new Map();
  failure = "";
  // Resolves when what is waiting has been saved, or has failed to be.
  settled = Promise.resolve();
  #sender = String(Math.random());
  #turn = 0;
  #busy = false;
  #timer;

  // `report` is called after every attempt, with the server's answer if there was one.
  constructor(address, mostAtOnce, report) {
    Object.assign(this, {address, mostAtOnce, report});
  }

  add(changes) {
    for (const change of changes) this.waiting.set(change.number, change);
    this.send();
  }

  send() {
    if (this.#busy || !this.waiting.size) return;
    clearTimeout(this.#timer);
    this.#busy = true;
    this.settled = this.#sendAll().finally(() => {
      this.#busy = false;
      if (this.waiting.size) this.#timer = setTimeout(() => this.send(), 1000 * RETRY_SECONDS);
    });
  }

  async #sendAll() {
    do {
      const changes = [...this.waiting.values()].slice(0, this.mostAtOnce);
      const body = JSON.stringify({changes, sender: this.#sender, turn: ++this.#turn});
      let answer;
      try {
        answer = await ask(this.address, "refused", {method: "POST", headers: {"Content-Type": "application/json"}, body});
        this.failure = "";
        for (const change of changes) {
          if (this.waiting.get(change.number) === change) this.waiting.delete(change.number);
        }
      } catch (error) {
        this.failure = error.message;
      }
      this.report(answer);
    } while (this.waiting.size && !this.failure);
  }
}
