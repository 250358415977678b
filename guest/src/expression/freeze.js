// Freezes everything that outlives one evaluation, so that no expression can carry state.
(() => {
  if (Object.isFrozen(globalThis)) return;
  // The first needs promises, which are left out. The others have setters, which freezing does not stop.
  delete Array.fromAsync;
  delete Error.prepareStackTrace;
  delete Error.stackTraceLimit;
  const pending = [globalThis, [].values(), "".matchAll(/./g), ""[Symbol.iterator](), new Map().keys(), new Set().keys()];
  pending.push(function* () {}, [].values().drop(0), Iterator.from({ next() {} }));
  // A frozen property cannot be assigned on an object that inherits it, so these become accessors.
  // The methods of strings and arrays do not, since that would slow each call.
  for (const { prototype } of [Object, Error, RangeError, TypeError]) {
    for (const key of Reflect.ownKeys(prototype)) {
      const { value, writable } = Object.getOwnPropertyDescriptor(prototype, key);
      if (!writable) continue;
      pending.push(value);
      Object.defineProperty(prototype, key, {
        get: () => value,
        set(value) {
          Object.defineProperty(this, key, { value, writable: true, enumerable: true, configurable: true });
        },
      });
    }
  }
  const seen = new Set();
  while (pending.length > 0) {
    const object = pending.pop();
    if (Object(object) !== object || seen.has(object)) continue;
    seen.add(object);
    pending.push(Object.getPrototypeOf(Object.freeze(object)));
    for (const key of Reflect.ownKeys(object)) {
      const { value, get, set } = Object.getOwnPropertyDescriptor(object, key);
      pending.push(value ?? get);
      if (set) pending.push(set);
    }
  }
})();
