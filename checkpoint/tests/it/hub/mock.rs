//! A stand-in for the Hub and its file server, on two local ports.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::json;
use shardable_checkpoint::Error;
use shardable_checkpoint::hub::{Id, Model, Settings};
use tempfile::TempDir;

/// A commit, which is also the revision that names it, and the path and the bytes of a file in it.
pub type File = (&'static str, &'static str, Vec<u8>);

#[derive(Default)]
pub struct State {
    files: Vec<File>,
    /// The head of each request.
    pub requests: Vec<String>,
    /// The bytes of files that have been sent.
    pub sent: usize,
    /// Each connection breaks after so many bytes of a file.
    pub breaks_after: Option<usize>,
    pub is_down: bool,
}

/// Serves `owner/name`, to which `old/name` redirects, and `owner/gated`.
pub struct Hub {
    endpoint: String,
    pub state: Arc<Mutex<State>>,
    pub home: TempDir,
}

impl Hub {
    pub fn serve(files: Vec<File>) -> Self {
        let state = Arc::new(Mutex::new(State {
            files,
            ..State::default()
        }));
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let origins =
            (listeners.each_ref()).map(|it| format!("http://{}", it.local_addr().unwrap()));
        for listener in listeners {
            let (state, origins) = (state.clone(), origins.clone());
            std::thread::spawn(move || {
                for mut stream in listener.incoming().map(Result::unwrap) {
                    let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                    let answer = state.lock().unwrap().answer(&head.join("\n"), &origins);
                    // The client hangs up once it has read a header.
                    drop(stream.write_all(&answer));
                }
            });
        }
        let [endpoint, _] = origins;
        let home = TempDir::new().unwrap();
        Self {
            endpoint,
            state,
            home,
        }
    }

    pub fn open(&self, id: &str, more: &[(&str, &str)]) -> Result<Model, Error> {
        let home = self.home.path().to_str().unwrap();
        let variables = [&[("HF_ENDPOINT", &*self.endpoint), ("HF_HOME", home)], more].concat();
        let lookup = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.to_owned());
        Model::open(Id::parse(id).unwrap(), Settings::from_variables(lookup)?)
    }
}

impl State {
    fn answer(&mut self, head: &str, [hub, server]: &[String; 2]) -> Vec<u8> {
        self.requests.push(head.into());
        let reply = |status: u16, header: &str, body: &[u8]| {
            let header = [header, "connection: close"].join("\r\n");
            let (header, length) = (header.trim_start(), body.len());
            let start =
                format!("HTTP/1.1 {status} -\r\n{header}\r\ncontent-length: {length}\r\n\r\n");
            [start.as_bytes(), body].concat()
        };
        let path = head.split(' ').nth(1).unwrap();
        if self.is_down {
            return reply(503, "", b"");
        } else if path.contains("/old/") {
            let location = format!("location: {hub}{}", path.replace("/old/", "/owner/"));
            return reply(307, &location, b"");
        } else if path.starts_with("/owner/gated/") {
            return reply(401, "x-error-code: GatedRepo", b"");
        }
        let path = path.replace("/gated/", "/name/");
        if let Some(revision) = path.strip_prefix("/api/models/owner/name/revision/") {
            let commit = revision.replace("main", "c0");
            let files = self.files.iter().filter(|file| file.0 == commit);
            let siblings: Vec<_> = files.map(|file| json!({"rfilename": file.1})).collect();
            let listing = json!({"sha": commit, "siblings": siblings}).to_string();
            return match siblings.len() {
                0 => reply(404, "x-error-code: RevisionNotFound", b""),
                _ => reply(200, "", listing.as_bytes()),
            };
        }
        let is_asked = |file: &&File| path.ends_with(&format!("/{}/{}", file.0, file.1));
        let Some((commit, name, bytes)) = self.files.iter().find(is_asked) else {
            return reply(401, "", b"");
        };
        if !path.starts_with("/files/") {
            let mut etag = DefaultHasher::new();
            bytes.hash(&mut etag);
            let headers = format!(
                "location: {server}/files/{commit}/{name}\r\nx-linked-etag: \"{:x}\"",
                etag.finish()
            );
            return reply(302, &headers, b"");
        }
        let range =
            (head.lines()).find_map(|line| line.strip_prefix("range: bytes=")?.split_once('-'));
        let (start, last) = range.unwrap_or(("0", ""));
        let start: usize = start.parse().unwrap();
        let last = last.parse().unwrap_or(usize::MAX).min(bytes.len() - 1);
        let body = &bytes[start..=last];
        let header = format!("content-range: bytes {start}-{last}/{}", bytes.len());
        let mut answer = reply(if range.is_some() { 206 } else { 200 }, &header, body);
        let sent = body.len().min(self.breaks_after.unwrap_or(usize::MAX));
        answer.truncate(answer.len() - (body.len() - sent));
        self.sent += sent;
        answer
    }
}
