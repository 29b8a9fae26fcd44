//! Turns the parser's lines and columns into bytes.

use std::collections::HashMap;

use proc_macro2::LineColumn;

use crate::ir::Span;
use crate::report::SourceFile;

pub(super) struct Offsets<'f> {
    file: &'f SourceFile,
    /// For each line that is not ASCII, where each of its characters starts, and where it ends.
    wide: HashMap<usize, Vec<usize>>,
}

impl<'f> Offsets<'f> {
    pub fn new(file: &'f SourceFile) -> Self {
        let lines = file.text[file.lines[0] as usize..].split('\n').enumerate();
        let starts =
            |line: &str| Vec::from_iter((0..=line.len()).filter(|at| line.is_char_boundary(*at)));
        let wide = (lines.filter(|(_, line)| !line.is_ascii()))
            .map(|(number, line)| (number, starts(line)))
            .collect();
        Self { file, wide }
    }

    pub fn of(&self, span: proc_macro2::Span) -> Span {
        let [start, end] = [span.start(), span.end()].map(|LineColumn { line, column }| {
            let line = line.saturating_sub(1);
            let within = self.wide.get(&line).and_then(|starts| starts.get(column));
            let start = self.file.lines.get(line).map_or(0, |at| *at as usize);
            (start + within.unwrap_or(&column)).min(self.file.text.len()) as u32
        });
        let focus = start;
        Span { start, end, focus }
    }
}
