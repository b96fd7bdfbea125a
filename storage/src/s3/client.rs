//! Requests to one bucket: tried again after passing faults, and with errors that are safe to show.

use std::error::Error as _;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AwsAuthorizer};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpRequestBody, ReqwestConnector,
};
use object_store::path::Path;
use object_store::{Certificate, ClientOptions, Error, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, Url};

use super::settings::{Credentials, Settings};
use crate::remote::{Allowance, failure, runtime};
use crate::{CHANGED, invalid};

/// A part may take long on a slow line, so the limit is on silence.
const SILENCE: Duration = Duration::from_secs(120);
const STATUS_MARK: &str = "status code: ";
/// What a signed request escapes in a key.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/');

#[derive(Clone)]
pub(crate) struct Client {
    pub(super) store: AmazonS3,
    pub(super) allowance: Allowance,
    settings: Arc<Settings>,
    http: HttpClient,
}

/// Lets the library's requests and ours share one pool of connections.
#[derive(Debug)]
struct Shared(HttpClient);

impl HttpConnector for Shared {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(self.0.clone())
    }
}

impl Client {
    pub fn new(settings: Settings, allowance: Allowance) -> io::Result<Self> {
        let _entered = runtime()?.enter();
        ryarn_proto::channel::install_cryptography();
        let url = settings.bucket_url();
        let is_plain = url.starts_with("http:");
        let mut options = ClientOptions::new()
            .with_timeout_disabled()
            .with_read_timeout(SILENCE)
            .with_allow_http(is_plain)
            .with_no_system_certificates(is_plain || settings.certificates.is_some());
        if let Some(bundle) = &settings.certificates {
            let certificates = Certificate::from_pem_bundle(bundle.as_bytes()).map_err(explain)?;
            options = certificates.into_iter().fold(options, ClientOptions::with_root_certificate);
        }
        let http = ReqwestConnector::default().connect(&options).map_err(explain)?;
        let builder = AmazonS3Builder::new()
            .with_bucket_name(&settings.bucket)
            .with_region(&settings.region)
            .with_endpoint(url)
            .with_virtual_hosted_style_request(true)
            // TLS guards the payload already.
            .with_unsigned_payload(!is_plain)
            .with_client_options(options);
        // Without keys, the library asks the metadata service. So an anonymous client gets some, and never uses them.
        let with_keys = |builder: AmazonS3Builder, id: &str, secret: &str| {
            builder
                .with_access_key_id(id)
                .with_secret_access_key(secret)
                .with_http_connector(Shared(http.clone()))
        };
        let mut builder = match &settings.credentials {
            Credentials::Keys { id, secret, token: None } => with_keys(builder, id, secret),
            Credentials::Keys { id, secret, token: Some(token) } => {
                with_keys(builder, id, secret).with_token(token)
            }
            Credentials::Anonymous => with_keys(builder, "", "").with_skip_signature(true),
            Credentials::InstanceRole => builder,
        };
        let algorithm =
            settings.encryption.as_deref().map(|name| if name == "SSE-KMS" { "aws:kms" } else { name });
        for (key, value) in [
            ("aws_server_side_encryption", algorithm),
            ("aws_sse_kms_key_id", settings.encryption_key.as_deref()),
        ] {
            if let Some(value) = value {
                builder = builder.with_config(key.parse().map_err(explain)?, value);
            }
        }
        Ok(Self { store: builder.build().map_err(explain)?, allowance, settings: Arc::new(settings), http })
    }

