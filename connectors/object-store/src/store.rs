//! Opening a bucket or a folder, and what its errors mean.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use millstream_connect::bad_setting;
use millstream_connect::kit::{io_failure, outage, prepare_tls};
use millstream_core::{Error, ErrorKind};
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt, RetryConfig};
use schemars::JsonSchema;
use serde::Deserialize;

/// Longer outages are the worker's to wait out, which shows them in the status.
const RETRY_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) type Store = Arc<dyn ObjectStore>;

#[derive(Clone, Default, Deserialize, JsonSchema)]
pub(crate) struct S3 {
    /// The URL of a server other than Amazon's. The default is `AWS_ENDPOINT`.
    endpoint: Option<String>,
    /// The default is `AWS_REGION`, or else `us-east-1`.
    region: Option<String>,
    /// The default is `AWS_ACCESS_KEY_ID`, or else the machine's or the pod's role.
    access_key_id: Option<String>,
    /// The default is `AWS_SECRET_ACCESS_KEY`.
    secret_access_key: Option<String>,
}

pub(crate) fn check_url(url: &str) -> Result<(), Error> {
    match url.split_once("://") {
        Some(("s3", rest)) if !rest.is_empty() && !rest.starts_with('/') => Ok(()),
        Some(("file", _)) => Ok(()),
        None if !url.is_empty() => Ok(()),
        _ => Err(bad_setting("url", "it takes s3://BUCKET/PREFIX, or the path of a folder")),
    }
}

pub(crate) fn folder_of(url: &str) -> Option<&std::path::Path> {
    (!url.starts_with("s3://")).then(|| url.trim_start_matches("file://").as_ref())
}

pub(crate) fn open(url: &str, s3: &S3) -> Result<Store, Error> {
    if let Some(folder) = folder_of(url) {
        let store = LocalFileSystem::new_with_prefix(folder)
            .map_err(|_| bad_setting("url", format_args!("there is no folder {url}")))?;
        return Ok(Arc::new(store.with_fsync(true)));
    }
    prepare_tls();
    let place = url.trim_start_matches("s3://");
    let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
    let retries = RetryConfig { retry_timeout: RETRY_TIMEOUT, ..RetryConfig::default() };
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retries);
    builder = s3
        .endpoint
        .iter()
        .fold(builder, |it, url| it.with_endpoint(url).with_allow_http(url.starts_with("http://")));
    builder = s3.region.iter().fold(builder, AmazonS3Builder::with_region);
    builder = s3.access_key_id.iter().fold(builder, AmazonS3Builder::with_access_key_id);
    builder = s3.secret_access_key.iter().fold(builder, AmazonS3Builder::with_secret_access_key);
    let prefix = Path::parse(prefix).map_err(|cause| bad_setting("url", cause))?;
    Ok(Arc::new(PrefixStore::new(
        builder.build().map_err(|cause| bad_setting("s3", cause))?,
        prefix,
    )))
}

pub(crate) async fn read(store: &Store, path: &Path) -> Result<Option<Bytes>, Error> {
    match async { store.get(path).await?.bytes().await }.await {
        Err(object_store::Error::NotFound { source, .. })
            if !source.to_string().contains("NoSuchBucket") =>
        {
            Ok(None)
        }
        read => read.map(Some).map_err(failure),
    }
}

pub(crate) fn failure(error: object_store::Error) -> Error {
    let text = format!("{:.600}", error.to_string());
    let mut causes =
        std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
    match &error {
        object_store::Error::Generic { store: "LocalFileSystem", .. } => {
            match causes.find_map(|it| it.downcast_ref()) {
                Some(cause) => Error::new(io_failure("", cause).kind(), text),
                None => Error::new(ErrorKind::Io, text),
            }
        }
        _ if ["400 Bad Request", "403 Forbidden", "NoSuchBucket", "redirect"]
            .iter()
            .any(|it| text.contains(it)) =>
        {
            Error::new(ErrorKind::Invalid, text)
        }
        object_store::Error::Generic { .. } | object_store::Error::NotFound { .. } => outage(text),
        _ => Error::new(ErrorKind::Invalid, text),
    }
}
