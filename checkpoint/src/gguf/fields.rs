//! Reads the numbers, strings and values that a GGUF header is made of.
//!
//! Each count is checked against the bytes that are left before anything is read or allocated for it.

use std::io::{self, BufReader, Read};

use serde_json::Value;

use crate::store::MAX_HEADER_BYTES;

/// Longer strings and lists, such as a vocabulary, are passed over.
const MAX_KEPT: u64 = 1024;
/// The format's limit for a key. That for a tensor's name is lower, and is often exceeded.
const MAX_NAME_BYTES: u64 = 65_535;
const MAX_DEPTH: usize = 8;

const STRING: u32 = 8;
const LIST: u32 = 9;

/// An error is the cause, without the file's name.
pub(super) type Result<T> = std::result::Result<T, String>;

pub(super) struct Fields<R> {
    reader: BufReader<R>,
    pub position: u64,
    length: u64,
}

impl<R: Read> Fields<R> {
    pub fn new(reader: R, length: u64) -> Self {
        Self {
            reader: BufReader::with_capacity(1 << 16, reader),
            position: 0,
            length,
        }
    }

    /// Checks that `count` things of at least `each` bytes can follow.
    pub fn expect(&self, count: u64, each: u64, things: &str) -> Result<()> {
        let (at, length) = (self.position, self.length);
        match count.saturating_mul(each).saturating_add(at) {
            end if end > length => Err(format!(
                "truncated or damaged: its header needs {count} {things} from byte {at} on, but the whole \
                 file has {length} bytes; download it again"
            )),
            end if end > MAX_HEADER_BYTES => Err(format!(
                "oversized header: it claims {count} {things} from byte {at} on, and the limit is \
                 {MAX_HEADER_BYTES} bytes; the file is damaged"
            )),
            _ => Ok(()),
        }
    }

    fn copy(&mut self, count: u64, target: &mut impl io::Write) -> Result<()> {
        self.expect(count, 1, "bytes")?;
        match io::copy(&mut (&mut self.reader).take(count), target) {
            Ok(copied) if copied == count => self.position += count,
            Ok(_) => return Err("it was truncated while it was being read".into()),
            Err(error) => return Err(error.to_string()),
        }
        Ok(())
    }

    pub fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.expect(N as u64, 1, "bytes")?;
        let mut bytes = [0; N];
        (self.reader.read_exact(&mut bytes)).map_err(|error| error.to_string())?;
        self.position += N as u64;
        Ok(bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    /// Some writers count a final zero byte as part of the text.
    fn text(&mut self, length: u64) -> Result<String> {
        let mut bytes = Vec::new();
        self.copy(length, &mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes)
            .trim_end_matches('\0')
            .into())
    }

    pub fn name(&mut self) -> Result<String> {
        let length = self.u64()?;
        self.expect(length, 1, "bytes of a name")?;
        if !(1..=MAX_NAME_BYTES).contains(&length) {
            return Err(format!(
                "damaged header: the name at byte {} has {length} bytes, and must have 1 to {MAX_NAME_BYTES}",
                self.position
            ));
        }
        self.text(length)
    }

    /// A value after its type. What is too long to keep is `null`.
    pub fn value(&mut self) -> Result<Value> {
        let kind = self.u32()?;
        self.value_of(kind, 0, true)
    }

    fn value_of(&mut self, kind: u32, depth: usize, is_kept: bool) -> Result<Value> {
        Ok(match kind {
            0 => self.bytes().map(u8::from_le_bytes)?.into(),
            1 => self.bytes().map(i8::from_le_bytes)?.into(),
            2 => self.bytes().map(u16::from_le_bytes)?.into(),
            3 => self.bytes().map(i16::from_le_bytes)?.into(),
            4 => self.u32()?.into(),
            5 => self.bytes().map(i32::from_le_bytes)?.into(),
            6 => self.bytes().map(f32::from_le_bytes)?.into(),
            7 => (self.bytes()? != [0]).into(),
            10 => self.u64()?.into(),
            11 => self.bytes().map(i64::from_le_bytes)?.into(),
            12 => self.bytes().map(f64::from_le_bytes)?.into(),
            STRING => match self.u64()? {
                length if is_kept && length <= MAX_KEPT => self.text(length)?.into(),
                length => self.copy(length, &mut io::sink()).map(|()| Value::Null)?,
            },
            LIST if depth < MAX_DEPTH => self.list(depth, is_kept)?,
            LIST => return Err(format!("damaged header: lists nest over {MAX_DEPTH} deep")),
            other => return Err(self.unknown(other)),
        })
    }

    fn list(&mut self, depth: usize, is_kept: bool) -> Result<Value> {
        let kind = self.u32()?;
        let each = match kind {
            0 | 1 | 7 => 1,
            2 | 3 => 2,
            4..=6 => 4,
            STRING | 10..=12 => 8,
            LIST => 12,
            other => return Err(self.unknown(other)),
        };
        let count = self.u64()?;
        self.expect(count, each, "list elements")?;
        if is_kept && count <= MAX_KEPT && !matches!(kind, STRING | LIST) {
            return (0..count).map(|_| self.value_of(kind, 0, true)).collect();
        }
        match kind {
            STRING | LIST => {
                (0..count).try_for_each(|_| self.value_of(kind, depth + 1, false).map(drop))?
            }
            _ => self.copy(count * each, &mut io::sink())?,
        }
        Ok(Value::Null)
    }

    fn unknown(&self, kind: u32) -> String {
        format!(
            "damaged header: unknown type of value {kind} before byte {}",
            self.position
        )
    }
}
