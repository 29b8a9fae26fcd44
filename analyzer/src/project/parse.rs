//! Reads, parses and lowers one file.

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use super::macros::{Exchange, Expander, Shared};
use super::offsets::Offsets;
use crate::ir;
use crate::lower::{self, Source};
use crate::report::SourceFile;
use crate::scan::{self, Depth, Kind, Tokens};

/// The size of the largest file that is analysed.
pub const MAX_FILE_BYTES: usize = 8 << 20;

const LIMIT: Depth = Depth {
    brackets: 256,
    tokens: 4096,
};

/// Why a file cannot be analysed, and where.
type Problem = (Range<usize>, String);

pub(super) struct Parsed {
    pub file: SourceFile,
    pub lowered: ir::File,
    pub problem: Option<Problem>,
    pub macros: Exchange,
}

pub(super) fn parse(path: &Path, text: Option<&String>, shared: &Shared) -> Parsed {
    let (text, problem) = decode(text.map_or_else(|| read(path), |text| Ok(text.clone().into())));
    let file = SourceFile::new(path.into(), text);
    let lowered = (problem.map(|problem| (file.text.len()..file.text.len(), problem)))
        .or_else(|| scan::too_deep(&file.text, LIMIT))
        .map_or_else(|| lower_text(&file, shared), Err);
    let problem = lowered.as_ref().err().cloned();
    let (lowered, macros) =
        lowered.unwrap_or_else(|_| (declared_modules(&file.text), Exchange::default()));
    Parsed {
        file,
        lowered,
        problem,
        macros,
    }
}

/// Reads one byte more than is analysed, at most.
pub(super) fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    let (file, limit) = (std::fs::File::open(path)?, MAX_FILE_BYTES as u64 + 1);
    let mut bytes = Vec::with_capacity(file.metadata()?.len().min(limit) as usize + 1);
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// As much of the text as is readable, and the reason why the rest is not.
fn decode(bytes: std::io::Result<Vec<u8>>) -> (String, Option<String>) {
    let problem = match bytes {
        Err(error) => format!("the file cannot be read: {error}"),
        Ok(bytes) if bytes.len() > MAX_FILE_BYTES => {
            format!("the file is larger than {} MiB", MAX_FILE_BYTES >> 20)
        }
        Ok(bytes) => {
            let text = bytes.utf8_chunks().next().map_or("", |first| first.valid());
            let problem = (text.len() < bytes.len()).then(|| "the file is not UTF-8".into());
            return (text.into(), problem);
        }
    };
    (String::new(), Some(problem))
}

fn lower_text(file: &SourceFile, shared: &Shared) -> Result<(ir::File, Exchange), Problem> {
    let mut source = Expander::new(Offsets::new(file), shared);
    let lowered = match syn::parse_file(&file.text) {
        Ok(tree) => Ok(lower::file(&tree.items, &mut source)),
        Err(error) => {
            let (span, end) = (source.of(error.span()), file.text.trim_end().len());
            let range = match error.span().source_text() {
                Some(_) => span.start as usize..span.end as usize,
                None => end..end,
            };
            let reason = error.to_string().replace(
                "cannot parse string into token stream",
                "a bracket, a quote or a comment is not closed, or a character is not allowed here",
            );
            Err((range, format!("the file does not parse: {reason}")))
        }
    };
    // This thread is ours and no span outlives the file, so the thread's copy of the text can go.
    proc_macro2::extra::invalidate_current_thread_spans();
    Ok((lowered?, source.exchange))
}

/// The `mod name;` items of a file that does not parse, so that those are still analysed.
fn declared_modules(text: &str) -> ir::File {
    let mut file = ir::File::default();
    let mut last = ["", ""];
    for (kind, range) in Tokens::new(text) {
        let token = text.get(range).unwrap_or_default();
        if let (["mod", name], ";") = (last, token) {
            file.module.outline.push(ir::Outline {
                name: name.into(),
                is_optional: true,
                ..ir::Outline::default()
            });
        }
        last = [last[1], if kind == Kind::Word { token } else { "" }];
    }
    file
}
