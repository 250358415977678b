// Microsoft's JavaScript libraries, as a check on the blob store. Arguments: an action, a storage
// connection string and, except for `sas`, a container.
const { BlobServiceClient, AccountSASPermissions } = require("@azure/storage-blob");

async function main(action, connectionString, container) {
  const service = BlobServiceClient.fromConnectionString(connectionString);
  if (action === "sas") {
    const expiry = new Date(Date.now() + 3_600_000);
    return service.generateAccountSasUrl(expiry, AccountSASPermissions.parse("rwdlc"), "sco").split("?")[1];
  }
  const { BlobCheckpointStore } = await import(require.resolve("@azure/eventhubs-checkpointstore-blob"));
  const store = new BlobCheckpointStore(service.getContainerClient(container));
  const hub = { fullyQualifiedNamespace: "plant.example.test", eventHubName: "readings", consumerGroup: "$Default" };
  const found = {
    checkpoints: await store.listCheckpoints(...Object.values(hub)),
    ownership: await store.listOwnership(...Object.values(hub)),
  };
  await store.updateCheckpoint({ ...hub, partitionId: "1", offset: "800", sequenceNumber: 80 });
  await store.claimOwnership([{ ...found.ownership[1], ownerId: "javascript" }]);
  return found;
}

main(...process.argv.slice(2)).then((result) => console.log(JSON.stringify(result)));
