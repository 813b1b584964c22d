//! Tables in S3, or in a store that speaks its protocol.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use binspool_io::blocking::EventLoop;
use binspool_io::password::Password;
use binspool_io::url::Parameters;
use binspool_types::error::Error;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, AwsAuthorizer};
use object_store::client::HttpRequest;
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStore, ObjectStoreExt, RetryConfig};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::http::HttpBridge;
use super::local::require_readable;
use crate::iceberg::transport::{Bytes, Properties, ReadAt, Upload, damaged, missing};

const PART_BYTES: usize = 8 << 20;
/// Vended credentials differ for each table, and change.
const MOST_STORES: usize = 64;
const LONGEST_MESSAGE: usize = 500;

/// The settings in the sink's URL. They override the catalog's, which override the `AWS_` variables.
#[derive(Clone, Default)]
pub struct S3Settings {
    endpoint: Option<String>,
    region: Option<String>,
    key: Option<(String, Password)>,
    /// Whether to ask the machine's metadata service for credentials.
    uses_instance_role: bool,
    tls_parameters: String,
    allows_plain: bool,
}

pub struct S3Client {
    settings: S3Settings,
    runtime: OnceCell<(Arc<EventLoop>, HttpBridge)>,
    /// By folder.
    grants: RefCell<BTreeMap<String, Properties>>,
    /// By bucket and grant.
    stores: RefCell<BTreeMap<(String, Properties), AmazonS3>>,
}

pub struct S3Object {
    store: AmazonS3,
    events: Arc<EventLoop>,
    location: String,
    path: Path,
}

struct S3Upload {
    object: S3Object,
    buffer: Vec<u8>,
    parts: Option<Box<dyn MultipartUpload>>,
}

impl S3Settings {
    pub fn take(parameters: &mut Parameters) -> Result<Self, Error> {
        let mut text = |name| parameters.take(name, str::parse::<String>);
        let (endpoint, region, key_id) = (
            text("s3.endpoint")?,
            text("s3.region")?,
            text("s3.access-key-id")?,
        );
        let [mode, ca] = [text("s3.ssl-mode")?, text("s3.ssl-ca")?];
        let secret = parameters
            .take_path("s3.secret-file")?
            .map(|it| Password::from_file("s3.secret-file", &it))
            .transpose()?;
        if key_id.is_some() != secret.is_some() {
            return Err(parameters.invalid(
                "has only one of s3.access-key-id and s3.secret-file",
                "Give both, or neither",
            ));
        }
        if endpoint.as_ref().is_some_and(|it| {
            !["http://", "https://"]
                .iter()
                .any(|scheme| it.starts_with(scheme))
                || it.contains('@')
                || it.parse::<hyper::Uri>().is_err()
        }) {
            return Err(parameters.invalid(
                "has an invalid s3.endpoint",
                "Write it as https://host[:port]",
            ));
        }
        let allows_plain = mode
            .as_deref()
            .is_some_and(|it| it.eq_ignore_ascii_case("disabled"));
        let tls =
            [("ssl-mode", mode.filter(|_| !allows_plain)), ("ssl-ca", ca)].map(|(name, value)| {
                Some(format!(
                    "{name}={}&",
                    utf8_percent_encode(&value?, NON_ALPHANUMERIC)
                ))
            });
        let tls_parameters: String = tls.into_iter().flatten().collect();
        super::http::server_of(&hyper::Uri::from_static("https://s3"), &tls_parameters)?;
        Ok(Self {
            endpoint,
            region,
            key: key_id.zip(secret),
            uses_instance_role: parameters
                .take("s3.instance-role", str::parse)?
                .unwrap_or(false),
            tls_parameters,
            allows_plain,
        })
    }
}

impl S3Client {
    pub fn new(settings: S3Settings) -> Self {
        Self {
            settings,
            runtime: OnceCell::new(),
            grants: RefCell::default(),
            stores: RefCell::default(),
        }
    }

    pub fn grant(&self, folder: &str, mut config: Properties) {
        config.retain(|key, _| key.starts_with("s3.") || key == "client.region");
        self.grants.borrow_mut().insert(folder.to_owned(), config);
    }

    fn runtime(&self) -> Result<&(Arc<EventLoop>, HttpBridge), Error> {
        if let Some(runtime) = self.runtime.get() {
            return Ok(runtime);
        }
        let events = Arc::new(EventLoop::new()?);
        Ok(self.runtime.get_or_init(|| {
            (
                events,
                HttpBridge::start(self.settings.tls_parameters.clone()),
            )
        }))
    }

