//! The names of models on the Hub.

use std::fmt;

const SCHEME: &str = "hf://";
const SITES: [&str; 2] = ["huggingface.co/", "hf.co/"];

/// `owner/name`, then perhaps `@revision`, then perhaps the path of a file or a folder in the repository,
/// then perhaps `:quantization`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Id {
    pub(super) repository: String,
    pub(super) revision: String,
    pub(super) inside: Vec<String>,
    pub(super) quantization: Option<String>,
}

/// Whether this can be one part of a path on any system.
pub(super) fn is_safe_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(['/', '\\', ':', '\0'])
}

impl Id {
    /// Reads an id, or the address of a model's page or of one of its files.
    pub fn parse(text: &str) -> Option<Self> {
        let address = text.strip_prefix("https://").unwrap_or(text);
        let address = (SITES.iter())
            .find_map(|site| address.strip_prefix(site))
            .and_then(|rest| rest.split('?').next());
        let text = address.or(text.strip_prefix(SCHEME)).unwrap_or(text);
        let (text, quantization) = match text.split_once(':') {
            Some((text, quantization)) => (text, Some(quantization)),
            None => (text, None),
        };
        let mut parts: Vec<_> = text.trim_end_matches('/').split('/').collect();
        let mut inside = parts.split_off(parts.len().min(2));
        let mut revision = "main".to_owned();
        if let Some((name, given)) = parts.last()?.split_once('@') {
            (*parts.last_mut()?, revision) = (name, given.into());
        } else if let (Some(_), ["tree" | "blob" | "resolve", given, ..]) = (address, &inside[..]) {
            revision = (*given).into();
            inside.drain(..2);
        }
        if revision == "refs" && inside.len() >= 2 {
            revision = format!("refs/{}/{}", inside.remove(0), inside.remove(0));
        }
        let revision = revision.replace("%2F", "/");
        let is_plain = |name: &&str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && (name.chars()).all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let is_valid = parts.iter().chain(&quantization).all(is_plain)
            && (revision.split('/').chain(inside.iter().copied())).all(is_safe_name);
        is_valid.then(|| Self {
            repository: parts.join("/"),
            inside: inside.into_iter().map(str::to_owned).collect(),
            revision,
            quantization: quantization.map(str::to_owned),
        })
    }

    /// The repository, the revision and the folder in it, unless the id names a GGUF file.
    pub fn folder(&self) -> Option<(&str, &str, String)> {
        let is_file = |end: &str| self.inside.last().is_some_and(|it| it.ends_with(end));
        let files = usize::from([".json", ".safetensors", ".bin"].into_iter().any(is_file));
        let folder = self.inside[..self.inside.len() - files].join("/");
        (self.quantization.is_none() && !is_file(".gguf")).then_some((
            &self.repository,
            &self.revision,
            folder,
        ))
    }

    /// Parses `model` as a Hub id, unless it looks like a local path: its first part exists in `folder`, or the
    /// repository's name would end in a file extension such as `.gguf`.
    pub fn unless_local(model: &std::path::Path, folder: &std::path::Path) -> Option<Self> {
        let text = model.to_str()?;
        let id = Self::parse(text)?;
        let first = text.split('/').next()?;
        let endings = [".json", ".safetensors", ".gguf", ".bin", ".pt", ".pth"];
        let is_local = folder.join(first).symlink_metadata().is_ok()
            || endings.iter().any(|end| id.repository.ends_with(end));
        (text.starts_with(SCHEME) || !is_local).then_some(id)
    }
}

/// Without the path inside the repository, or the quantization.
impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SCHEME}{}", self.repository)?;
        match self.revision.as_str() {
            "main" => Ok(()),
            revision => write!(f, "@{revision}"),
        }
    }
}
