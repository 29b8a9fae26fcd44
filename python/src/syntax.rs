//! Reads and parses files, within limits that make later recursion safe.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use ruff_python_ast::visitor::{Visitor, walk_expr, walk_stmt};
use ruff_python_ast::{Expr, PySourceType, Stmt};
use ruff_text_size::{Ranged, TextRange};
use shardable_analyzer::MAX_FILE_BYTES;
use shardable_analyzer::front_end::{in_parallel, on_threads};

/// How deeply statements and expressions may nest, counted together. Python itself allows 200 brackets.
const MAX_NESTING: usize = 500;

pub(crate) struct File {
    pub path: PathBuf,
    pub text: String,
    pub body: &'static [Stmt],
    /// Why it has no body, and where.
    pub problem: Option<(TextRange, String)>,
}

/// Reads each file once, however many ways it is named.
pub(crate) fn read_all(paths: &[PathBuf]) -> Vec<&'static File> {
    let mut seen = BTreeSet::new();
    let paths: Vec<_> = paths
        .iter()
        .filter(|path| seen.insert(canonical(path)))
        .collect();
    in_parallel(&paths, |path| read(path))
}

pub(crate) fn canonical(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

pub(crate) fn read(path: &Path) -> &'static File {
    let text = match path.metadata() {
        Ok(file) if file.len() > MAX_FILE_BYTES as u64 => Err(format!(
            "it is larger than the limit of {} MiB",
            MAX_FILE_BYTES >> 20
        )),
        _ => fs::read_to_string(path)
            .map_err(|error| format!("it cannot be read as UTF-8 text: {error}")),
    };
    match text {
        Ok(text) => parse(path, text),
        Err(problem) => leak(File {
            path: path.into(),
            text: String::new(),
            body: &[],
            problem: Some((TextRange::default(), problem)),
        }),
    }
}

pub(crate) fn parse(path: &Path, text: String) -> &'static File {
    let too_deep = |range| (range, format!("it is nested more than {MAX_NESTING} deep"));
    let body = || {
        if looks_too_deep(&text) {
            return Err(too_deep(TextRange::default()));
        }
        let parsed = ruff_python_parser::parse_unchecked_source(&text, PySourceType::Python);
        let error = parsed
            .errors()
            .first()
            .map(|error| (error.location, format!("syntax error: {}", error.error)));
        let body = &leak(parsed.into_suite())[..];
        let mut depth = Depth::default();
        depth.visit_body(body);
        depth.beyond.map(too_deep).or(error).map_or(Ok(body), Err)
    };
    let body = body();
    leak(File {
        path: path.into(),
        body: body.clone().unwrap_or_default(),
        problem: body.err(),
        text,
    })
}

/// A quick check for nesting that would overflow the parser's stack. It counts brackets in strings too, so it allows
/// far more than `MAX_NESTING`.
fn looks_too_deep(text: &str) -> bool {
    let (mut brackets, mut signs) = (0usize, 0);
    text.bytes().any(|byte| {
        signs = if matches!(byte, b'-' | b'+' | b'~') {
            signs + 1
        } else {
            0
        };
        match byte {
            b'(' | b'[' | b'{' => brackets += 1,
            b')' | b']' | b'}' => brackets = brackets.saturating_sub(1),
            _ => {}
        }
        brackets + signs > 20 * MAX_NESTING
    })
}

#[derive(Default)]
struct Depth {
    now: usize,
    beyond: Option<TextRange>,
}

impl Depth {
    fn descend(&mut self, node: &impl Ranged, walk: impl FnOnce(&mut Self)) {
        if self.now == MAX_NESTING {
            self.beyond.get_or_insert(TextRange::empty(node.start()));
            return;
        }
        self.now += 1;
        walk(self);
        self.now -= 1;
    }
}

impl<'a> Visitor<'a> for Depth {
    fn visit_stmt(&mut self, stmt: &'a Stmt) {
        self.descend(stmt, |depth| walk_stmt(depth, stmt));
    }

    fn visit_expr(&mut self, expr: &'a Expr) {
        self.descend(expr, |depth| walk_expr(depth, expr));
    }
}

