"""Reads an archive with DuckDB and with Python's own decompressors, and prints its objects as JSON.

Usage: archive_reader.py FOLDER [CONNECTION_STRING CONTAINER]
With a container, its blobs are first copied to FOLDER.
"""

import gzip
import io
import json
import sys
from pathlib import Path

import duckdb
import zstandard
from azure.storage.blob import ContainerClient


def download(folder: Path, connection_string: str, container: str) -> None:
    client = ContainerClient.from_connection_string(connection_string, container, api_version="2023-11-03")
    for name in client.list_blob_names():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(client.download_blob(name).readall())


def lines(path: Path) -> list[bytes]:
    data = path.read_bytes()
    if path.suffix == ".gz":
        data = gzip.decompress(data)
    elif path.suffix == ".zst":
        data = zstandard.ZstdDecompressor().stream_reader(io.BytesIO(data), read_across_frames=True).read()
    return data.splitlines()


def main(folder: Path) -> None:
    paths = sorted(path for path in folder.rglob("*.jsonl*") if path.is_file())
    objects = {str(path.relative_to(folder)): [json.loads(line) for line in lines(path)] for path in paths}
    if paths:
        database = duckdb.connect(config={"autoinstall_known_extensions": False})
        counted = database.execute("select count(*) from read_ndjson_objects(?)", [f"{folder}/**/*.jsonl*"])
        if counted.fetchone() != (sum(map(len, objects.values())),):
            sys.exit("DuckDB counts other records than Python does")
    json.dump(objects, sys.stdout)


if __name__ == "__main__":
    if len(sys.argv) > 2:
        download(Path(sys.argv[1]), sys.argv[2], sys.argv[3])
    main(Path(sys.argv[1]))