    /// The library gives up on an answer that breaks off, and on throttling after ten tries.
    pub(super) async fn call<T, F>(&self, mut request: impl FnMut() -> F) -> io::Result<T>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        self.allowance.retry(may_pass, |_| request()).await.map_err(explain)
    }

    /// Puts or deletes the empty object `folder/`, a key that the library cannot name.
    pub(super) async fn send_marker(&self, method: Method, folder: &Path) -> io::Result<()> {
        let mut url = Url::parse(&self.settings.bucket_url()).map_err(|error| invalid(error.to_string()))?;
        let key = utf8_percent_encode(folder.as_ref(), ESCAPED);
        url.set_path(&format!("{}/{key}/", url.path().trim_end_matches('/')));
        let generic = |source| Error::Generic { store: "S3", source };
        let send = || async {
            let mut request = HttpRequest::new(HttpRequestBody::empty());
            *request.method_mut() = method.clone();
            *request.uri_mut() = url.as_str().parse().map_err(|error| generic(Box::new(error)))?;
            request.headers_mut().insert("content-length", HeaderValue::from(0));
            if self.settings.credentials != Credentials::Anonymous {
                let credential = self.store.credentials().get_credential().await?;
                AwsAuthorizer::new(&credential, "s3", &self.settings.region)
                    .try_authorize(&mut request, None)?;
            }
            let response = self.http.execute(request).await.map_err(|error| generic(Box::new(error)))?;
            let status = response.status();
            let body = response.into_body().bytes().await.map_err(|error| generic(Box::new(error)))?;
            match status.is_success() {
                true => Ok(()),
                false => {
                    Err(generic(format!("{STATUS_MARK}{status}: {}", String::from_utf8_lossy(&body)).into()))
                }
            }
        };
        self.call(send).await
    }
}

fn causes(error: &Error) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(error.source(), |&cause| cause.source())
}

/// The library keeps an answer's status and body only as text.
fn status_in(text: &str) -> Option<u16> {
    text.split_once(STATUS_MARK)?.1.get(..3)?.parse().ok()
}

fn may_pass(error: &Error) -> bool {
    let is_busy = |status| matches!(status, 408 | 429 | 500 | 502..=504);
    let text = error.to_string();
    // Amazon answers a part that has stalled with the status 400.
    let has_stalled = text.contains("<Code>RequestTimeout</Code>");
    causes(error).any(|cause| cause.is::<HttpError>()) || has_stalled || status_in(&text).is_some_and(is_busy)
}

/// Keeps only the code and the message of a server's answer. The rest may quote the key's id and the token.
pub(super) fn explain(error: Error) -> io::Error {
    let text = error.to_string();
    let element = |name: &str| Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    let answer = element("Code").map(|code| format!("{code}: {}", element("Message").unwrap_or_default()));
    let status = status_in(&text);
    let kind = match (&error, status) {
        (Error::AlreadyExists { .. }, _) => ErrorKind::AlreadyExists,
        (Error::NotFound { .. }, _) | (_, Some(404)) if element("Code") != Some("NoSuchBucket") => {
            ErrorKind::NotFound
        }
        (_, Some(401 | 403)) => ErrorKind::PermissionDenied,
        (_, Some(416)) => CHANGED,
        _ => ErrorKind::Other,
    };
    let message = match (kind, answer, status) {
        (ErrorKind::NotFound, None, _) => "there is no such object".into(),
        (ErrorKind::PermissionDenied, None, _) => "access is denied; check the keys, and their rights".into(),
        (_, Some(answer), _) => format!("S3 answered {answer}"),
        (_, None, Some(status)) => format!("S3 answered with the status {status}"),
        _ if text.contains("redirect without LOCATION") => {
            "the bucket is in another region; set AWS_REGION".into()
        }
        _ => causes(&error).last().map_or(text.clone(), |root| format!("{text}: {root}")),
    };
    failure(kind, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stalled_request_is_repeated_and_a_wrong_one_is_not() {
        let answer = |code| {
            let source = format!("{STATUS_MARK}400 Bad Request: <Error><Code>{code}</Code></Error>").into();
            Error::Generic { store: "S3", source }
        };
        assert!(may_pass(&answer("RequestTimeout")) && !may_pass(&answer("InvalidPart")));
    }

    #[test]
    fn an_answer_is_shown_without_the_request_that_it_quotes() {
        let body = "<Error><Code>SignatureDoesNotMatch</Code><Message>Check it.</Message><Token>hush</Token></Error>";
        let source = format!("Server returned non-2xx status code: 403 Forbidden: {body}").into();
        let error = explain(Error::PermissionDenied { path: "a".into(), source });
        assert_eq!(error.kind(), ErrorKind::PermissionDenied);
        assert_eq!(error.to_string(), "S3 answered SignatureDoesNotMatch: Check it.");
    }
}