/// The blocks of a statement that run in its own scope, but for the handlers of exceptions.
pub(crate) fn blocks_of(stmt: &'static Stmt) -> Vec<&'static [Stmt]> {
    match stmt {
        Stmt::If(it) => std::iter::once(&it.body[..])
            .chain(it.elif_else_clauses.iter().map(|c| &c.body[..]))
            .collect(),
        Stmt::For(it) => vec![&it.body, &it.orelse],
        Stmt::While(it) => vec![&it.body, &it.orelse],
        Stmt::With(it) => vec![&it.body],
        Stmt::Try(it) => vec![&it.body, &it.orelse, &it.finalbody],
        Stmt::Match(it) => it.cases.iter().map(|case| &case.body[..]).collect(),
        _ => Vec::new(),
    }
}

/// Calls `visit` for each statement at any depth, and says whether it is in a function or a class.
pub(crate) fn each_statement(
    body: &'static [Stmt],
    is_nested: bool,
    visit: &mut dyn FnMut(&'static Stmt, bool),
) {
    for stmt in body {
        visit(stmt, is_nested);
        match stmt {
            Stmt::FunctionDef(def) => each_statement(&def.body, true, visit),
            Stmt::ClassDef(def) => each_statement(&def.body, true, visit),
            _ => blocks_of(stmt)
                .into_iter()
                .for_each(|block| each_statement(block, is_nested, visit)),
        }
    }
}

/// The targets and the value of an assignment.
pub(crate) fn assignment(stmt: &'static Stmt) -> Option<(&'static [Expr], &'static Expr)> {
    match stmt {
        Stmt::Assign(it) => Some((&it.targets, &it.value)),
        Stmt::AnnAssign(it) => Some((std::slice::from_ref(&it.target), it.value.as_deref()?)),
        _ => None,
    }
}

pub(crate) fn name_of(expr: &Expr) -> Option<&str> {
    expr.as_name_expr().map(|name| name.id.as_str())
}

pub(crate) fn text_of(expr: &Expr) -> Option<&str> {
    expr.as_string_literal_expr()
        .map(|literal| literal.value.to_str())
}

/// The elements of a list, a tuple or a set that is written out.
pub(crate) fn elements_of(expr: &Expr) -> Option<&[Expr]> {
    match expr {
        Expr::List(it) => Some(&it.elts),
        Expr::Tuple(it) => Some(&it.elts),
        Expr::Set(it) => Some(&it.elts),
        _ => None,
    }
}

/// Whether a word is in a list of words that are parted by spaces.
pub(crate) fn lists(words: &str, word: &str) -> bool {
    words.contains(word) && words.split_ascii_whitespace().any(|listed| listed == word)
}

/// The last part of a dotted name.
pub(crate) fn last_of(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path)
}

/// Code as a message quotes it, on one line. If it is long, what is in its brackets goes, then `self.`, then its end.
pub(crate) fn brief(code: &str) -> String {
    shortened(code, 40)
}

pub(crate) fn shortened(code: &str, width: usize) -> String {
    if code.chars().count() <= width && !code.contains('\n') {
        return code.into();
    }
    let (mut text, mut depth) = (String::new(), 0usize);
    for letter in code.chars() {
        depth = depth.saturating_sub(usize::from(")]}".contains(letter)));
        match letter {
            _ if depth > 0 && text.ends_with('…') => {}
            _ if depth > 0 => text.push('…'),
            _ => text.push(letter),
        }
        depth += usize::from("([{".contains(letter));
    }
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let fitting = [&*text, text.trim_start_matches("self.")]
        .into_iter()
        .find(|it| it.chars().count() <= width);
    fitting.map_or_else(
        || {
            text.trim_start_matches("self.")
                .chars()
                .take(width - 1)
                .chain(['…'])
                .collect()
        },
        Into::into,
    )
}

pub(crate) fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// Runs work that recurses as deeply as a file may nest.
pub(crate) fn with_deep_stack<T: Send>(work: impl Fn() -> T + Sync) -> T {
    on_threads(1, work).remove(0)
}
