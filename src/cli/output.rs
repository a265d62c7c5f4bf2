//! Printing for people.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;
use comfy_table::Table;
use serde::Serialize;

/// Unlike `println!`, this does not panic when the reader has gone.
pub fn print(text: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

pub fn table(
    header: impl IntoIterator<Item: ToString>,
    rows: impl IntoIterator<Item: IntoIterator<Item = String>>,
) -> String {
    let mut table = Table::new();
    table
        .load_style(comfy_table::presets::NOTHING)
        .set_header(header.into_iter().map(|name| name.to_string()));
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| printable(&cell))));
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    table.trim_fmt()
}

/// Names come from users, and must not reach the terminal as escape sequences.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| {
            if c.is_control() || is_direction_mark(c) {
                c.escape_default().to_string()
            } else {
                c.to_string()
            }
        })
        .collect()
}

pub fn tenant_name(name: &str) -> String {
    if name.is_empty() { "(cluster)" } else { name }.to_owned()
}

/// These can make a line read in another order than it is written.
fn is_direction_mark(c: char) -> bool {
    matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// JSON escapes the ASCII controls, but not those above them, which some terminals obey too.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    let mut text = serde_json::to_string_pretty(value)?;
    if !text.is_ascii() {
        text = text
            .chars()
            .map(|c| if c.is_control() && c > '~' { format!("\\u{:04x}", u32::from(c)) } else { c.into() })
            .collect();
    }
    print(text)
}

/// An object, without the cost of building one for each of very many rows.
#[derive(Clone)]
pub struct Object<'a, T>(pub &'a [&'a str], pub T);

impl<T: IntoIterator<Item: Serialize> + Clone> Serialize for Object<'_, T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().zip(self.1.clone()))
    }
}
