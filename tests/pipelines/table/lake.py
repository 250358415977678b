"""pyiceberg, driven by one JSON request per line: a reader, a second writer, and a REST catalog.

The REST catalog is a thin HTTP layer. pyiceberg parses each commit, checks its requirements and applies it.
"""

import base64
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlparse

import pyarrow as pa
from azure.eventhub.extensions.checkpointstoreblob._vendor.storage.blob import ContainerClient
from pyiceberg import exceptions
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.schema import Schema
from pyiceberg.table import CommitTableRequest
from pyiceberg.table.update import RemoveSnapshotRefUpdate, SetSnapshotRefUpdate

FOLDER = Path(sys.argv[1])
TABLE = "plant.readings"
TOKEN = "catalog-token"
AZURE = "abfss://lake@devstoreaccount1.dfs.core.windows.net"
STATUS = {
    exceptions.NoSuchTableError: 404,
    exceptions.NoSuchNamespaceError: 404,
    exceptions.CommitFailedException: 409,
    exceptions.TableAlreadyExistsError: 409,
    exceptions.NamespaceAlreadyExistsError: 409,
}

faults = []
counts = {"commits": 0, "conflicts": 0, "held": 0}
released = threading.Event()
hides_history = threading.Event()


class Downloaded(PyArrowFileIO):
    """Reads Azure locations from the copy that `download` made."""

    def new_input(self, location):
        return super().new_input(location.replace(AZURE, str(FOLDER / "downloaded")))


def catalog():
    FOLDER.mkdir(exist_ok=True)
    options = {"uri": f"sqlite:///{FOLDER}/catalog.db", "py-io-impl": "__main__.Downloaded"}
    return SqlCatalog("hubcap", warehouse=f"file://{FOLDER}", **options)


def described(table):
    metadata = json.loads(table.metadata.model_dump_json())
    if hides_history.is_set():
        current = [it for it in metadata["snapshots"] if it["snapshot-id"] == metadata["current-snapshot-id"]]
        metadata |= {"snapshots": current, "snapshot-log": [], "metadata-log": []}
    return 200, {"metadata-location": table.metadata_location, "metadata": metadata}


class Rest(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(None)

    def do_POST(self):
        self.answer(json.loads(self.rfile.read(int(self.headers["content-length"]))))

    def answer(self, body):
        try:
            status, reply = self.route([unquote(part) for part in urlparse(self.path).path.split("/")], body)
        except tuple(STATUS) as error:
            status = STATUS[type(error)]
            counts["conflicts"] += status == 409
            reply = {"error": {"message": str(error), "type": type(error).__name__, "code": status}}
        if status:
            encoded = json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("content-length", str(len(encoded)))
            self.end_headers()
            self.wfile.write(encoded)

    def route(self, path, body):
        if self.headers["authorization"] != f"Bearer {TOKEN}":
            return 401, {"error": {"message": "Not authorized", "code": 401}}
        match path[1:], body:
            case ["v1", "config"], None:
                return 200, {"defaults": {}, "overrides": {"prefix": "main", "uri": self.server.decoy}}
            case ["v1", "main", "namespaces"], {"namespace": namespace}:
                catalog().create_namespace(tuple(namespace))
                return 200, body
            case ["v1", "main", "namespaces", namespace, "tables"], {"name": name, "schema": schema}:
                name, schema = (namespace, name), Schema.model_validate(schema)
                return described(catalog().create_table(name, schema, properties=body["properties"]))
            case ["v1", "main", "namespaces", namespace, "tables", name], None:
                return described(catalog().load_table((namespace, name)))
            case ["v1", "main", "namespaces", namespace, "tables", name], _:
                return self.commit((namespace, name), CommitTableRequest.model_validate(body))
        return 400, {"error": {"message": "No such route", "code": 400}}

    def commit(self, name, request):
        fault = faults.pop(0) if faults else None
        if fault == "fail":
            return 503, {}
        if fault == "hold":
            counts["held"] += 1
            released.wait()
        catalog().commit_table(catalog().load_table(name), request.requirements, request.updates)
        counts["commits"] += 1
        if fault == "hang":
            released.wait()
        return (None, None) if fault in ("drop", "hang") else described(catalog().load_table(name))

    def log_message(self, *_):
        pass


def serve(decoy):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Rest)
    server.decoy = decoy
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def read():
    table = catalog().load_table(TABLE)
    return {
        "types": {field.name: str(field.field_type) for field in table.schema().fields},
        "rows": table.scan().to_arrow().to_pylist(),
        "summaries": [snapshot.summary.additional_properties for snapshot in table.snapshots()],
        "files": len(list(table.scan().plan_files())),
    }


def create(fields, partition_by=None, properties=None):
    catalog().create_namespace("plant")
    fields = [{"id": number, "required": False} | field for number, field in enumerate(fields, 1)]
    table = catalog().create_table(
        TABLE, Schema.model_validate({"fields": fields}), properties=properties or {}
    )
    if partition_by:
        table.update_spec().add_identity(partition_by).commit()


def append(row):
    table = catalog().load_table(TABLE)
    table.append(pa.Table.from_pylist([row], schema=table.schema().as_arrow()))


def expire():
    """Leaves only the current snapshot."""
    table = catalog().load_table(TABLE)
    others = [it.snapshot_id for it in table.snapshots() if it != table.current_snapshot()]
    table.maintenance.expire_snapshots().by_ids(others).commit()


def roll_back(to):
    """Makes the snapshot at this place in time current. With none, it empties the table as a replace does."""
    table = catalog().load_table(TABLE)
    update = RemoveSnapshotRefUpdate(ref_name="main")
    if to is not None:
        snapshot = sorted(table.snapshots(), key=lambda snapshot: snapshot.sequence_number)[to]
        update = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=snapshot.snapshot_id)
    catalog().commit_table(table, (), (update,))


def register(location):
    catalog().create_namespace_if_not_exists("plant")
    catalog().register_table(TABLE, location)


def upload(connection_string, path):
    """Restores containers from a JSON file of each blob's metadata and base64."""
    for name, blobs in json.loads(Path(path).read_text()).items():
        container = ContainerClient.from_connection_string(connection_string, name)
        container.create_container()
        for blob, saved in blobs.items():
            container.upload_blob(blob, base64.b64decode(saved["base64"]), metadata=saved["metadata"])


def download(connection_string):
    container = ContainerClient.from_connection_string(connection_string, "lake")
    for blob in container.list_blobs():
        path = FOLDER / "downloaded" / blob.name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(container.download_blob(blob.name).readall())


FUNCTIONS = (serve, read, create, append, expire, roll_back, register, upload, download)
ACTIONS = {action.__name__: action for action in FUNCTIONS} | {
    "hide_history": hides_history.set,
    "script": lambda commits: faults.extend(commits),
    "counts": lambda: counts,
    "release": released.set,
}

for line in sys.stdin:
    action, arguments = json.loads(line)
    print(json.dumps(ACTIONS[action](**arguments), default=str), flush=True)
