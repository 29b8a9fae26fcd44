//! The two requests that a download needs.
//!
//! hf-hub would do this, but its light versions trust only their bundled certificates, which fails
//! behind a company's proxy, and its current one has a very large dependency tree.

use std::fs::OpenOptions;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use ureq::http::StatusCode;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;
use ureq::{Agent, RequestBuilder};

use super::Settings;

/// What the Hub says of a file.
pub struct Remote {
    url: String,
    pub commit: String,
    pub etag: String,
    size: Option<u64>,
}

pub struct Client {
    agent: Agent,
    settings: Settings,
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
            .build()
            .new_agent();
        Self { agent, settings }
    }

    /// ureq drops the token when it follows a redirect, so it reaches only the Hub.
    fn authorized(&self, request: RequestBuilder<WithoutBody>) -> RequestBuilder<WithoutBody> {
        match &self.settings.token {
            Some(token) => request.header("Authorization", format!("Bearer {token}")),
            None => request,
        }
    }

    /// Asks about a file. The inner error is the Hub's refusal; the outer, a failure to ask.
    pub fn look_up(
        &self,
        id: &str,
        revision: &str,
        file: &str,
    ) -> Result<Result<Remote, StatusCode>> {
        let endpoint = &self.settings.endpoint;
        let mut url = format!("{endpoint}/{id}/resolve/{revision}/{file}");
        for _ in 0..10 {
            let request = self
                .authorized(self.agent.head(&url))
                .config()
                .max_redirects(0);
            let response = request
                .timeout_global(Some(self.settings.lookup_timeout))
                .build()
                .call()
                .with_context(|| format!("cannot reach {endpoint}"))?;
            let header = |name: &str| response.headers().get(name)?.to_str().ok();
            let status = response.status();
            if status.is_client_error() || status.is_server_error() {
                return Ok(Err(status));
            }
            // A redirect within the Hub leads to the answer. One to a file server is the answer.
            if let Some(path) = header("location").filter(|to| to.starts_with('/')) {
                let origin: Vec<_> = endpoint.splitn(4, '/').take(3).collect();
                url = format!("{}{path}", origin.join("/"));
                continue;
            }
            let hash = |value: Option<&str>| {
                let value = value.map(|value| value.trim_start_matches("W/").trim_matches('"'));
                value
                    .filter(|value| super::is_plain_name(value))
                    .map(str::to_owned)
                    .with_context(|| {
                        format!("{url} does not answer as the Hub does; check HF_ENDPOINT")
                    })
            };
            let own_size = header("content-length").filter(|_| status.is_success());
            return Ok(Ok(Remote {
                commit: hash(header("x-repo-commit"))?,
                etag: hash(header("x-linked-etag").or(header("etag")))?,
                size: header("x-linked-size")
                    .or(own_size)
                    .and_then(|size| size.parse().ok()),
                url,
            }));
        }
        bail!("{url} redirects without end")
    }

    /// Completes `partial`, carrying on from whatever an earlier run left in it.
    pub fn download(&self, remote: &Remote, label: &str, partial: &Path) -> Result<()> {
        let mut file = OpenOptions::new().create(true).append(true).open(partial)?;
        let mut request = self.authorized(self.agent.get(&remote.url));
        let held = file.metadata()?.len();
        if held > 0 && remote.size.is_some_and(|size| held < size) {
            request = request.header("Range", format!("bytes={held}-"));
        }
        let timeout = Some(self.settings.download_timeout);
        let response = request
            .config()
            .timeout_connect(timeout)
            .timeout_per_read(timeout)
            .build()
            .call()?;
        match response.status() {
            StatusCode::PARTIAL_CONTENT => {}
            StatusCode::OK => file.set_len(0)?,
            status => bail!("{} answered {status}", remote.url),
        }

        let bar = match remote.size {
            Some(size) if self.settings.progress => ProgressBar::new(size),
            _ => ProgressBar::hidden(),
        };
        let template = "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}";
        bar.set_style(ProgressStyle::with_template(template)?);
        bar.set_message(label.to_owned());
        bar.set_position(file.metadata()?.len());
        std::io::copy(
            &mut bar.wrap_read(response.into_body().into_reader()),
            &mut file,
        )?;
        bar.finish_and_clear();

        let got = file.metadata()?.len();
        ensure!(
            remote.size.is_none_or(|size| size == got),
            "it ended after {got} bytes"
        );
        Ok(file.sync_all()?)
    }
}