    fn builder(&self, granted: &Properties) -> Result<AmazonS3Builder, Error> {
        let (settings, granted) = (&self.settings, |key: &str| granted.get(key).cloned());
        let own_key = settings.key.as_ref().map(|(id, secret)| {
            [
                id.clone(),
                String::from_utf8_lossy(&secret.current()).into_owned(),
                String::new(),
            ]
        });
        let vended = granted("s3.access-key-id")
            .zip(granted("s3.secret-access-key"))
            .map(|(id, secret)| [id, secret, granted("s3.session-token").unwrap_or_default()]);
        let mut builder = AmazonS3Builder::from_env();
        if let Some([key_id, secret_key, token]) = own_key.or(vended) {
            let credential = object_store::aws::AwsCredential {
                key_id,
                secret_key,
                token: Some(token).filter(|it| !it.is_empty()),
            };
            builder = builder.with_credentials(Arc::new(
                object_store::StaticCredentialProvider::new(credential),
            ));
        } else if !settings.uses_instance_role
            && [
                Key::AccessKeyId,
                Key::WebIdentityTokenFile,
                Key::ContainerCredentialsRelativeUri,
                Key::ContainerCredentialsFullUri,
            ]
            .iter()
            .all(|it| builder.get_config_value(it).is_none())
        {
            return Err(Error::usage(
                "it has no credentials for S3, and the catalog gives none",
                "Give s3.access-key-id and s3.secret-file, set the AWS_ variables, or on EC2 add s3.instance-role=true",
            ));
        }
        let region = settings
            .region
            .clone()
            .or(granted("s3.region"))
            .or(granted("client.region"));
        for (key, value) in [
            (
                Key::S3Endpoint,
                settings.endpoint.clone().or(granted("s3.endpoint")),
            ),
            (Key::Region, region),
        ] {
            builder = value
                .into_iter()
                .fold(builder, |builder, value| builder.with_config(key, value));
        }
        // A failure that lasts makes the sink start over from its checkpoint.
        let retry = RetryConfig {
            max_retries: 4,
            retry_timeout: Duration::from_secs(90),
            ..RetryConfig::default()
        };
        Ok(builder
            .with_allow_http(settings.allows_plain)
            .with_disable_bulk_delete(true)
            .with_retry(retry)
            .with_http_connector(self.runtime()?.1.clone()))
    }

    fn store(&self, bucket: &str, granted: Properties) -> Result<AmazonS3, Error> {
        let (mut stores, key) = (self.stores.borrow_mut(), (bucket.to_owned(), granted));
        if let Some(store) = stores.get(&key) {
            return Ok(store.clone());
        }
        if stores.len() >= MOST_STORES {
            stores.clear();
        }
        let store = self.builder(&key.1)?.with_bucket_name(bucket).build();
        let store = store.map_err(|why| {
            Error::usage(
                format!("its settings for S3 are invalid: {why}"),
                "Check the s3. parameters and the AWS_ variables",
            )
        })?;
        Ok(stores.entry(key).or_insert(store).clone())
    }

    pub fn object(&self, location: &str) -> Result<S3Object, Error> {
        let (bucket, key) = location
            .split_once("://")
            .and_then(|it| it.1.split_once('/'))
            .ok_or_else(|| damaged(location, "it names no object"))?;
        let folders = location.rmatch_indices('/').map(|(at, _)| &location[..=at]);
        let granted = folders
            .filter_map(|it| self.grants.borrow().get(it).cloned())
            .next();
        Ok(S3Object {
            store: self.store(bucket, granted.unwrap_or_default())?,
            events: Arc::clone(&self.runtime()?.0),
            location: location.to_owned(),
            path: Path::parse(key).map_err(|why| damaged(location, why))?,
        })
    }

    /// Signs a request to a catalog with the credentials for S3.
    pub fn sign(&self, request: &mut HttpRequest, service: &str) -> Result<(), Error> {
        let region = self
            .settings
            .region
            .clone()
            .or_else(|| AmazonS3Builder::from_env().get_config_value(&Key::Region));
        let credential = self.runtime()?.0.run(
            self.store("catalog", Properties::new())?
                .credentials()
                .get_credential(),
        );
        credential
            .and_then(|it| {
                AwsAuthorizer::new(&it, service, region.as_deref().unwrap_or("us-east-1"))
                    .try_authorize(request, None)
            })
            .map_err(|why| failed("the catalog", &why))
    }
}

