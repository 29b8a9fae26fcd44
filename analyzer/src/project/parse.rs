//! Reads, parses and lowers one file.

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use proc_macro2::{LineColumn, TokenStream};

use super::macros::{Exchange, Expander, Shared};
use crate::ir::{self, Span};
use crate::lower::{self, Source};
use crate::report::SourceFile;
use crate::scan::{self, Depth, Kind, Tokens};

/// The size of the largest file that is analysed.
pub const MAX_FILE_BYTES: usize = 8 << 20;

const LIMIT: Depth = Depth {
    brackets: 256,
    tokens: 4096,
};

pub(super) struct Parsed {
    pub file: SourceFile,
    pub lowered: ir::File,
    pub problem: Option<(Range<usize>, String)>,
    pub macros: Exchange,
}

pub(super) fn parse(path: &Path, text: Option<&String>, shared: &Shared) -> Parsed {
    let (text, problem) = match text.cloned().map_or_else(|| read(path), Ok) {
        Ok(text) if text.len() > MAX_FILE_BYTES => (String::new(), Some((0..0, too_large()))),
        Ok(text) => (text, None),
        Err((readable, problem)) => {
            let end = readable.len();
            (readable, Some((end..end, problem)))
        }
    };
    let file = SourceFile::new(path.into(), text);
    let lowered = problem
        .or_else(|| scan::too_deep(&file.text, LIMIT))
        .map_or_else(|| lower_text(&file, shared), Err);
    match lowered {
        Ok((lowered, macros)) => Parsed {
            macros,
            file,
            lowered,
            problem: None,
        },
        Err(problem) => Parsed {
            lowered: declared_modules(&file.text),
            file,
            problem: Some(problem),
            macros: Exchange::default(),
        },
    }
}

fn too_large() -> String {
    format!("the file is larger than {} MiB", MAX_FILE_BYTES >> 20)
}

/// The text, or as much of it as is readable and the reason why the rest is not.
pub(super) fn read(path: &Path) -> Result<String, (String, String)> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| {
        bytes.reserve(file.metadata()?.len().min(MAX_FILE_BYTES as u64) as usize + 1);
        file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)
    });
    match read {
        Err(error) => Err((String::new(), format!("the file cannot be read: {error}"))),
        Ok(length) if length > MAX_FILE_BYTES => Err((String::new(), too_large())),
        Ok(_) => String::from_utf8(bytes).map_err(|error| {
            let readable = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            (
                String::from_utf8_lossy(readable).into_owned(),
                "the file is not UTF-8".into(),
            )
        }),
    }
}

fn lower_text(
    file: &SourceFile,
    shared: &Shared,
) -> Result<(ir::File, Exchange), (Range<usize>, String)> {
    let mut offsets = Offsets::new(file, shared);
    let lowered = match syn::parse_file(&file.text) {
        Ok(tree) => Ok(lower::file(&tree.items, &mut offsets)),
        Err(error) => {
            let span = offsets.of(error.span());
            let is_placed = error.span().source_text().is_some();
            let end = file.text.trim_end().len();
            let range = if is_placed {
                span.start as usize..span.end as usize
            } else {
                end..end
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
    Ok((lowered?, offsets.macros.exchange))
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

/// Turns lines and columns into bytes, and expands macros.
struct Offsets<'f> {
    file: &'f SourceFile,
    macros: Expander<'f>,
    /// For each line that is not ASCII, where each of its characters starts.
    wide: std::collections::HashMap<usize, Vec<u32>>,
}

impl<'f> Offsets<'f> {
    fn new(file: &'f SourceFile, shared: &'f Shared) -> Self {
        let lines = file.text[file.lines[0] as usize..]
            .split('\n')
            .enumerate()
            .filter(|(_, line)| !line.is_ascii());
        let starts = |line: &str| {
            line.char_indices()
                .map(|(at, _)| at as u32)
                .chain([line.len() as u32])
                .collect()
        };
        Self {
            file,
            macros: Expander::new(shared),
            wide: lines.map(|(number, line)| (number, starts(line))).collect(),
        }
    }

    fn byte(&self, LineColumn { line, column }: LineColumn) -> u32 {
        let line = line.saturating_sub(1);
        let within = self
            .wide
            .get(&line)
            .and_then(|starts| starts.get(column))
            .copied()
            .unwrap_or(column as u32);
        self.file
            .lines
            .get(line)
            .map_or(0, |start| start + within)
            .min(self.file.text.len() as u32)
    }
}

impl Source for Offsets<'_> {
    fn of(&mut self, span: proc_macro2::Span) -> Span {
        self.macros.call().unwrap_or_else(|| {
            let start = self.byte(span.start());
            Span {
                start,
                end: self.byte(span.end()),
                focus: start,
            }
        })
    }

    fn share(&mut self, name: &str, rules: &TokenStream) {
        self.macros
            .exchange
            .defined
            .push((name.into(), rules.to_string()));
    }

    fn shared(&mut self, name: &str) -> Vec<TokenStream> {
        self.macros.shared(name)
    }

    fn expand(
        &mut self,
        rules: &TokenStream,
        input: &TokenStream,
        call: Span,
    ) -> Option<TokenStream> {
        self.macros.enter(rules, input, call)
    }

    fn leave(&mut self) {
        self.macros.leave();
    }

    fn writer(&self, token: proc_macro2::Span) -> usize {
        self.macros.writer(token)
    }
}
