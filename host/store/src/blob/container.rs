//! The few operations on a blob container that Hubcap needs. A missing container reads as an empty one.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use azure_core::Bytes;
use azure_core::error::ErrorKind;
use azure_core::http::headers::{ETAG, HeaderName, Headers};
use azure_core::http::{Etag, StatusCode};
use azure_core::time::parse_rfc7231;
use azure_storage_blob::models::{
    BlobClientSetMetadataOptions, BlobClientUploadOptions, BlobContainerClientListBlobsOptions, BlobItem,
    BlockBlobClientCommitBlockListOptions, BlockLookupList, LeaseStatus, ListBlobsIncludeItem,
};
use azure_storage_blob::{BlobContainerClient, BlobContainerClientOptions};
use futures_util::TryStreamExt;
use hubcap_azure::http;

use super::signer::Signer;
use crate::Error;

/// Known to every cloud and to Azurite, unlike the SDK's default.
const API_VERSION: &str = "2023-11-03";
/// Contents up to this size go in one request.
const LARGEST_PUT: Option<NonZero<u64>> = NonZero::new(256 << 20);
/// The service's times are whole seconds.
const CLOCK_STEP: Duration = Duration::from_secs(1);

/// Keys are in lower case.
pub(crate) type Metadata = HashMap<String, String>;

/// A blob, without its contents.
pub(crate) struct Entry {
    pub name: String,
    pub metadata: Metadata,
    /// Without quotes.
    pub etag: Option<String>,
    pub modified: Option<SystemTime>,
    /// At least this long had passed since `modified`, by the service's own clock.
    pub age: Duration,
    pub leased: bool,
}

/// What must be true of a blob for a write to happen.
#[derive(Clone, Copy)]
pub(crate) enum Expect<'a> {
    Absent,
    Version(&'a str),
    Anything,
}

pub(crate) enum Outcome {
    /// With the new ETag.
    Written(Option<String>),
    Conflict,
}

pub(crate) struct Container {
    name: String,
    client: BlobContainerClient,
    signer: Arc<Signer>,
}

impl Container {
    pub fn new(signer: &Arc<Signer>, name: &str) -> Result<Self, Error> {
        let is_word = |word: &str| {
            !word.is_empty() && word.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
        };
        if !(3..=63).contains(&name.len()) || !name.split('-').all(is_word) {
            return Err(Error::invalid(format!(
                "the container {name:?} must be 3 to 63 lower-case letters, digits and single hyphens"
            )));
        }
        let mut url = signer.endpoint.clone();
        url.set_path(&format!("{}/{name}", signer.endpoint.path().trim_end_matches('/')));
        let options = BlobContainerClientOptions {
            client_options: http::client_options(signer.clone()),
            version: API_VERSION.into(),
        };
        let client = BlobContainerClient::new(url, None, Some(options)).map_err(Error::invalid)?;
        Ok(Self { name: name.to_owned(), client, signer: signer.clone() })
    }

    pub fn place(&self, blob: &str) -> String {
        format!("{}/{blob}", self.name)
    }

    pub fn requests(&self) -> u64 {
        self.signer.requests()
    }

    pub async fn list(&self, prefix: &str) -> Result<Vec<Entry>, Error> {
        let mut entries = Vec::new();
        self.visit(prefix, usize::MAX, |entry| entries.push(entry)).await?;
        Ok(entries)
    }

