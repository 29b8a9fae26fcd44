//! Byte counts as people write and read them.

use std::fmt;

use bytesize::{ByteSize, Unit};

use crate::error::{Result, refuse};

/// No budget is larger, so that sums cannot overflow and shares are exact in an `f64`.
pub(crate) const MAX_BYTES: u64 = 1 << 52;

const BINARY: [(&str, u64); 4] = [
    ("TiB", 1 << 40),
    ("GiB", 1 << 30),
    ("MiB", 1 << 20),
    ("KiB", 1 << 10),
];

/// Reads a size such as `24GiB`, `24G`, `0.5 GB` or `1048576B`. Units are bytes in either case.
pub fn parse_size(text: &str) -> Result<u64> {
    let text = text.trim();
    if text.starts_with('-') {
        refuse!("the size `{text}` is negative");
    }
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '_');
    let (number, unit) = (
        text[..text.len() - unit.len()].replace('_', ""),
        unit.trim(),
    );
    let Ok(ByteSize(count)) = number.parse() else {
        refuse!("`{text}` is not a size; write a number and a unit, as in `24GiB`");
    };
    if unit.is_empty() && text != "0" {
        // Each reading is offered only where it gives a size that a device might have.
        let advice = match count {
            ..1_000 => format!("write `{text}GiB`"),
            1_000..10_000_000 => {
                format!("write `{text}MiB` if it is in MiB, as nvidia-smi's `nounits` prints it")
            }
            _ => format!("write `{text}B` if it is in bytes, as accelerate takes it"),
        };
        refuse!("the size `{text}` has no unit; {advice}");
    }
    // `24G` is binary, as the memory of a GPU is.
    let binary = format!("{unit}iB")
        .parse()
        .map_or(unit, |it: Unit| it.symbol());
    match format!("{number} {binary}").parse() {
        Ok(ByteSize(bytes @ ..=MAX_BYTES)) => Ok(bytes),
        Ok(_) => refuse!("the size `{text}` is too large; the limit is 4096TiB"),
        Err(_) => refuse!(
            "the size `{text}` has the unknown unit `{unit}`; use B, KB, MB, GB, TB, KiB, MiB, GiB or TiB"
        ),
    }
}

/// Displays a byte count in binary units, to two decimals.
#[derive(Debug, Clone, Copy)]
pub struct Bytes(pub u64);

impl Bytes {
    fn text(self, round: impl Fn(u128, u128) -> u128) -> String {
        let Some(&(unit, scale)) = BINARY.iter().find(|(_, scale)| self.0 >= *scale) else {
            return format!("{} B", self.0);
        };
        let hundredths = round(u128::from(self.0) * 100, scale.into());
        format!("{}.{:02} {unit}", hundredths / 100, hundredths % 100)
    }

    /// Rounded up, and ready to be pasted as a budget.
    pub(crate) fn as_budget(self) -> String {
        self.text(u128::div_ceil).replace(' ', "")
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text(|n, scale| (n + scale / 2) / scale))
    }
}
