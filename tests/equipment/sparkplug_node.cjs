// The edge node Plant/javascript, on sparkplug-client. Its arguments are the broker's. Once it is
// born, its device "kit" sends a metric of each type twice: in its birth, and then by alias.

const { newClient } = require("sparkplug-client");
const Long = require("long");

const VALUES = {
  Int8: -128,
  Int16: -87,
  Int32: -(2 ** 31),
  Int64: Long.fromString("-9007199254740993"),
  UInt8: 255,
  UInt16: 65449,
  UInt32: 2 ** 32 - 87,
  UInt64: Long.fromString("18446744073709551615", true),
  Float: 0.1,
  Double: 0.1 + 0.2,
  Boolean: true,
  String: "Füller",
  DateTime: Date.parse("2026-03-01T06:00:00.250Z"),
  Text: "two\nlines",
  UUID: "00000000-0000-0000-0000-000000000001",
  Bytes: Buffer.from([0, 255]),
};
const metrics = [
  ...Object.entries(VALUES).map(([type, value]) => ({ name: type, type, value })),
  { name: "Null", type: "Int32", value: null },
  {
    name: "Stale",
    type: "Double",
    value: 1.5,
    properties: { Quality: { type: "Int32", value: 500 }, engUnit: { type: "String", value: "kg" } },
  },
  {
    name: "Motor",
    type: "Template",
    value: { isDefinition: false, metrics: [{ name: "Speed", type: "Int16", value: -3 }] },
  },
  {
    name: "Table",
    type: "DataSet",
    value: { numOfColumns: 2, columns: ["n", "s"], types: ["Int16", "String"], rows: [[-1, "a"]] },
  },
].map((metric, index) => ({ ...metric, alias: 10 + index }));

const client = newClient({
  serverUrl: `tcp://${process.argv[2]}:${process.argv[3]}`,
  username: "",
  password: "",
  groupId: "Plant",
  edgeNode: "javascript",
  clientId: "javascript",
});
client.on("birth", () => {
  const byAlias = metrics.map((metric) => ({ ...metric, name: undefined }));
  client.publishNodeBirth({ timestamp: Date.now(), metrics: [] });
  client.publishDeviceBirth("kit", { timestamp: Date.now(), metrics });
  client.publishDeviceData("kit", { timestamp: Date.now(), metrics: byAlias });
  console.log("ok");
});
process.stdin.on("end", () => process.exit(0)).resume();
