//! Signs in to the Azure storage account of a table or an archive.

use std::path::Path;

use hubcap_error::Error;
use hubcap_settings::{Connection, Identity, Secret};
use hubcap_store::BlobFiles;
use url::Url;

use crate::Environment;

pub(crate) fn open(
    endpoint: &Url,
    connection_string: Option<&Secret>,
    identity: &Identity,
    ca_file: Option<&Path>,
    environment: &Environment,
) -> Result<BlobFiles, Error> {
    let mut connection = Connection { identity: identity.clone(), ..Connection::default() };
    connection.checkpoint.connection_string = connection_string.cloned();
    connection.checkpoint.endpoint = Some(endpoint.to_string());
    BlobFiles::new(&connection, &environment.network.configured(None, ca_file).map_err(Error::invalid)?)
}

/// The store's messages name the keys of a checkpoint store. `address_key` is the destination's key for its address.
pub(crate) fn in_our_terms(message: &str, address_key: &str) -> String {
    message
        .replace("checkpoint.connection_string", "storage_connection_string")
        .replace("checkpoint.endpoint", address_key)
}
