// Uploads blobs, then prints the metadata of every blob in the container, by name.
// Arguments: a storage connection string, a container, and a JSON array of { name, metadata, body }.
const { ContainerClient } = require("@azure/storage-blob");

async function main(connectionString, containerName, uploads) {
  const container = new ContainerClient(connectionString, containerName);
  for (const { name, metadata, body = "" } of JSON.parse(uploads)) {
    await container.uploadBlockBlob(name, body, Buffer.byteLength(body), { metadata });
  }
  const found = {};
  for await (const blob of container.listBlobsFlat({ includeMetadata: true })) {
    found[blob.name] = blob.metadata ?? {};
  }
  return found;
}

main(...process.argv.slice(2)).then((found) => console.log(JSON.stringify(found)));
