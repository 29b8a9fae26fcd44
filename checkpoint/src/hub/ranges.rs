//! Reads a file on the Hub from its start, and asks for little more than is read.

use std::io::{self, Read};

use ureq::BodyReader;
use ureq::http::{Method, StatusCode};

use super::client::{Client, Result, header};

/// Most headers fit in this. Each further request asks for as much again as has been read.
const FIRST_BYTES: u64 = 256 << 10;
/// How often in a row a request may bring nothing new.
const MAX_ATTEMPTS: usize = 3;

pub(super) struct Ranges<'a> {
    client: &'a Client,
    path: String,
    body: BodyReader<'static>,
    position: u64,
    pub length: u64,
    /// Whether all of it is wanted, so that a request asks for all that is left.
    is_whole: bool,
}

impl<'a> Ranges<'a> {
    pub fn open(client: &'a Client, path: String, is_whole: bool) -> Result<Self> {
        let (body, length) = request(client, &path, 0, is_whole)?;
        Ok(Self {
            client,
            path,
            body,
            position: 0,
            length,
            is_whole,
        })
    }
}

/// The bytes from `start` on, and the length of the whole file.
fn request(
    client: &Client,
    path: &str,
    start: u64,
    is_whole: bool,
) -> Result<(BodyReader<'static>, u64)> {
    let range = match (is_whole, start) {
        (true, 0) => None,
        (true, _) => Some(format!("{start}-")),
        (false, _) => Some(format!("{start}-{}", start + start.max(FIRST_BYTES) - 1)),
    };
    let response = client.send(Method::GET, path, range.as_deref())?;
    let is_part = response.status() == StatusCode::PARTIAL_CONTENT;
    let length = match is_part {
        true => header(&response, "content-range")
            .and_then(|range| range.strip_prefix(&format!("bytes {start}-")))
            .and_then(|range| range.rsplit('/').next()),
        false => header(&response, "content-length"),
    };
    let length = (length.and_then(|length| length.parse().ok()))
        .ok_or("the server does not tell the file's length as the Hub does; check HF_ENDPOINT")?;
    let mut body = response.into_body().into_reader();
    if !is_part {
        // The server knows no ranges.
        io::copy(&mut (&mut body).take(start), &mut io::sink()).map_err(|e| e.to_string())?;
    }
    Ok((body, length))
}

impl Read for Ranges<'_> {
    /// A range that has ended and a connection that has broken are both followed by a new request.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() || self.position >= self.length {
            return Ok(0);
        }
        for _ in 0..=MAX_ATTEMPTS {
            if let Ok(count @ 1..) = self.body.read(buffer) {
                self.position += count as u64;
                return Ok(count);
            }
            (self.body, _) = request(self.client, &self.path, self.position, self.is_whole)
                .map_err(io::Error::other)?;
        }
        Err(io::Error::other(format!(
            "the connection keeps breaking after {} of {} bytes; try again",
            self.position, self.length
        )))
    }
}
