//! Downloads from a stand-in Hub on a local port.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::{INDEX, Settings, Source};

const COMMIT: &str = "c0ffee";
const SHARDS: &str = r#"{"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}"#;

struct Hub {
    endpoint: String,
    /// The head of each request, in lower case.
    requests: Arc<Mutex<Vec<String>>>,
    cache: tempfile::TempDir,
}

impl Hub {
    /// Serves `files` as `owner/name`, to which `old/name` redirects. A file's etag is its name.
    fn serve(files: &'static [(&str, &str)]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&requests);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().map(Result::unwrap) {
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let head = lines
                    .take_while(|line| !line.is_empty())
                    .collect::<Vec<_>>();
                let head = head.join("\n").to_lowercase();
                log.lock().unwrap().push(head.clone());
                stream.write_all(answer(&head, files).as_bytes()).unwrap();
            }
        });
        Self {
            endpoint,
            requests,
            cache: tempfile::tempdir().unwrap(),
        }
    }

    fn open(&self, id: &str, more: &[(&str, &str)]) -> anyhow::Result<Source> {
        let home = self.cache.path().to_str().unwrap();
        let variables = [&[("HF_ENDPOINT", &*self.endpoint), ("HF_HOME", home)], more].concat();
        let lookup = |name: &str| {
            variables
                .iter()
                .find(|v| v.0 == name)
                .map(|v| v.1.to_owned())
        };
        Source::on_hub(id, Settings::from_variables(lookup)?)
    }

    fn count(&self, text: &str) -> usize {
        self.requests
            .lock()
            .unwrap()
            .iter()
            .filter(|head| head.contains(text))
            .count()
    }
}

fn answer(head: &str, files: &[(&str, &str)]) -> String {
    let path = head.split(' ').nth(1).unwrap();
    let reply = |status: &str, headers: String, body: &str| {
        let sent = if head.starts_with("head") { "" } else { body };
        let length = body.len();
        format!(
            "HTTP/1.1 {status}\r\n{headers}content-length: {length}\r\nconnection: close\r\n\r\n{sent}"
        )
    };
    if let Some(rest) = path.strip_prefix("/old/") {
        return reply("307 Moved", format!("location: /owner/{rest}\r\n"), "");
    }
    let served = |name| path.starts_with("/owner/name/") && path.ends_with(&format!("/{name}"));
    let Some((name, body)) = files.iter().find(|(name, _)| served(name)) else {
        return reply("404 Not Found", String::new(), "");
    };
    let headers = format!("etag: \"{name}\"\r\nx-repo-commit: {COMMIT}\r\n");
    match head.split_once("range: bytes=") {
        Some((_, range)) => {
            let from: usize = range.split('-').next().unwrap().parse().unwrap();
            reply("206 Partial Content", headers, &body[from..])
        }
        None => reply("200 OK", headers, body),
    }
}

fn error<T>(result: anyhow::Result<T>) -> String {
    format!("{:#}", result.err().expect("an error"))
}

#[test]
fn shards_are_downloaded_once_into_the_usual_layout_and_then_work_offline() {
    let hub = Hub::serve(&[
        ("config.json", "{}"),
        (INDEX, SHARDS),
        ("one.safetensors", "first"),
        ("two.safetensors", "second"),
    ]);
    let snapshot = hub
        .cache
        .path()
        .join("hub/models--owner--name/snapshots")
        .join(COMMIT);
    for variables in [&[][..], &[], &[("HF_HUB_OFFLINE", "1")]] {
        let source = hub.open("owner/name", variables).unwrap();
        assert_eq!(source.weights_folder().unwrap(), snapshot);
        assert_eq!(
            fs::read_to_string(snapshot.join("two.safetensors")).unwrap(),
            "second"
        );
    }
    assert_eq!(hub.count("get /"), 3);
    assert_eq!(hub.count("/main/"), 2);
}

#[test]
fn an_interrupted_download_resumes() {
    let hub = Hub::serve(&[("config.json", "0123456789")]);
    let blobs = hub.cache.path().join("hub/models--owner--name/blobs");
    fs::create_dir_all(&blobs).unwrap();
    fs::write(blobs.join("config.json.incomplete"), "0123").unwrap();
    let path = hub
        .open("owner/name", &[])
        .unwrap()
        .file("config.json")
        .unwrap();
    assert_eq!(fs::read_to_string(path).unwrap(), "0123456789");
    assert_eq!(hub.count("range: bytes=4-"), 1);
}

#[test]
fn a_renamed_repository_is_followed_with_the_token() {
    let hub = Hub::serve(&[("config.json", "{}")]);
    let source = hub.open("old/name", &[("HF_TOKEN", "made-up")]).unwrap();
    assert_eq!(
        fs::read_to_string(source.file("config.json").unwrap()).unwrap(),
        "{}"
    );
    assert_eq!(
        hub.count("authorization: bearer made-up"),
        hub.count("http/1.1")
    );
}

#[test]
fn what_is_missing_is_named() {
    let hub = Hub::serve(&[("config.json", "{}")]);
    assert!(error(hub.open("owner/other", &[])).contains("404 Not Found; check the name"));
    assert!(error(hub.open("owner/name", &[("HF_HUB_OFFLINE", "1")])).contains("HF_HUB_OFFLINE"));
    let source = hub.open("owner/name", &[]).unwrap();
    assert_eq!(
        error(source.file("tokenizer.json")),
        "owner/name has no tokenizer.json"
    );
    assert!(error(source.weights_folder()).contains("no safetensors weights"));
    assert!(error(Source::open(Path::new("./no/such/folder"))).contains("neither a folder nor"));
}

#[test]
fn an_index_may_name_only_files_beside_it() {
    let hub = Hub::serve(&[
        ("config.json", "{}"),
        (INDEX, r#"{"weight_map": {"a": "../a"}}"#),
    ]);
    let source = hub.open("owner/name", &[]).unwrap();
    assert!(error(source.weights_folder()).contains("not a file beside it"));
}
