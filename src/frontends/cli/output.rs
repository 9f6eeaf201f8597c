//! Results go to stdout, messages to stderr.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use anstyle::{AnsiColor, Style};
use clap::ValueEnum;
use serde::Serialize;

use crate::model::{Error, Result};
use crate::support::readable::is_control_or_bidi;

pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const BOLD: Style = Style::new().bold();

/// How results are printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Json,
    Yaml,
    Table,
    Puppet,
    Prometheus,
}

impl Format {
    /// Rejects `--output puppet`, which only `get` and `volumes` support. Call it before doing any work.
    pub fn refuse_puppet(self) -> Result<()> {
        let hint = "Use json, yaml or table";
        match self {
            Self::Puppet => {
                Err(Error::invalid("--output puppet is for `get` and `volumes`").hint(hint))
            }
            _ => Ok(()),
        }
    }

    /// The same for `--output prometheus`, which only `check` supports.
    pub fn refuse_prometheus(self) -> Result<()> {
        match self {
            Self::Prometheus => Err(Error::invalid("--output prometheus is for `check`")),
            _ => Ok(()),
        }
    }

    /// Prints `data` for programs, or what `for_people` makes of it.
    pub fn print(self, data: &impl Serialize, for_people: impl FnOnce() -> String) -> Result<()> {
        let failed =
            |error: &dyn Display| Error::invalid(format!("can't format the result: {error}"));
        match self {
            Self::Json => {
                let json = serde_json::to_string_pretty(data).map_err(|error| failed(&error))?;
                plain(&(escaped(&json) + "\n"))
            }
            Self::Yaml => {
                let yaml = serde_saphyr::to_string(data).map_err(|error| failed(&error))?;
                // Control characters must be escaped, which takes quoted strings. JSON is valid YAML,
                // and quotes every string.
                match yaml.contains(is_control_or_bidi) {
                    true => Self::Json.print(data, for_people),
                    false => plain(&yaml),
                }
            }
            Self::Table => styled(&for_people()),
            Self::Puppet => self.refuse_puppet(),
            Self::Prometheus => self.refuse_prometheus(),
        }
    }
}

/// How many columns stdout has, or as many as any line takes if it is no terminal.
pub fn width() -> usize {
    let size = rustix::termios::tcgetwinsize(std::io::stdout()).ok();
    size.map(|it| it.ws_col.into()).filter(|columns| *columns > 0).unwrap_or(usize::MAX)
}

/// Prints text exactly.
pub fn plain(text: &str) -> Result<()> {
    write(std::io::stdout(), text)
}

/// Prints text, without its colours unless stdout is a terminal.
pub fn styled(text: &str) -> Result<()> {
    write(anstream::stdout(), text)
}

fn write(mut stdout: impl Write, text: &str) -> Result<()> {
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        // A reader such as `head` may leave early.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::invalid(format!("can't write the result: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn error(message: impl Display) {
    note(RED, "error", message);
}

pub fn warning(message: impl Display) {
    note(YELLOW, "warning", message);
}

fn note(style: Style, label: &str, message: impl Display) {
    let message = printable(&message.to_string());
    let _ = writeln!(anstream::stderr(), "{style}{label}:{style:#} {message}");
}

/// Writes control and bidirectional characters as JSON escapes.
fn escaped(text: &str) -> String {
    let mut result = String::with_capacity(text.len());
    for character in text.chars() {
        match is_control_or_bidi(character) {
            true => result += &format!("\\u{:04x}", u32::from(character)),
            false => result.push(character),
        }
    }
    result
}

/// Text from a server or a file, as one line that is safe to show.
pub fn printable(text: &str) -> String {
    escaped(&text.replace(['\n', '\t'], " "))
}

/// Columns under a bold heading.
pub fn table(heading: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let heading = heading.iter().map(|title| title.to_uppercase()).collect();
    let rows = rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect());
    let rows: Vec<Vec<String>> = std::iter::once(heading).chain(rows).collect();
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max()
    };
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let lines = rows.iter().enumerate().map(|(index, row)| {
        let cells = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}  "));
        let style = if index == 0 { BOLD } else { Style::new() };
        format!("{style}{}{style:#}\n", cells.collect::<String>().trim_end())
    });
    lines.collect()
}
