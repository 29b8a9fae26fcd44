//! Requests to the Hub, and what its refusals mean.

use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::{Method, Request, Response, StatusCode, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::Settings;

const MAX_REDIRECTS: usize = 10;

/// An error is the cause and the fix, without the file's name.
pub(super) type Result<T> = std::result::Result<T, String>;

pub(super) struct Client {
    agent: Agent,
    pub settings: Settings,
}

pub(super) fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// One part of a URL's path.
pub(super) fn escaped(part: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(part, ESCAPED).to_string()
}

fn origin(url: &str) -> Option<String> {
    let uri: Uri = url.parse().ok()?;
    Some(format!("{}://{}", uri.scheme()?, uri.authority()?))
}

/// Where a `Location` leads from `url`.
fn follow(url: &str, location: &str) -> Option<String> {
    Some(match location {
        _ if origin(location).is_some() => location.into(),
        _ if location.starts_with("//") => format!("{}{location}", url.split_once("//")?.0),
        _ if location.starts_with('/') => origin(url)? + location,
        _ => format!("{}/{location}", url.split('?').next()?.rsplit_once('/')?.0),
    })
}

impl Client {
    #[allow(
        deprecated,
        reason = "ring builds much faster than its successor, aws-lc"
    )]
    pub fn new(settings: Settings) -> Self {
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .build();
        let agent = Agent::config_builder()
            .tls_config(tls)
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_connect(Some(settings.timeout))
            .timeout_per_read(Some(settings.timeout))
            .build()
            .new_agent();
        Self { agent, settings }
    }

    /// Asks for a path on the Hub, or for a `range` of its bytes, and follows redirects. The token goes only to the
    /// Hub.
    ///
    /// A `HEAD` stops at the redirect to a file server, since that is the answer which describes the file.
    pub fn send(&self, method: Method, path: &str, range: Option<&str>) -> Result<Response<Body>> {
        let endpoint = &self.settings.endpoint;
        let mut url = format!("{endpoint}/{path}");
        for _ in 0..MAX_REDIRECTS {
            let mut request = Request::builder().method(&method).uri(&url);
            if let Some(token) = &self.settings.token
                && origin(&url) == origin(endpoint)
            {
                request = request.header("Authorization", format!("Bearer {token}"));
            }
            if let Some(range) = range {
                request = request.header("Range", format!("bytes={range}"));
            }
            let request = (request.body(()))
                .map_err(|error| format!("{error}; check HF_ENDPOINT and HF_TOKEN"))?;
            let response = self.agent.run(request).map_err(|error| {
                let host = origin(&url).unwrap_or_else(|| endpoint.clone());
                format!("cannot reach {host}: {error}; check the network and HF_ENDPOINT")
            })?;
            let status = response.status();
            let describes = method == Method::HEAD && header(&response, "x-linked-etag").is_some();
            if status.is_success() || status.is_redirection() && describes {
                return Ok(response);
            }
            let location = header(&response, "location").filter(|_| status.is_redirection());
            url = (location.and_then(|location| follow(&url, location)))
                .ok_or_else(|| self.refusal(&response))?;
        }
        Err(format!("{endpoint} redirects without end"))
    }

    fn refusal(&self, response: &Response<Body>) -> String {
        let token = match self.settings.token {
            Some(_) => "check that HF_TOKEN has access",
            None => "set HF_TOKEN",
        };
        match (header(response, "x-error-code"), response.status()) {
            (Some("GatedRepo"), _) => {
                format!("the model is gated; accept its terms on its page, and {token}")
            }
            (Some("RevisionNotFound"), _) => {
                "the model has no such revision; give a branch, a tag or a commit after the `@`"
                    .into()
            }
            (Some("EntryNotFound"), _) => "the Hub has no such file".into(),
            (
                _,
                status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND),
            ) => format!(
                "the Hub has no such model, or does not show it ({status}); check the name, and for a private \
                 or gated model, {token}"
            ),
            (_, status) => format!("the Hub answered {status}; try again later"),
        }
    }
}
