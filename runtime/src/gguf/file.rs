//! The one GGUF file that a constructor sees, of however many parts the checkpoint is.
//!
//! Its header is written anew, and has a key that names the checkpoint. So a constructor can open other GGUF files too,
//! even with the same tensor names, and they are never taken for this one.

use std::fmt;
use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use candle_core::quantized::gguf_file::{Content, DEFAULT_ALIGNMENT, Value};
use candle_core::{Error, Result, bail};
use candle_nn::VarBuilder;
use tempfile::NamedTempFile;

use crate::nn::Context;
use crate::weights::Weights;

const MARK: &str = "shardable.checkpoint";
/// The format's number for a value of that type.
const U64: u32 = 10;

/// The GGUF checkpoint of the [`Loader`](crate::Loader) whose constructor is running, as one file to read.
pub struct Gguf {
    weights: Arc<Weights>,
    /// With the padding after it. All the checkpoint's files follow it, whole and one after another.
    header: Vec<u8>,
    position: u64,
    on_disk: OnceLock<NamedTempFile>,
}

impl Gguf {
    /// The checkpoint of the loader that made `vb`. Call it inside the constructor, on the constructor's thread.
    pub fn of(vb: &VarBuilder) -> Result<Self> {
        let Some((context, _)) = Context::locate(vb, "") else {
            bail!(
                "`Gguf::of` takes the `VarBuilder` that a `Loader` gives to a constructor, on that thread"
            );
        };
        let weights = context.source.weights;
        (weights.checkpoint.require_candle_types(|_| true)).map_err(crate::error::file_fault)?;
        Ok(Self {
            header: header(&weights)?,
            weights,
            position: 0,
            on_disk: OnceLock::new(),
        })
    }

    /// Its metadata and the list of its tensors, as `Content::read` gives them.
    pub fn content(&self) -> Result<Content> {
        Content::read(&mut Cursor::new(&self.header))
    }

    /// For code that opens the file itself, as candle-transformers' quantized `VarBuilder::from_gguf` does.
    ///
    /// It is a temporary file that lasts as long as this value. It holds only the header, so its tensors can be read
    /// only by [`placed_tensor`](super::PlacedContent::placed_tensor).
    pub fn path(&self) -> Result<&Path> {
        if let Some(file) = self.on_disk.get() {
            return Ok(file.path());
        }
        let mut file = NamedTempFile::with_suffix(".gguf")?;
        file.write_all(&self.header)?;
        Ok(self.on_disk.get_or_init(|| file).path())
    }
}

/// The load that a header belongs to, if that is in progress on this thread.
pub(super) fn context_of(content: &Content) -> Option<Context> {
    let Value::U64(id) = content.metadata.get(MARK)? else {
        return None;
    };
    Context::current().filter(|context| context.source.weights.id() == *id)
}

fn header(weights: &Weights) -> Result<Vec<u8>> {
    let checkpoint = &weights.checkpoint;
    let Some(metadata) = checkpoint.gguf() else {
        bail!(
            "the constructor reads GGUF, but the loader has opened safetensors: open a GGUF file"
        );
    };
    let text = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let mut header = [*b"GGUF", 3u32.to_le_bytes()].concat();
    header.extend((checkpoint.tensors().len() as u64).to_le_bytes());
    header.extend((metadata.values.len() as u64 + 1).to_le_bytes());
    header.extend(weights.files()[0].bytes(&metadata.range)?);
    header.extend(text(MARK));
    header.extend(U64.to_le_bytes());
    header.extend(weights.id().to_le_bytes());
    for (name, entry) in checkpoint.tensors() {
        header.extend(text(name));
        header.extend((entry.shape.len() as u32).to_le_bytes());
        let innermost_first = entry.shape.iter().rev();
        header.extend(innermost_first.flat_map(|dim| (*dim as u64).to_le_bytes()));
        header.extend(entry.ggml.map_or(0, |ggml| ggml.id).to_le_bytes());
        let before: u64 = weights.files()[..entry.file]
            .iter()
            .map(|file| file.length())
            .sum();
        header.extend((before + entry.range.start).to_le_bytes());
    }
    let alignment = metadata.values.get("general.alignment");
    let alignment = alignment.and_then(|bytes| bytes.as_u64());
    header.resize(
        header
            .len()
            .next_multiple_of(alignment.unwrap_or(DEFAULT_ALIGNMENT) as usize),
        0,
    );
    Ok(header)
}

impl Read for Gguf {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match self.position.checked_sub(self.header.len() as u64) {
            None => (&self.header[self.position as usize..]).read(buffer)?,
            Some(mut start) => {
                let mut files = self.weights.files().iter();
                let Some(file) = files.find(|file| {
                    let rest = start.checked_sub(file.length());
                    start = rest.unwrap_or(start);
                    rest.is_none()
                }) else {
                    return Ok(0);
                };
                let range = start..file.length().min(start + buffer.len() as u64);
                let io = |error: Error| io::Error::other(error.to_string());
                let count = file.bytes(&range).map_err(io)?.read(buffer)?;
                file.release(&range);
                file.verify().map_err(io)?;
                count
            }
        };
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Gguf {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let files: u64 = self.weights.files().iter().map(|file| file.length()).sum();
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
            SeekFrom::End(offset) => (self.header.len() as u64 + files).checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

impl fmt::Debug for Gguf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_tuple("Gguf")
            .field(&self.weights.checkpoint.files()))
        .finish()
    }
}
