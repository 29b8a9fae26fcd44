//! Enough of the C preprocessor to find kernels that macros define. Every branch of an `#if` is
//! taken, so the result is a superset of what a real build has.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

struct Macro {
    parameters: Option<Vec<String>>,
    body: Vec<String>,
}

/// A `.cu` file with its includes read and its macros expanded.
#[derive(Default)]
pub struct Source {
    pub tokens: Vec<String>,
    /// Whether it includes a file, other than CUDA's own, that is not beside it.
    pub lacks_includes: bool,
    macros: HashMap<String, Macro>,
    included: HashSet<PathBuf>,
}

impl Source {
    pub fn read(path: &Path) -> io::Result<Self> {
        let text = fs::read(path)?;
        Ok(Self::parse(&String::from_utf8_lossy(&text), path))
    }

    pub fn parse(text: &str, path: &Path) -> Self {
        let mut source = Self::default();
        source.add(text, path);
        source
    }

    fn add(&mut self, text: &str, path: &Path) {
        let mut code = Vec::new();
        let text = without_comments(&text.replace("\r\n", "\n").replace("\\\n", " "));
        for line in text.lines() {
            let Some(directive) = line.trim_start().strip_prefix('#').map(str::trim) else {
                code.extend(tokenize(line));
                continue;
            };
            self.flush(&mut code);
            if let Some(definition) = directive.strip_prefix("define") {
                self.define(definition.trim_start());
            } else if directive.starts_with("include")
                && let Some(name) = directive.split('"').nth(1)
            {
                self.include(name, path);
            }
        }
        self.flush(&mut code);
    }

    fn flush(&mut self, code: &mut Vec<String>) {
        let expanded = self.expand(&std::mem::take(code), &mut Vec::new());
        self.tokens.extend(expanded);
    }

    fn include(&mut self, name: &str, from: &Path) {
        let path = from.parent().unwrap_or(from).join(name).canonicalize();
        match path.and_then(|path| Ok((fs::read(&path)?, path))) {
            Ok((text, path)) if self.included.insert(path.clone()) => {
                self.add(&String::from_utf8_lossy(&text), &path);
            }
            Ok(_) => {}
            Err(_) => self.lacks_includes |= !name.starts_with("cuda"),
        }
    }

    fn define(&mut self, definition: &str) {
        let tokens = tokenize(definition);
        let Some((name, mut body)) = tokens.split_first() else {
            return;
        };
        let mut parameters = None;
        if definition[name.len()..].starts_with('(')
            && let Some((names, length)) = arguments(body)
        {
            parameters = Some(names.iter().map(|name| name.concat()).collect());
            body = &body[length..];
        }
        let body = body.to_vec();
        self.macros.insert(name.clone(), Macro { parameters, body });
    }

    /// `active` holds the macros being expanded, which may not expand again.
    fn expand(&self, mut tokens: &[String], active: &mut Vec<String>) -> Vec<String> {
        let mut output = Vec::new();
        while let Some((token, rest)) = tokens.split_first() {
            tokens = rest;
            let definition = self.macros.get(token).filter(|_| !active.contains(token));
            let Some((body, length)) = definition.and_then(|found| found.apply(rest)) else {
                output.push(token.clone());
                continue;
            };
            tokens = &rest[length..];
            active.push(token.clone());
            output.extend(self.expand(&body, active));
            active.pop();
        }
        output
    }
}

impl Macro {
    /// The body for a use that `following` follows, and how many of those tokens the use takes.
    fn apply(&self, following: &[String]) -> Option<(Vec<String>, usize)> {
        let Some(parameters) = &self.parameters else {
            return Some((self.body.clone(), 0));
        };
        let (values, length) = arguments(following)?;
        let mut output: Vec<String> = Vec::new();
        let mut pastes = false;
        for token in &self.body {
            if token == "##" {
                pastes = true;
                continue;
            }
            let position = parameters.iter().position(|name| name == token);
            let value = position.and_then(|position| values.get(position).copied());
            for piece in value.unwrap_or(std::slice::from_ref(token)) {
                match (std::mem::take(&mut pastes), output.last_mut()) {
                    (true, Some(last)) => last.push_str(piece),
                    _ => output.push(piece.clone()),
                }
            }
            pastes = false;
        }
        Some((output, length))
    }
}

/// Splits a leading `(a, b, …)` at its commas, and gives its length in tokens.
pub fn arguments(tokens: &[String]) -> Option<(Vec<&[String]>, usize)> {
    if tokens.first()? != "(" {
        return None;
    }
    let (mut list, mut start, mut depth) = (Vec::new(), 1, 0);
    for (index, token) in tokens.iter().enumerate() {
        match (token.as_str(), depth) {
            ("," | ")", 1) => {
                list.push(&tokens[start..index]);
                start = index + 1;
                if token == ")" {
                    return Some((list, start));
                }
            }
            ("(", _) => depth += 1,
            (")", _) => depth -= 1,
            _ => {}
        }
    }
    None
}

fn without_comments(mut text: &str) -> String {
    let mut output = String::new();
    while let Some(start) = text.find('/') {
        let (code, rest) = text.split_at(start);
        output += code;
        text = if rest.starts_with("//") {
            &rest[rest.find('\n').unwrap_or(rest.len())..]
        } else if let Some(comment) = rest.strip_prefix("/*") {
            output.push(' ');
            comment.split_once("*/").map_or("", |(_, after)| after)
        } else {
            output.push('/');
            &rest[1..]
        };
    }
    output + text
}

fn tokenize(mut text: &str) -> Vec<String> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        let length = match first {
            _ if is_word(first) => text.find(|c| !is_word(c)).unwrap_or(text.len()),
            '"' => text[1..].find('"').map_or(text.len(), |end| end + 2),
            '#' if text.starts_with("##") => 2,
            _ => first.len_utf8(),
        };
        if !first.is_whitespace() {
            tokens.push(text[..length].to_owned());
        }
        text = &text[length..];
    }
    tokens
}