    /// Shows the blobs under `prefix` to `each`, and says whether `max_pages` were enough for all of them.
    pub async fn visit(
        &self,
        prefix: &str,
        max_pages: usize,
        mut each: impl FnMut(Entry) + Send,
    ) -> Result<bool, Error> {
        let options = BlobContainerClientListBlobsOptions {
            prefix: (!prefix.is_empty()).then(|| prefix.to_owned()),
            include: Some(vec![ListBlobsIncludeItem::Metadata]),
            ..Default::default()
        };
        let mut pages =
            self.client.list_blobs(Some(options)).map_err(|error| self.explain("list", &error))?.into_pages();
        for _ in 0..max_pages {
            let Some(page) = self.if_present("list", pages.try_next().await)?.flatten() else {
                return Ok(true);
            };
            let now = time(page.headers(), "date");
            let page = page.into_model().map_err(|error| self.explain("list", &error))?;
            // Every field is optional to the parser, so any XML would pass for an empty listing.
            if page.container_name.is_none() {
                return Err(self.explain("list", &ErrorKind::DataConversion.into()));
            }
            page.blob_items.into_iter().filter_map(|item| listed(item, now)).for_each(&mut each);
            if page.next_marker.is_none_or(|marker| marker.is_empty()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub async fn entry(&self, name: &str) -> Result<Option<Entry>, Error> {
        let reply = self.client.blob_client(name).get_properties(None).await;
        Ok(self.if_present("read", reply)?.map(|reply| {
            let headers = reply.headers();
            let metadata = headers.iter().filter_map(|(name, value)| {
                Some((name.as_str().strip_prefix("x-ms-meta-")?.to_owned(), value.as_str().to_owned()))
            });
            let modified = time(headers, "last-modified");
            Entry {
                name: name.to_owned(),
                metadata: metadata.collect(),
                etag: headers.get_optional_str(&ETAG).map(unquoted),
                modified,
                age: age(modified, time(headers, "date")),
                leased: headers.get_optional_str(&HeaderName::from_static("x-ms-lease-status"))
                    == Some("locked"),
            }
        }))
    }

    /// Replaces a blob's metadata in place, and uploads it only if it is absent.
    pub async fn set_metadata(
        &self,
        name: &str,
        metadata: &Metadata,
        expect: Expect<'_>,
    ) -> Result<Outcome, Error> {
        let if_match = match expect {
            Expect::Absent => return self.create_blob(name, metadata).await,
            Expect::Version(etag) => Some(Etag::from(format!("\"{}\"", unquoted(etag)))),
            Expect::Anything => None,
        };
        let options = BlobClientSetMetadataOptions { if_match, ..Default::default() };
        match self.client.blob_client(name).set_metadata(metadata, Some(options)).await {
            Ok(reply) => Ok(Outcome::Written(reply.headers().get_optional_str(&ETAG).map(unquoted))),
            Err(error) if is_missing(&error) => self.create_blob(name, metadata).await,
            Err(error) => self.conflict(&error),
        }
    }

    async fn create_blob(&self, name: &str, metadata: &Metadata) -> Result<Outcome, Error> {
        let options = BlobClientUploadOptions {
            metadata: Some(metadata.clone()),
            if_none_match: Some(Etag::from("*")),
            ..Default::default()
        };
        match self.put(name, Vec::new(), options).await? {
            Ok(etag) => Ok(Outcome::Written(etag)),
            Err(error) => self.conflict(&error),
        }
    }

    pub async fn upload(&self, name: &str, contents: Vec<u8>) -> Result<(), Error> {
        let options = BlobClientUploadOptions { partition_size: LARGEST_PUT, ..Default::default() };
        self.put(name, contents, options).await?.map(drop).map_err(|error| self.explain("write to", &error))
    }

    /// Uploads, unless the blob exists.
    pub async fn upload_new(&self, name: &str, contents: Bytes) -> Result<(), Error> {
        let if_none_match = Some(Etag::from("*"));
        let options =
            BlobClientUploadOptions { partition_size: LARGEST_PUT, if_none_match, ..Default::default() };
        self.put(name, contents, options).await?.map(drop).or_else(|error| self.conflict(&error).map(drop))
    }

    /// Stores a block that no reader sees yet, after making the container if need be.
    pub async fn stage_block(&self, name: &str, number: u32, contents: Bytes) -> Result<(), Error> {
        let (blob, id) = (self.client.blob_client(name).block_blob_client(), number.to_be_bytes());
        let stage = || blob.stage_block(&id, contents.len() as u64, contents.clone().into(), None);
        let mut outcome = stage().await;
        if outcome.as_ref().is_err_and(is_missing) {
            self.create().await?;
            outcome = stage().await;
        }
        outcome.map(drop).map_err(|error| self.explain("write to", &error))
    }

    /// Makes a blob of its first `count` blocks, unless it exists. Gives false if any of them is gone.
    pub async fn commit_blocks(&self, name: &str, count: u32) -> Result<bool, Error> {
        let latest = Some((0..count).map(|number| number.to_be_bytes().to_vec()).collect());
        let list = BlockLookupList { latest, ..Default::default() }.try_into().map_err(Error::invalid)?;
        let options = BlockBlobClientCommitBlockListOptions {
            if_none_match: Some(Etag::from("*")),
            ..Default::default()
        };
        match self.client.blob_client(name).block_blob_client().commit_block_list(list, Some(options)).await {
            Ok(_) => Ok(true),
            Err(error) if code(&error) == "InvalidBlockList" || is_missing(&error) => Ok(false),
            Err(error) => self.conflict(&error).map(|_| true),
        }
    }

    /// Uploads, after making the container if need be. The outer error is that of making it.
    async fn put(
        &self,
        name: &str,
        contents: impl Into<Bytes>,
        options: BlobClientUploadOptions<'_>,
    ) -> Result<azure_core::Result<Option<String>>, Error> {
        let (blob, contents): (_, Bytes) = (self.client.blob_client(name), contents.into());
        let upload = || blob.upload(contents.clone().into(), Some(options.clone()));
        let mut outcome = upload().await;
        if outcome.as_ref().is_err_and(is_missing) {
            self.create().await?;
            outcome = upload().await;
        }
        Ok(outcome.map(|written| written.etag.map(|etag| unquoted(etag.as_ref()))))
    }

    async fn create(&self) -> Result<(), Error> {
        match self.client.create(None).await {
            Err(error) if code(&error) != "ContainerAlreadyExists" => {
                Err(self.explain("create the missing", &error))
            }
            _ => Ok(()),
        }
    }

    /// Makes the container unless it exists. It asks with a listing, which a SAS for one container may do.
    pub async fn ensure(&self) -> Result<(), Error> {
        let options = BlobContainerClientListBlobsOptions { maxresults: Some(1), ..Default::default() };
        let mut pages =
            self.client.list_blobs(Some(options)).map_err(|error| self.explain("list", &error))?.into_pages();
        match self.if_present("list", pages.try_next().await)? {
            Some(_) => Ok(()),
            None => self.create().await,
        }
    }

    pub async fn download(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        let download = async { self.client.blob_client(name).download(None).await?.body.collect().await };
        Ok(self.if_present("read", download.await)?.map(Vec::from))
    }

    pub async fn delete(&self, name: &str) -> Result<(), Error> {
        self.if_present("delete from", self.client.blob_client(name).delete(None).await).map(drop)
    }

    fn if_present<T>(&self, action: &str, outcome: azure_core::Result<T>) -> Result<Option<T>, Error> {
        match outcome {
            Err(error) if is_missing(&error) => Ok(None),
            outcome => outcome.map(Some).map_err(|error| self.explain(action, &error)),
        }
    }

    fn conflict(&self, error: &azure_core::Error) -> Result<Outcome, Error> {
        let precondition_failed = error.http_status() == Some(StatusCode::PreconditionFailed);
        if code(error) == "BlobAlreadyExists" || (precondition_failed && !code(error).starts_with("Lease")) {
            return Ok(Outcome::Conflict);
        }
        Err(self.explain("write to", error))
    }

    /// Gives the status and the code only: the body of a refusal repeats the signature.
    fn explain(&self, action: &str, error: &azure_core::Error) -> Error {
        let failed = format!("cannot {action} container {}", self.client.url());
        let Some(status) = error.http_status() else {
            return match http::find::<Error>(error) {
                Some(cause) => cause.clone().context(failed),
                None => Error::retry(format!("{failed}: the reply is not what Azure Storage sends")),
            };
        };
        let text = format!("{failed}: HTTP {status} {}", code(error)).trim_end().to_owned();
        match u16::from(status) {
            401 | 403 => Error::refused(format!("{text}; {}", self.signer.advice())),
            409 | 412 if !code(error).starts_with("Lease") => Error::retry(text),
            _ if http::is_transient(status) => Error::retry(text),
            _ => Error::refused(text),
        }
    }
}

fn code(error: &azure_core::Error) -> &str {
    match error.kind() {
        ErrorKind::HttpResponse { error_code: Some(code), .. } if code.chars().all(char::is_alphabetic) => {
            code
        }
        _ => "",
    }
}

/// A bare 404 may come from a proxy or a wrong address, and must not read as "no checkpoint".
fn is_missing(error: &azure_core::Error) -> bool {
    matches!(code(error), "BlobNotFound" | "ContainerNotFound")
}

fn listed(item: BlobItem, now: Option<SystemTime>) -> Option<Entry> {
    let properties = item.properties.unwrap_or_default();
    let metadata = item.metadata.and_then(|metadata| metadata.values).unwrap_or_default();
    let modified = properties.last_modified.map(SystemTime::from);
    Some(Entry {
        name: item.name?,
        metadata: metadata.into_iter().map(|(key, value)| (key.to_lowercase(), value)).collect(),
        etag: properties.etag.map(|etag| unquoted(etag.as_ref())),
        modified,
        age: age(modified, now),
        leased: properties.lease_status == Some(LeaseStatus::Locked),
    })
}

fn age(modified: Option<SystemTime>, now: Option<SystemTime>) -> Duration {
    let age = modified.and_then(|modified| now.unwrap_or_else(SystemTime::now).duration_since(modified).ok());
    age.unwrap_or_default().saturating_sub(CLOCK_STEP)
}

fn time(headers: &Headers, name: &'static str) -> Option<SystemTime> {
    parse_rfc7231(headers.get_optional_str(&HeaderName::from_static(name))?).ok().map(SystemTime::from)
}

fn unquoted(etag: &str) -> String {
    etag.trim_matches('"').to_owned()
}
