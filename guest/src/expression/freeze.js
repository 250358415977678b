// Freezes everything that outlives one evaluation, so that an assignment cannot carry state.
(() => {
  // The first needs promises, which are left out. The others have setters, which freezing does not stop.
  delete Array.fromAsync;
  delete Error.prepareStackTrace;
  delete Error.stackTraceLimit;
  const seen = new Set();
  const pending = [globalThis, [].values(), "".matchAll(/./g), ""[Symbol.iterator](), new Map().keys(), new Set().keys()];
  while (pending.length > 0) {
    const value = pending.pop();
    if (Object(value) !== value || seen.has(value)) continue;
    seen.add(value);
    pending.push(Object.getPrototypeOf(Object.freeze(value)));
    for (const key of Reflect.ownKeys(value)) {
      pending.push(Object.getOwnPropertyDescriptor(value, key).value);
    }
  }
})();
