//! A file's text for miette, which by itself scans from the start for each label.

use miette::{MietteError, MietteSpanContents, SourceCode, SourceSpan, SpanContents};
use shardable_analyzer::SourceFile;

use crate::terminal::printable;

/// Two excerpts are shown as one if about this many lines, or fewer, lie between them.
const JOINED_GAP: usize = 4;

pub struct Lines {
    name: String,
    /// It has no byte order mark, and each control character is replaced by as many `?` as it has bytes.
    text: String,
    starts: Vec<usize>,
}

pub fn mark_length(file: &SourceFile) -> usize {
    if file.text.starts_with('\u{feff}') {
        3
    } else {
        0
    }
}

impl Lines {
    pub fn new(file: &SourceFile) -> Self {
        let mut text = String::with_capacity(file.text.len());
        for character in file.text[mark_length(file)..].chars() {
            match character {
                '\n' | '\r' | '\t' => text.push(character),
                _ if character.is_control() => {
                    text.extend(std::iter::repeat_n('?', character.len_utf8()))
                }
                _ => text.push(character),
            }
        }
        let starts = [0]
            .into_iter()
            .chain(text.match_indices('\n').map(|(at, _)| at + 1))
            .collect();
        Self {
            name: printable(&file.path.to_string_lossy()),
            text,
            starts,
        }
    }
}

impl SourceCode for Lines {
    fn read_span<'a>(
        &'a self,
        span: &SourceSpan,
        before: usize,
        after: usize,
    ) -> Result<Box<dyn SpanContents<'a> + 'a>, MietteError> {
        let first = (self.starts.partition_point(|start| *start <= span.offset()) - 1)
            .saturating_sub(before);
        let skipped = self.starts[first];
        let found = self.text[skipped..].read_span(
            &(span.offset() - skipped, span.len()).into(),
            before,
            after,
        )?;
        let shown = (found.span().offset() + skipped, found.span().len()).into();
        // miette joins two labels if the first one's line and its count of lines reach the second.
        let count = found.line_count().saturating_sub(found.line()) + JOINED_GAP;
        Ok(Box::new(MietteSpanContents::new_named(
            self.name.clone(),
            found.data(),
            shown,
            found.line() + first,
            found.column(),
            count,
        )))
    }
}
