//! All output to the terminal. A closed pipe causes no panic, and control characters in names are escaped.

use std::io::Write;

/// Like std's `eprint!`, but ignores a failed write, which could not be reported anyway. The text may have colours.
macro_rules! eprint {
    ($($text:tt)*) => {
        $crate::terminal::write(&format!($($text)*))
    };
}

/// The same for plain lines, whose control characters are escaped.
macro_rules! eprintln {
    () => {
        eprint!("\n")
    };
    ($($text:tt)*) => {
        $crate::terminal::write_lines(&format!($($text)*))
    };
}

pub fn write(text: &str) {
    drop(std::io::stderr().write_all(text.as_bytes()));
}

pub fn write_lines(text: &str) {
    let lines = text.split('\n').map(|line| printable(line) + "\n");
    write(&lines.collect::<String>());
}

/// The columns of the terminal that shows stderr. `COLUMNS` overrides it.
pub fn width() -> usize {
    let set = std::env::var("COLUMNS").ok().and_then(|it| it.parse().ok());
    let asked = || terminal_size::terminal_size_of(std::io::stderr()).map(|(it, _)| it.0.into());
    set.or_else(asked).filter(|width| *width > 0).unwrap_or(80)
}

/// Breaks a paragraph at its spaces to fit the terminal, so a path stays whole.
pub fn fill(text: &str, first_indent: &str, indent: &str) -> String {
    let options = textwrap::Options::new(width())
        .initial_indent(first_indent)
        .subsequent_indent(indent)
        .break_words(false)
        .word_separator(textwrap::WordSeparator::AsciiSpace)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&printable(text), options)
}

/// Prints an error with its causes.
pub fn report(error: &anyhow::Error) {
    let causes: Vec<_> = error.chain().map(text_of).collect();
    eprintln!("error: {}", causes.join(": "));
}

fn text_of(cause: &(dyn std::error::Error + 'static)) -> String {
    let text = cause.to_string();
    if cause.is::<cargo_metadata::Error>() {
        // Cargo may have been told to use colours.
        return anstream::adapter::strip_str(&text).to_string();
    }
    if cause.is::<toml_edit::TomlError>() || cause.is::<shardable_simulator::Error>() {
        return text;
    }
    // A line break is part of a name if it is in quotes, or if no indented line follows. Only advice on a plan has
    // others.
    let is_advice = cause.is::<shardable_planner::PlanError>();
    let mut lines = text.split('\n');
    let mut joined = lines.next().unwrap_or_default().to_owned();
    let mut quotes = joined.matches('`').count();
    for line in lines {
        let is_layout =
            quotes.is_multiple_of(2) && (is_advice || line.is_empty() || line.starts_with("  "));
        joined += if is_layout { "\n" } else { "\\n" };
        joined += line;
        quotes += line.matches('`').count();
    }
    joined
}

/// Writes to stdout. A reader that has seen enough, as `head` has, is no error.
pub fn print(text: &str) -> std::io::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// Text that cannot steer a terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|character| {
            if character.is_control() {
                character.escape_default().to_string()
            } else {
                character.to_string()
            }
        })
        .collect()
}
