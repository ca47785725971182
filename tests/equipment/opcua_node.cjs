// An OPC UA server on node-opcua. It keeps its certificates in the present folder.
//
// Settings: FIRST, the counter's first value. HISTORY, how many values that keeps.
// Commands: `alarm on` and `alarm off`.

const fs = require("node:fs");
const readline = require("node:readline");
const ua = require("node-opcua");

async function main() {
  const [host, port] = process.argv.slice(2);
  const manager = (rootFolder) =>
    new ua.OPCUACertificateManager({ rootFolder, automaticallyAcceptUnknownCertificate: true });
  const server = new ua.OPCUAServer({
    host,
    hostname: host,
    port: Number(port),
    // By default it keeps one change in 50 ms.
    serverCapabilities: { minSupportedSampleRate: 0 },
    serverCertificateManager: manager("pki"),
    userCertificateManager: manager("users"),
  });
  await server.initialize();

  const addresses = server.engine.addressSpace;
  const space = addresses.registerNamespace("urn:plant");
  const filler = space.addObject({
    browseName: "Filler",
    organizedBy: addresses.rootFolder.objects,
    eventSourceOf: addresses.rootFolder.objects.server,
    eventNotifier: 1,
  });
  const variable = space.addVariable({
    nodeId: "s=Counter",
    browseName: "Counter",
    componentOf: filler,
    dataType: "UInt32",
    minimumSamplingInterval: 0,
  });
  if (process.env.HISTORY) {
    addresses.installHistoricalDataNode(variable, { maxOnlineValues: Number(process.env.HISTORY) });
  }
  const alarm = space.instantiateAlarmCondition("AlarmConditionType", {
    browseName: "Jam",
    conditionName: "Jam",
    componentOf: filler,
    conditionSource: filler,
    inputNode: variable,
  });

  let counter = Number(process.env.FIRST ?? 1) - 1;
  const set = () => {
    const time = new Date();
    variable.setValueFromSource({ dataType: "UInt32", value: counter }, ua.StatusCodes.Good, time);
    return time.getTime();
  };
  const count = () => {
    counter++;
    fs.writeSync(1, `${counter} ${set()}\n`);
  };
  set();
  await server.start();
  fs.writeSync(1, "ok\n");

  let timer;
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [command, argument] = line.split(" ");
    if (command === "count") {
      Array.from({ length: Number(argument) }, count);
    } else if (command === "run") {
      clearInterval(timer);
      timer = Number(argument) ? setInterval(count, Number(argument)) : undefined;
    } else {
      alarm[argument === "on" ? "activateAlarm" : "deactivateAlarm"]();
      alarm.raiseNewCondition({ message: `Jam ${argument}`, severity: 700, retain: true });
    }
    fs.writeSync(1, "ok\n");
  }
  process.exit(0);
}

main();