fn failed(location: &str, why: &object_store::Error) -> Error {
    let mut causes = std::iter::successors(Some(why as &dyn std::error::Error), |it| it.source());
    if let Some(error) = causes.find_map(|it| it.downcast_ref::<Error>()) {
        return Error {
            cause: format!("S3: {}", error.cause),
            remedy: error.remedy.replace("ssl-", "s3.ssl-"),
            ..error.clone()
        };
    }
    // A refusal of a signature goes on to repeat the request, with its session token.
    let text = why.to_string();
    let text = text
        .split_inclusive("</Message>")
        .next()
        .unwrap_or_default();
    let cause = format!(
        "S3 fails for {location}: {}",
        String::from_iter(
            text.chars()
                .filter(|it| !it.is_control())
                .take(LONGEST_MESSAGE)
        )
    );
    match why {
        object_store::Error::NotFound { .. } if !cause.contains("NoSuchBucket") => {
            missing(location)
        }
        object_store::Error::NotFound { .. }
        | object_store::Error::PermissionDenied { .. }
        | object_store::Error::Unauthenticated { .. } => Error::usage(
            cause,
            "Check the bucket, s3.region, the credentials, and that they may read, write, list and delete",
        ),
        _ => Error::transient(cause, "Check the store, s3.endpoint and s3.region"),
    }
}

impl S3Object {
    fn run<T>(&self, work: impl Future<Output = object_store::Result<T>>) -> Result<T, Error> {
        self.events
            .run(work)
            .map_err(|why| failed(&self.location, &why))
    }

    fn unless_gone<T>(
        &self,
        work: impl Future<Output = object_store::Result<T>>,
    ) -> Result<Option<T>, Error> {
        match self.run(work) {
            Err(error) if error == missing(&self.location) => Ok(None),
            result => result.map(Some),
        }
    }

    pub fn read(&self) -> Result<Option<Bytes>, Error> {
        self.unless_gone(async { self.store.get(&self.path).await?.bytes().await })
    }

    pub fn delete(&self) -> Result<(), Error> {
        self.unless_gone(self.store.delete(&self.path)).map(drop)
    }

    /// Listing only finds files to tidy up, and some stores for tables forbid it.
    pub fn list(&self) -> Result<Vec<String>, Error> {
        let objects = self
            .run(self.store.list_with_delimiter(Some(&self.path)))
            .map(|it| it.objects);
        Ok(objects
            .iter()
            .flatten()
            .filter_map(|it| Some(it.location.filename()?.to_owned()))
            .collect())
    }

    pub fn upload(self) -> Box<dyn Upload> {
        Box::new(S3Upload {
            object: self,
            buffer: Vec::new(),
            parts: None,
        })
    }
}

impl ReadAt for S3Object {
    fn read_at(&self, range: Range<u64>) -> Result<Bytes, Error> {
        let length = require_readable(&self.location, &range)?;
        let bytes = self.run(self.store.get_range(&self.path, range))?;
        Some(bytes)
            .filter(|it| it.len() == length)
            .ok_or_else(|| damaged(&self.location, "it is shorter than its manifest says"))
    }
}

impl S3Upload {
    fn send_part(&mut self) -> Result<(), Error> {
        let object = &self.object;
        let parts = match &mut self.parts {
            Some(parts) => parts,
            none => none.insert(object.run(object.store.put_multipart(&object.path))?),
        };
        let bytes = std::mem::take(&mut self.buffer);
        object.run(async { parts.put_part(bytes.into()).await })
    }
}

impl Upload for S3Upload {
    /// Some stores need all parts but the last to be of one size.
    fn append(&mut self, mut bytes: &[u8]) -> Result<(), Error> {
        while let Some((piece, rest)) = bytes
            .split_at_checked(PART_BYTES - self.buffer.len())
            .filter(|it| !it.1.is_empty())
        {
            self.buffer.extend_from_slice(piece);
            self.send_part()?;
            bytes = rest;
        }
        self.buffer.extend_from_slice(bytes);
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<(), Error> {
        if self.parts.is_none() {
            let bytes = std::mem::take(&mut self.buffer);
            return self
                .object
                .run(self.object.store.put(&self.object.path, bytes.into()))
                .map(drop);
        }
        self.send_part()?;
        self.parts
            .take()
            .map_or(Ok(()), |mut it| self.object.run(it.complete()).map(drop))
    }
}

impl Drop for S3Upload {
    fn drop(&mut self) {
        if let Some(mut parts) = self.parts.take() {
            // The failure that has ended the upload is the one to report.
            let _ = self.object.run(parts.abort());
        }
    }
}
