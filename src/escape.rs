//! Names come from users, and must not reach a terminal as escape sequences, or make a line read in another order.

use std::borrow::Cow;
use std::io::{self, Write};

/// Controls, Unicode's `Bidi_Control` characters, and its line and paragraph separators.
fn is_dangerous(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line of text, with each dangerous character spelled as in Rust.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if is_dangerous(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

/// The same JSON, with the dangerous characters that JSON does not have to escape written as `\uXXXX`.
pub fn json(text: &str) -> Cow<'_, str> {
    let needs_escape = |c: char| c > '~' && is_dangerous(c);
    if !text.contains(needs_escape) {
        return text.into();
    }
    text.chars()
        .map(|c| if needs_escape(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() })
        .collect()
}

/// Applies [`json`] to a log, which writes whole lines and has already escaped the ASCII controls in its fields.
pub struct Log<W>(pub W);

impl<W: Write> Write for Log<W> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.write_all(json(&String::from_utf8_lossy(line)).as_bytes())?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DANGEROUS: &str =
        "\0\x1b\x7f\u{9b}\u{61c}\u{200e}\u{200f}\u{2028}\u{2029}\u{202a}\u{202e}\u{2066}\u{2069}";

    #[test]
    fn text_keeps_its_letters_and_loses_its_controls() {
        assert!(printable(DANGEROUS).bytes().all(|byte| byte.is_ascii_graphic()));
        assert_eq!(printable("é שלום\u{202e}"), "é שלום\\u{202e}");
    }

    #[test]
    fn a_json_log_reads_back_the_same_and_has_no_raw_control() {
        let mut log = Log(Vec::new());
        log.write_all(&serde_json::to_vec(DANGEROUS).unwrap()).unwrap();
        assert!(log.0.iter().all(u8::is_ascii_graphic));
        assert_eq!(serde_json::from_slice::<String>(&log.0).unwrap(), DANGEROUS);
    }
}
