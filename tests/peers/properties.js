// Converts between the drivers' JSON notation for properties and the values that rhea encodes.
import rhea from "rhea";

const typed = {
  long: rhea.types.wrap_long,
  timestamp: (milliseconds) => new Date(milliseconds),
  uuid: (text) => rhea.types.wrap_uuid(rhea.string_to_uuid(text)),
  hex: (text) => Buffer.from(text, "hex"),
};

const mapValues = (object, convert) =>
  Object.fromEntries(Object.entries(object ?? {}).map(([name, value]) => [name, convert(value)]));

export const fromJson = (properties) =>
  mapValues(properties, (value) => {
    if (value === null || typeof value !== "object") return value;
    const [[type, content]] = Object.entries(value);
    return typed[type](content);
  });

// The SDK copies a Buffer property into a plain object with a member for each byte.
export const toJson = (properties) =>
  mapValues(properties, (value) =>
    value !== null && typeof value === "object" ? { hex: Buffer.from(Object.values(value)).toString("hex") } : value,
  );
