//! Finds text in a message whose characters may be escaped, once or several times over.

use std::ops::Range;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

/// One character as JSON, Go, Python, a URL or HTML escapes it, or else a run of backslashes.
static ESCAPE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let pattern = r"(?x) \\+u[dD][89abAB][[:xdigit:]]{2} \\+u[[:xdigit:]]{4} | \\+u[[:xdigit:]]{4}
        | \\+U[[:xdigit:]]{8} | (\\+x|%)[[:xdigit:]]{2} | \\+[nrt]?
        | &(\#[0-9]{1,7}|\#[xX][[:xdigit:]]{1,6}|amp|apos|quot|lt|gt);";
    Regex::new(pattern).ok()
});

/// The bytes that a text stands for. Backslashes are left out, since each layer of quoting doubles
/// them.
pub struct Unescaped {
    bytes: Vec<u8>,
    /// Where in the text each byte starts, and then the text's end.
    starts: Vec<usize>,
}

impl Unescaped {
    pub fn new(text: &str) -> Self {
        let mut escapes = ESCAPE.iter().flat_map(|escape| escape.find_iter(text)).peekable();
        let (mut bytes, mut starts, mut at) = (Vec::new(), Vec::new(), 0);
        while let Some(byte) = text.as_bytes().get(at) {
            let end = match escapes.next_if(|escape| escape.start() == at) {
                Some(escape) => {
                    bytes.extend(decode(escape.as_str()).into_iter().filter(|byte| *byte != b'\\'));
                    escape.end()
                }
                None => {
                    bytes.push(*byte);
                    at + 1
                }
            };
            starts.resize(bytes.len(), at);
            at = end;
        }
        starts.push(text.len());
        Self { bytes, starts }
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Each part of the text that stands for the same as `other`.
    pub fn find(&self, other: &Self) -> Vec<Range<usize>> {
        let range = |index| Some(*self.starts.get(index)?..*self.starts.get(index + other.len())?);
        let windows = self.bytes.windows(other.len().max(1));
        windows.positions(|it| it == other.bytes).filter_map(range).collect()
    }
}

fn decode(escape: &str) -> Vec<u8> {
    let number = |digits: &str, radix| u32::from_str_radix(digits, radix).unwrap_or_default();
    let character = |code| char::from_u32(code).map(String::from).unwrap_or_default().into_bytes();
    match escape.trim_start_matches(['\\', '&']).trim_end_matches(';').split_at_checked(1) {
        None => Vec::new(),
        Some(("%" | "x", digits)) => u8::from_str_radix(digits, 16).into_iter().collect(),
        Some(("U", digits)) => character(number(digits, 16)),
        Some(("u", digits)) => {
            let units = digits.split(['\\', 'u']).filter_map(|it| u16::from_str_radix(it, 16).ok());
            String::from_utf16_lossy(&units.collect::<Vec<_>>()).into_bytes()
        }
        Some(("#", digits)) => character(match digits.strip_prefix(['x', 'X']) {
            Some(digits) => number(digits, 16),
            None => number(digits, 10),
        }),
        Some(("a", "mp")) => b"&".into(),
        Some(("a", "pos")) => b"'".into(),
        Some(("q", "uot")) => b"\"".into(),
        Some(("l", "t")) => b"<".into(),
        Some(("g", "t")) => b">".into(),
        Some(("n", _)) => b"\n".into(),
        Some(("r", _)) => b"\r".into(),
        Some(_) => b"\t".into(),
    }
}
