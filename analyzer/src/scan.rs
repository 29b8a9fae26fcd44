//! A quick pass over a file's bytes, for what must be known before syn is given them.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Word,
    Literal,
    Open,
    Close,
    Punct,
}

/// The tokens of a text, without comments. It accepts any text and never fails.
pub(crate) struct Tokens<'t> {
    bytes: &'t [u8],
    at: usize,
}

impl<'t> Tokens<'t> {
    pub fn new(text: &'t str) -> Self {
        Self {
            bytes: text.as_bytes(),
            at: 0,
        }
    }

    fn peek(&self, ahead: usize) -> u8 {
        if self.at + ahead < self.bytes.len() {
            self.bytes[self.at + ahead]
        } else {
            0
        }
    }

    fn block_comment(&mut self) {
        let mut depth = 0usize;
        while self.at < self.bytes.len() {
            match (self.peek(0), self.peek(1)) {
                (b'/', b'*') => (depth, self.at) = (depth + 1, self.at + 2),
                (b'*', b'/') => (depth, self.at) = (depth - 1, self.at + 2),
                _ => self.at += 1,
            }
            if depth == 0 {
                return;
            }
        }
    }

    fn quoted(&mut self, quote: u8) {
        self.at += 1;
        while self.at < self.bytes.len() && self.peek(0) != quote {
            self.at += if self.peek(0) == b'\\' { 2 } else { 1 };
        }
        self.at = self.bytes.len().min(self.at + 1);
    }

    /// Skips the rest of a raw string, if one starts here.
    fn raw_string(&mut self) -> bool {
        let hashes = self.bytes[self.at..]
            .iter()
            .take_while(|byte| **byte == b'#')
            .count();
        if self.peek(hashes) != b'"' {
            return false;
        }
        self.at += hashes + 1;
        while self.at < self.bytes.len()
            && !(self.peek(0) == b'"' && (1..=hashes).all(|ahead| self.peek(ahead) == b'#'))
        {
            self.at += 1;
        }
        self.at = self.bytes.len().min(self.at + hashes + 1);
        true
    }

    /// Whether the `'` here opens a character, and not a lifetime.
    fn opens_character(&self) -> bool {
        let width = (self.peek(1).leading_ones() as usize).max(1);
        self.peek(1) == b'\\' || self.peek(1 + width) == b'\''
    }
}

impl Iterator for Tokens<'_> {
    type Item = (Kind, Range<usize>);

    fn next(&mut self) -> Option<Self::Item> {
        while self.at < self.bytes.len() {
            let start = self.at;
            let kind = match self.bytes[start] {
                b' ' | b'\t'..=b'\r' => {
                    self.at += 1;
                    continue;
                }
                b'/' if self.peek(1) == b'/' => {
                    while self.at < self.bytes.len() && self.bytes[self.at] != b'\n' {
                        self.at += 1;
                    }
                    continue;
                }
                b'/' if self.peek(1) == b'*' => {
                    self.block_comment();
                    continue;
                }
                quote @ (b'"' | b'\'') if quote == b'"' || self.opens_character() => {
                    self.quoted(quote);
                    return Some((Kind::Literal, start..self.at));
                }
                b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | 0x80.. => {
                    while matches!(self.peek(0), b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | 0x80..)
                    {
                        self.at += 1;
                    }
                    let is_raw = matches!(&self.bytes[start..self.at], b"r" | b"br" | b"cr")
                        && self.raw_string();
                    return Some((
                        if is_raw { Kind::Literal } else { Kind::Word },
                        start..self.at,
                    ));
                }
                b'(' | b'[' | b'{' => Kind::Open,
                b')' | b']' | b'}' => Kind::Close,
                _ => Kind::Punct,
            };
            self.at += 1;
            return Some((kind, start..self.at));
        }
        None
    }
}

/// Bounds on how deep a syntax tree can be, since syn and the analysis recurse on it.
#[derive(Clone, Copy)]
pub(crate) struct Depth {
    /// Open brackets.
    pub brackets: usize,
    /// The tokens of the unfinished statements around a point. Each can add one level.
    pub tokens: usize,
}

/// The first place where the text passes the bounds, and which of them.
pub(crate) fn too_deep(text: &str, limit: Depth) -> Option<(Range<usize>, String)> {
    #[derive(Default)]
    struct Level {
        tokens: usize,
        /// How many `<` may be open, and whether a `|` may be. A comma ends nothing inside generics or parameters.
        angles: usize,
        has_bar: bool,
    }
    let bytes = text.as_bytes();
    let (mut outer, mut level, mut total) = (Vec::new(), Level::default(), 0);
    let mut after_block = false;
    for (kind, range) in Tokens::new(text) {
        let token = &bytes[range.clone()];
        let ends = match token {
            b";" => true,
            b"," => level.angles == 0 && !level.has_bar,
            b">" => range.start > 0 && bytes[range.start - 1] == b'=',
            b"else" | b"as" | b"in" => false,
            _ => after_block && (kind == Kind::Word || token == b"#"),
        };
        if ends {
            total -= std::mem::take(&mut level).tokens;
        }
        after_block = token == b"}";
        level.has_bar |= token == b"|";
        level.angles = match token {
            b"<" => level.angles + 1,
            b">" if !text[..range.start].ends_with('-') => level.angles.saturating_sub(1),
            _ => level.angles,
        };
        level.tokens += 1;
        total += 1;
        match kind {
            Kind::Open => outer.push(std::mem::take(&mut level)),
            Kind::Close => {
                total -= std::mem::replace(&mut level, outer.pop().unwrap_or_default()).tokens
            }
            _ => {}
        }
        if outer.len() > limit.brackets {
            return Some((
                range,
                format!("brackets nest more than {} deep", limit.brackets),
            ));
        }
        if total > limit.tokens {
            return Some((
                range,
                format!("one expression chains more than {} tokens", limit.tokens),
            ));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Depth = Depth {
        brackets: 4,
        tokens: 30,
    };

    #[test]
    fn brackets_in_strings_and_comments_do_not_count() {
        let text = r##"a("((((", '(', r#"("((("#, /* ( /* ( */ ((( */ '\'', &'é x) // ((((("##;
        let opened = Tokens::new(text).filter(|(kind, _)| *kind == Kind::Open);
        assert_eq!(opened.count(), 1);
    }

    #[test]
    fn every_way_to_nest_is_bounded() {
        for unit in [
            "(",
            "-",
            "a+",
            "a.b().",
            "Vec<A,",
            "Vec<fn() -> A,",
            "|a,b|",
            "if a {} else ",
            "a=",
            "&",
        ] {
            assert!(too_deep(&unit.repeat(40), LIMIT).is_some(), "{unit}");
        }
    }

    #[test]
    fn long_flat_code_is_not_deep() {
        for unit in [
            "a+b;",
            "1,",
            "fn f() {} ",
            "#[a] struct A {} ",
            "A | B => c,",
            "a: Option<Map<A, B>>,",
        ] {
            assert!(too_deep(&unit.repeat(400), LIMIT).is_none(), "{unit}");
        }
    }
}
